"""Python's operators, with limits on the size of what they make."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from sigserve.formats.keras.lambdas.refusal import Refused

MOST_ITEMS = 10_000
NUMERIC: dict[str, Callable[..., Any]] = {f.__name__: f for f in (abs, float, int, len, max, min, round)}
"""The built-in functions that can remain in an expression."""
_MOST_BITS = 1024
_SEQUENCES = (tuple, list, str, bytes)


def _classic_division(left: Any, right: Any) -> Any:
    """Python 2's `/`."""
    return left // right if isinstance(left, int) and isinstance(right, int) else left / right


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "&": operator.and_,
    "//": operator.floordiv,
    "<<": operator.lshift,
    "@": operator.matmul,
    "*": operator.mul,
    "%": operator.mod,
    "|": operator.or_,
    "**": operator.pow,
    ">>": operator.rshift,
    "-": operator.sub,
    "/": operator.truediv,
    "^": operator.xor,
    "div": _classic_division,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
}
_UNARY: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": lambda value: value, "~": operator.invert}


def operate(symbol: str, *values: Any) -> Any:
    if len(values) == 1:
        return _UNARY[symbol](values[0])
    left, right = values
    if symbol == "%" and isinstance(left, str | bytes):
        raise Refused("formats text")
    if _size_of_result(symbol, left, right) > MOST_ITEMS:
        raise Refused(f"makes a sequence of more than {MOST_ITEMS:,} items")
    if isinstance(left, int) and isinstance(right, int):
        bits = right if symbol == "<<" else 0
        if symbol == "**" and abs(left) > 1:
            bits = left.bit_length() * right
        if max(bits, left.bit_length(), right.bit_length()) > _MOST_BITS:
            raise Refused(f"makes an integer of more than {_MOST_BITS} bits")
    if symbol == "+" and isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return type(left)([*left, *right])  # TensorFlow's shapes, here tuples, can be added to lists
    return OPERATORS[symbol](left, right)


def _size_of_result(symbol: str, left: Any, right: Any) -> int:
    if symbol == "+" and isinstance(left, _SEQUENCES) and isinstance(right, _SEQUENCES):
        return len(left) + len(right)
    for sequence, times in ((left, right), (right, left)):
        if symbol == "*" and isinstance(sequence, _SEQUENCES) and isinstance(times, int):
            return len(sequence) * times
    return 0

"""Calls of the names on the allow-list."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from sigserve.formats.keras.lambdas import allowed, conditions
from sigserve.formats.keras.lambdas.arithmetic import NUMERIC
from sigserve.formats.keras.lambdas.expression import EACH, MAP, Expression, Listed, expressions_in
from sigserve.formats.keras.lambdas.refusal import Refused
from sigserve.formats.keras.lambdas.semantics import Caller, Semantics

_TYPES: dict[str, type] = {each.__name__: each for each in (bool, dict, float, int, list, tuple)}


def call_listed(
    semantics: Semantics, call: Caller, path: str, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    if allowed.is_function(path):
        return semantics.make("call", path, *args, **kwargs)
    if path.removeprefix("K.") in allowed.SETTINGS:
        return semantics.settings[path.removeprefix("K.")]
    if path in allowed.MAPS:
        return _map_rows(semantics, call, *args, **kwargs)
    if path in allowed.CONDITIONS:
        return conditions.choose(semantics, call, path, args, kwargs)
    if path not in allowed.BUILTINS:
        raise Refused(f"calls {path}, which is a module")
    builtins = _Builtins(semantics, call)
    if path not in NUMERIC:
        return getattr(builtins, f"call_{path}")(*args, **kwargs)
    if kwargs:
        raise Refused(f"passes keywords to {path}")
    return builtins.numeric(path, *args)


def _map_rows(semantics: Semantics, call: Caller, fn: Any, elems: Any, *hints: Any, **options: Any) -> Any:
    """The other arguments only declare the result's type, or tune the loop."""
    if semantics.is_mapping:  # each level would double the work
        raise Refused("has a map_fn inside another")
    is_several = isinstance(elems, list | tuple)
    rows = [semantics.make("call", EACH, each) for each in (elems if is_several else [elems])]
    semantics.is_mapping = True
    result = call(fn, [type(elems)(rows) if is_several else rows[0]], {})
    semantics.is_mapping = False
    return semantics.make("call", MAP, result, *rows)


@dataclass
class _Builtins:
    """Python's built-in functions, for arguments that may be expressions. `call_X` stands for `X`."""

    semantics: Semantics
    call: Caller

    def numeric(self, name: str, *args: Any) -> Any:
        if name == "len" and not isinstance(args[0], Expression):
            return len(*args)
        if name in ("min", "max") and len(args) == 1:
            args = (self.semantics.items(args[0]),)
        if name == "round":
            return self._round(*args)
        if expressions_in(self.semantics.frozen(args)):
            return self.semantics.make("call", name, *args)
        return NUMERIC[name](*args)

    def _round(self, number: Any, digits: Any = None) -> Any:
        number = self.semantics.constant(number, "rounds")
        if digits is not None and digits not in range(20):
            raise Refused("rounds to an unusual number of digits")
        if not self.semantics.is_python_2:
            return round(number, digits)
        scale = 10 ** (digits or 0)  # Python 2 rounds halves away from zero
        return float(int(number * scale + (0.5 if number > 0 else -0.5))) / scale

    def _sequence(self, items: Any) -> Any:
        """`map`, `range` and `zip` gave lists in Python 2."""
        return self.semantics.items(items) if self.semantics.is_python_2 else items

    def call_all(self, items: Any) -> bool:
        return all(map(self.semantics.truth, self.semantics.iterate(items)))

    def call_any(self, items: Any) -> bool:
        return any(map(self.semantics.truth, self.semantics.iterate(items)))

    def call_bool(self, value: Any) -> bool:
        return self.semantics.truth(value)

    def call_dict(self, **items: Any) -> dict[str, Any]:
        return items

    def call_enumerate(self, items: Any, start: int = 0) -> Any:
        return enumerate(self.semantics.iterate(items), start)

    def call_isinstance(self, value: Any, types: Any) -> bool:
        listed = types if isinstance(types, tuple) else (types,)
        if not all(isinstance(each, Listed) and each.path in _TYPES for each in listed):
            raise Refused("asks for a type other than a number, a list or a tuple")
        known = self.semantics.known(value) if isinstance(value, Expression) else value
        return isinstance(known, tuple(_TYPES[each.path] for each in listed))

    def call_list(self, items: Any = ()) -> list[Any]:
        return self.semantics.items(items)

    def call_map(self, function: Any, *sequences: Any) -> Any:
        return self._sequence(self.call(function, list(row), {}) for row in self.call_zip(*sequences))

    def call_pow(self, base: Any, exponent: Any) -> Any:
        return self.semantics.operate("**", base, exponent)

    def call_print(self, *args: Any, **kwargs: Any) -> None:
        """Traces of debugging are common, and have no bearing on the result."""

    def call_range(self, *bounds: Any) -> Any:
        return self._sequence(self.call_xrange(*bounds))

    def call_xrange(self, *bounds: Any) -> range:
        return range(*(self.semantics.constant(bound, "counts up to") for bound in bounds))

    def call_reversed(self, items: Any) -> Any:
        return self.semantics.iterate(self.semantics.items(items)[::-1])

    def call_slice(self, *bounds: Any) -> Any:
        return slice(*bounds)

    def call_sorted(self, items: Any, *, reverse: bool = False) -> list[Any]:
        return sorted(
            map(self.semantics.key, self.semantics.iterate(items)), reverse=self.semantics.truth(reverse)
        )

    def call_sum(self, items: Any, start: Any = 0) -> Any:
        return reduce(partial(self.semantics.operate, "+"), self.semantics.iterate(items), start)

    def call_tuple(self, items: Any = ()) -> tuple[Any, ...]:
        return tuple(self.semantics.iterate(items))

    def call_zip(self, *sequences: Any) -> Any:
        return self._sequence(zip(*map(self.semantics.iterate, sequences), strict=False))

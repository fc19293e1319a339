"""Read the rows that a loop's body computes as `input @ A + state @ B + bias`, whatever ops it uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.values import Symbol, known

Term = str | int
"""A place in the state, or "input" for the step's item of a sequence, or "product" for that of two rows."""


class NoMatch(Exception):
    """The loop computes something else."""


@dataclass(frozen=True)
class Affine:
    """The sum of some matrices of rows, each times its weights, and a bias."""

    weights: dict[Term, Array]
    bias: Array

    def only(self, *terms: Term) -> Affine:
        if self.weights.keys() != set(terms):
            raise NoMatch
        return self

    def part(self, term: Term) -> Array:
        return self.weights[term]

    def mapped(self, change: Callable[[Array], Array]) -> Affine:
        """`change` works on the last axis."""
        return Affine({term: change(weights) for term, weights in self.weights.items()}, change(self.bias))

    def __add__(self, other: Affine) -> Affine:
        if self.bias.shape != other.bias.shape:
            raise NoMatch
        terms = self.weights.keys() | other.weights.keys()
        weights = {term: np.add(self.weights.get(term, 0), other.weights.get(term, 0)) for term in terms}
        return Affine(weights, self.bias + other.bias)


def operands(tensor: Symbol, *ops: str) -> Iterator[tuple[Symbol, Symbol]]:
    """Those of a sum or a product, in both orders. There are none if it is another op."""
    if tensor.op.type in ops:
        first, second = tensor.op.inputs
        yield from ((first, second), (second, first))


class Algebra:
    """Reads the tensors of one body. `outer` has the tensors around it, by their names within."""

    def __init__(self, number: Symbol, state: Sequence[Symbol], outer: dict[str, Symbol]) -> None:
        self._number, self.state, self._outer = number, state, outer
        self.sequence: Symbol = None
        """What "input" is an item of."""
        self.product: Symbol = None
        self._read: dict[str, Affine] = {}

    def inside(self, tensor: Symbol, activation: str) -> Affine:
        """What the activation is applied to. It may have been applied to several gates at once."""
        op = tensor.op
        if op.type == "Split":
            return self._piece(tensor, self.inside(op.inputs[1], activation))
        if op.type != activation:
            raise NoMatch
        return self.of(op.inputs[0])

    def of(self, tensor: Symbol) -> Affine:
        if tensor.name not in self._read:
            if tensor.shape.rank != 2 or tensor.shape[1] is None:
                raise NoMatch
            self._read[tensor.name] = self._computed(tensor)
        return self._read[tensor.name]

    def _computed(self, tensor: Symbol) -> Affine:
        op, inputs = tensor.op, list(tensor.op.inputs)
        for place, variable in enumerate(self.state):
            if tensor is variable:
                return _plain(place, tensor)
        if op.type == "GatherV2" and inputs[1] is self._number and known(inputs[2]) == 0:
            sequence = self._outer.get(inputs[0].name)
            if sequence is None or (self.sequence is not None and self.sequence is not sequence):
                raise NoMatch
            self.sequence = sequence
            return _plain("input", tensor)
        if op.type == "MatMul" and not op.get_attr("transpose_a"):
            kernel = _fixed(inputs[1]).T if op.get_attr("transpose_b") else _fixed(inputs[1])
            return self.of(inputs[0]).mapped(lambda weights: weights @ kernel)
        if op.type in ("Add", "AddV2", "BiasAdd", "Mul"):
            return self._combined(tensor, *sorted(inputs, key=lambda each: known(each) is not None))
        if op.type == "ConcatV2" and known(inputs[-1]) in (1, -1):
            return self._joined(inputs[:-1], tensor.shape[1])
        if op.type in ("Split", "SplitV"):
            return self._piece(tensor, self.of(inputs[op.type == "Split"]))
        if op.type == "StridedSlice":
            columns = _columns(op)
            return self.of(inputs[0]).mapped(lambda weights: weights[..., columns])
        raise NoMatch

    def _combined(self, tensor: Symbol, first: Symbol, second: Symbol) -> Affine:
        """A constant is the second."""
        fixed = known(second)
        if fixed is None and tensor.op.type == "Mul":
            if self.product is not None:
                raise NoMatch
            self.product = tensor
            return _plain("product", tensor)
        if fixed is None:
            return self.of(first) + self.of(second)
        left = self.of(first)
        if fixed.shape not in ((), (1,), left.bias.shape, (1, *left.bias.shape)):
            raise NoMatch
        if tensor.op.type == "Mul":
            return left.mapped(lambda weights: weights * fixed.ravel())
        return Affine(left.weights, left.bias + fixed.ravel())

    def _joined(self, parts: Sequence[Symbol], width: int) -> Affine:
        total, start = Affine({}, np.zeros(width, np.float32)), 0
        for part in map(self.of, parts):
            total += part.mapped(np.eye(len(part.bias), width, start, np.float32).__rmatmul__)
            start += len(part.bias)
        return total

    def _piece(self, tensor: Symbol, whole: Affine) -> Affine:
        op = tensor.op
        sizes = [output.shape[-1] for output in op.outputs]
        if known(op.inputs[0 if op.type == "Split" else 2]) not in (1, -1) or None in sizes:
            raise NoMatch
        start = sum(sizes[: tensor.value_index])
        return whole.mapped(lambda weights: weights[..., start : start + sizes[tensor.value_index]])


def _plain(term: Term, tensor: Symbol) -> Affine:
    width = tensor.shape[1]
    if width > _WIDEST:
        raise NoMatch
    return Affine({term: np.eye(width, dtype=np.float32)}, np.zeros(width, np.float32))


_WIDEST = 4096  # each term starts as a square matrix


def _fixed(tensor: Symbol) -> Array:
    value = known(tensor)
    if value is None or not np.isfinite(value).all():
        raise NoMatch
    return value


def _columns(op: Symbol) -> slice:
    """What `rows[:, start:stop]` takes."""
    begin, end, strides = map(_fixed, op.inputs[1:])
    begin_mask, end_mask = op.get_attr("begin_mask"), op.get_attr("end_mask")
    others = [op.get_attr(name) for name in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")]
    if any(others) or list(strides) != [1, 1] or not begin_mask & end_mask & 1:
        raise NoMatch
    return slice(None if begin_mask & 2 else begin[1], None if end_mask & 2 else end[1])

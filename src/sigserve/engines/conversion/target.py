"""What differs between the formats that a graph is built anew for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from sigserve.engines.conversion.call import Rewrites
from sigserve.engines.conversion.values import Constant, Symbol, tf

Side = Callable[[], list[Symbol]]


@dataclass(frozen=True, kw_only=True)
class Repetition:
    """A loop over plain tensors. `test` and `step` take the number of the step, from 0, and the state."""

    state: Sequence[Symbol]
    state_shapes: Sequence[Any]
    """What holds of the state's shapes at every step."""
    emitted: Sequence[Any]
    """A TensorSpec for each item that a step gives out."""
    test: Callable[[Symbol, Sequence[Symbol]], Symbol]
    step: Callable[[Symbol, Sequence[Symbol]], tuple[list[Symbol], list[Symbol]]]
    """It returns the next state, and the items."""


class Repeated(NamedTuple):
    """The end of a loop."""

    steps: Symbol
    state: list[Symbol]
    emitted: list[Symbol]
    """The items of all steps, along a new first axis."""


class Target(Protocol):
    """A format."""

    title: str
    rewrites: Rewrites
    """Those of its own, which come before the common ones."""

    def loop(self, repetition: Repetition) -> Repeated: ...

    def branch(self, predicate: Symbol, then: Side, otherwise: Side) -> list[Symbol]: ...

    def narrowed(self, floats: Symbol, half: Any) -> Symbol:
        """A cast to a 16-bit type, which no optimizer takes out."""

    def positions(self, keys: Constant, wanted: Symbol) -> Symbol:
        """Where each of `wanted` is among the sorted `keys`, or their number if it is not there."""


def new_graph() -> Any:
    """A graph that may read the tensors of the current one."""
    return tf.__internal__.FuncGraph("block")


def placeholder(dtype: Any, shape: Any, name: str = "argument") -> Symbol:
    return tf.compat.v1.placeholder(dtype, shape, name)

"""What a tensor of the frozen graph stands for while the graph is built anew.

Most are symbolic tensors, and constants are arrays. Lists, tables and variables have no place in a converted
model, so they exist only here, and the ops that use them become ops on plain tensors.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow import runtime

tf: Any = runtime.tensorflow()
Symbol: TypeAlias = Any
"""A tensor of the graph that is being built."""
Value: TypeAlias = Any
"""A Symbol, or an instance of a class below."""


class Blocked(Exception):
    """The step at hand cannot be converted. The message says why, as a clause."""


class Constant:
    """A value that is known already. It becomes a node in each graph that computes with it."""

    def __init__(self, name: str, array: Any, dtype: Any) -> None:
        self.name, self.dtype = name, dtype
        self.array: Array = np.asarray(array, dtype.as_numpy_dtype)
        self.shape = tf.TensorShape(self.array.shape)
        self._nodes: dict[Any, Symbol] = {}

    def symbol(self) -> Symbol:
        graph = tf.compat.v1.get_default_graph()
        if graph not in self._nodes:
            with graph.name_scope(None):
                self._nodes[graph] = tf.constant(self.array, self.dtype, name=self.name)
        return self._nodes[graph]


@dataclass
class Table:
    """A lookup table. It is filled once, before it is read."""

    keys: Constant | None = None
    values: Constant | None = None


@dataclass(frozen=True)
class TensorList:
    """A TensorList or TensorArray, as one tensor with an axis more than its items."""

    dtype: Any
    size: Value
    item_shape: Any
    """As far as it is known before the model runs."""
    items: Symbol | None = None
    """None until something is written."""
    stated_shape: Symbol | None = None
    """The shape of the items as the graph computes it, with -1 for what it leaves open."""
    can_grow: bool = False
    may_be_hollow: bool = False
    """Whether `items` may have axes of size 0 that wait for the first item to give their sizes."""


def symbol(value: Value) -> Value:
    return value.symbol() if isinstance(value, Constant) else value


def known(value: Value) -> Array | None:
    """Its numbers, if they do not depend on the inputs."""
    if isinstance(value, Constant):
        return value.array
    if isinstance(value, int):  # a size, or a comparison of sizes
        return np.asarray(value)
    found = tf.get_static_value(value) if tf.is_tensor(value) else None
    return None if found is None else np.asarray(found)


def sizes_of(tensor: Symbol) -> list[Any]:
    """The size of each axis: a number if it is fixed, and otherwise a Symbol."""
    if tensor.shape.rank is None:
        raise Blocked("the number of axes of its input is unknown")
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]

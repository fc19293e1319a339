"""What a fast engine is made of: a converter, and a loader for what the converter wrote."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from sigserve.errors import Code, ModelError

if TYPE_CHECKING:
    from sigserve.codecs.arrays import Array
    from sigserve.engines.runner import Runner
    from sigserve.model.model import Model
    from sigserve.protos.core import GraphDef


class Frozen(NamedTuple):
    """One signature as a graph with its weights in it, and the names of its tensors in order."""

    graph: GraphDef
    inputs: list[str]
    outputs: list[str]
    large_weights: Mapping[str, Array] = {}
    """The values of placeholders that stand for weights, where the graph would pass 2 GB with them in it."""


class OutOfDeviceMemory(ModelError):
    """A model or a call does not fit on the GPU. It is the one error of an engine that callers see."""

    default_code = Code.RESOURCE_EXHAUSTED


class Backend(Protocol):
    """A converted model, loaded. Several threads may call it. If it raises, TensorFlow answers instead."""

    def __call__(self, values: Sequence[Array], may_wait: bool = True) -> list[Array] | None:
        """The outputs for these inputs, both by position. None if it is busy and must not wait."""


@runtime_checkable
class Vetting(Protocol):
    """A runner that knows more of its model than a trial can find out, as that of a bundle does."""

    def limited(self, key: str, backend: Backend) -> Backend:
        """The backend of a signature, kept to the inputs that it may answer."""

    def replay(self, key: str, guarded: Backend) -> None:
        """Raises ModelError if it answers a stored request otherwise than TensorFlow did."""


@dataclass(frozen=True, kw_only=True)
class Engine:
    """An engine needs no checks of its own: it is verified against TensorFlow before it answers anyone."""

    title: str
    convert: Callable[[Frozen], bytes]
    """Runs in a helper process, and its result is cached. It may raise anything."""
    load: Callable[[bytes, int], Backend]
    """Takes what `convert` returned, and the number of threads to use for one call."""
    packages: tuple[str, ...] = ()
    """The distributions that it uses. A new release of one makes cached results stale."""
    open_file: Callable[[Model], Runner] | None = None
    """For a format that only this engine runs."""

"""The parts of a split signature that TensorFlow runs: as the cache keeps them, and on a session.

They are added to the session that has the whole model, and so share its weights and its tables.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sigserve.codecs.arrays import Array
from sigserve.engines.runner import Runner
from sigserve.errors import SigserveError
from sigserve.model import shapes
from sigserve.probing.probes import Feeds
from sigserve.protos.core import GraphDef

_VERSION = 1
_MOST_STEPS = 8192  # a short text can ask for a long loop, and only TensorFlow can be stopped


class Session(Runner, Protocol):
    """A runner that takes more nodes."""

    def extend(self, nodes: GraphDef, reads: Sequence[str]) -> None: ...


class Stage(NamedTuple):
    """One part. The tensors that pass between parts go by the names that they had before the cut."""

    nodes: GraphDef
    reads: list[str]
    """The tensors of the model that the nodes read."""
    inputs: dict[str, str]
    """For each tensor that it needs, the one to feed."""
    outputs: dict[str, str]
    """For each tensor that it gives, the one to fetch."""


class Split(NamedTuple):
    """All of a split signature but its core."""

    shapes: dict[str, list[int]]
    """Of the signature's inputs, with -1 for a free size."""
    front: Stage
    core_inputs: list[str]
    core_outputs: list[str]
    core_has_loop: bool
    back: Stage
    outputs: list[str]

    def dump(self) -> bytes:
        stored = self._asdict()
        for part in ("front", "back"):
            nodes = stored[part].nodes.SerializeToString(deterministic=True)
            stored[part] = stored[part]._asdict() | {"nodes": base64.b64encode(nodes).decode()}
        return json.dumps({"version": _VERSION, "split": stored}).encode()

    @classmethod
    def load(cls, data: bytes) -> Split:
        stored = json.loads(data)["split"]
        for part in ("front", "back"):
            nodes = GraphDef.FromString(base64.b64decode(stored[part]["nodes"]))
            stored[part] = Stage(**stored[part] | {"nodes": nodes})
        return cls(**stored)


class LoadedStage:
    """A stage on a session."""

    def __init__(self, stage: Stage, session: Session) -> None:
        session.extend(stage.nodes, stage.reads)
        self._session, self._inputs = session, stage.inputs
        self._gives, self._fetches = tuple(stage.outputs), tuple(stage.outputs.values())

    def add_results(self, known: dict[str, Array]) -> bool:
        """False if TensorFlow refuses. The whole graph then gives the error, in the stock words."""
        if self._fetches:
            feeds = {fed: known[name] for name, fed in self._inputs.items()}
            try:
                known.update(zip(self._gives, self._session.run(feeds, self._fetches), strict=True))
            except SigserveError:
                return False
        return True


class AroundCore:
    """Runs what comes before and after the core. None from either means that TensorFlow is to run it all."""

    def __init__(self, split: Split, session: Session) -> None:
        self._front, self._back = LoadedStage(split.front, session), LoadedStage(split.back, session)
        self._shapes = {name: tuple(shape) for name, shape in split.shapes.items()}
        self._core_inputs, self._core_outputs = split.core_inputs, split.core_outputs
        self._core_has_loop, self._outputs = split.core_has_loop, split.outputs

    def before(self, feeds: Feeds) -> dict[str, Array] | None:
        """The tensors that the later parts need."""
        for name, shape in self._shapes.items():
            if not shapes.compatible(shape, feeds[name].shape):
                return None
        known = dict(feeds)
        if not self._front.add_results(known):
            return None
        if self._core_has_loop:
            sizes = (size for value in self.for_core(known) for size in value.shape[1:])
            if max(sizes, default=0) > _MOST_STEPS:
                return None
        return known

    def for_core(self, known: Feeds) -> list[Array]:
        return [known[name] for name in self._core_inputs]

    def after(self, known: dict[str, Array], results: Sequence[Array]) -> list[Array] | None:
        """The outputs of the signature, from those of the core."""
        known.update(zip(self._core_outputs, results, strict=True))
        return [known[name] for name in self._outputs] if self._back.add_results(known) else None

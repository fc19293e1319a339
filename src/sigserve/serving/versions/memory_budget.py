"""Models that are in memory only while they are wanted. The least recently used makes room for another."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from time import monotonic

from sigserve.codecs.arrays import Array
from sigserve.engines.adaptive import AdaptiveRunner, EngineStatus
from sigserve.errors import Code, ModelError
from sigserve.model.model import Model
from sigserve.protos.core import MetaGraphDef, TensorProto
from sigserve.system import machine

log = logging.getLogger("sigserve")
_LARGEST_KEPT_CONSTANT = 4096
# A graph is held as a message, as TensorFlow's graph, and as its kernels' constants.
_COPIES_OF_A_GRAPH = 4
_FOR_ANY_SESSION = 2 * 2**20
_LONGEST_WAIT_FOR_CALLS = 60.0


def memory_for(model: Model) -> int:
    """An estimate of what the model takes on TensorFlow."""
    weights = sum(file.stat().st_size for file in model.files_to_load())
    return weights + _COPIES_OF_A_GRAPH * model.meta_graph.ByteSize() + _FOR_ANY_SESSION


def without_weights(model: Model) -> Model:
    """A copy to describe the model by. It cannot be run."""
    graph = MetaGraphDef.FromString(model.meta_graph.SerializeToString())
    bodies = [graph.graph_def.node, *(function.node_def for function in graph.graph_def.library.function)]
    for node in itertools.chain(*bodies):
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            if tensor.ByteSize() > _LARGEST_KEPT_CONSTANT:
                tensor.CopyFrom(TensorProto(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    graph = MetaGraphDef.FromString(graph.SerializeToString())  # a message frees nothing until it is gone
    return dataclasses.replace(model, meta_graph=graph, stored_graphs=[graph])


class Budget:
    """The bytes that one worker's models may take, and the models that are in memory."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.loaded: set[OnDemand] = set()
        self.changed = threading.Condition()
        self.loading = threading.Lock()

    def room(self) -> int:
        with self.changed:
            return self.limit - sum(each.size for each in self.loaded)

    def make_room(self, size: int) -> None:
        while self.room() < size:
            with self.changed:
                movable = [each for each in self.loaded if not each.is_pinned]
            victim = min(movable, key=lambda each: (bool(each.calls), each.used_at), default=None)
            if victim is None or not victim.evict():
                raise ModelError(
                    "There is no room for this model within --max-memory: the others hold state, or are in "
                    "the middle of long calls.",
                    Code.UNAVAILABLE,
                )


class OnDemand:
    """A runner that loads when it is called. One that is pinned holds state, and so never leaves."""

    def __init__(self, budget: Budget, size: int, load: Callable[[], AdaptiveRunner], title: str) -> None:
        self._budget, self.size, self._load, self._title = budget, size, load, title
        self._runner: AdaptiveRunner | None = None
        self.calls, self.used_at = 0, 0.0
        self.is_pinned = False
        self.on_evicted: Callable[[], object] = lambda: None

    @property
    def is_resident(self) -> bool:
        return self._runner is not None

    @property
    def status(self) -> EngineStatus:
        runner = self._runner
        return runner.status if runner else EngineStatus(note="It is loaded when a request comes.")

    def run(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None = None
    ) -> list[Array]:
        runner = self._enter() or self._load_and_enter()
        try:
            return runner.run(feeds, fetches, timeout)
        finally:
            self._leave()

    def run_now(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], is_bounded: bool
    ) -> list[Array] | None:
        if (runner := self._enter()) is None:
            return None
        try:
            return runner.run_now(feeds, fetches, is_bounded)
        finally:
            self._leave()

    @contextlib.contextmanager
    def held(self) -> Iterator[AdaptiveRunner]:
        """The loaded runner, for several calls."""
        runner = self._enter() or self._load_and_enter()
        try:
            yield runner
        finally:
            self._leave()

    def load(self) -> None:
        self._load_and_enter()
        self._leave()

    def _enter(self) -> AdaptiveRunner | None:
        with self._budget.changed:
            if self._runner:
                self.calls += 1
                self.used_at = monotonic()
            return self._runner

    def _leave(self) -> None:
        with self._budget.changed:
            self.calls -= 1
            self._budget.changed.notify_all()

    def _load_and_enter(self) -> AdaptiveRunner:
        with self._budget.loading:
            if not self._runner:
                self._budget.make_room(self.size)
                runner = self._load()
                with self._budget.changed:
                    self._runner = runner
                    self._budget.loaded.add(self)
            entered = self._enter()
            assert entered
            return entered

    def evict(self) -> bool:
        """Calls that have begun are finished, and later ones wait to load it again."""
        with self._budget.changed:
            runner, self._runner = self._runner, None
            if not self._budget.changed.wait_for(lambda: not self.calls, _LONGEST_WAIT_FOR_CALLS):
                self._runner = runner
                return False
            self._budget.loaded.discard(self)
        if runner:
            log.info("%s has left memory.", self._title)
            runner.close()
            del runner  # so that its memory can be given back below
            self.on_evicted()
            machine.return_free_memory()
        return True

    def close(self) -> None:
        self.evict()

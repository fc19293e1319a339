"""The reference engine: a TensorFlow Session, loaded as the stock server loads one."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sigserve.analysis import effects
from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow import callables, cancellation, runtime
from sigserve.engines.ties.fetching import Watches
from sigserve.errors import InputError, ModelError
from sigserve.model import dtypes
from sigserve.model.editing import essential_nodes, subgraph
from sigserve.model.graph import Graph, Tensor, node_name
from sigserve.model.model import Checkpoint, Model
from sigserve.protos.core import GraphDef
from sigserve.protos.serving import ConfigProto
from sigserve.system import files

Errors = tuple[type[Exception], ...]
# Each set of outputs that callers ask for is compiled on its own.
_MOST_COMPILED_CALLS = 128
_LOAD_TIMEOUT = 600.0


class SessionRunner:
    """The one way to call a Session. It uses TensorFlow's Python package; a subclass uses the C library."""

    def __init__(self, model: Model, config: ConfigProto | None = None) -> None:
        self._errors: Errors = (*self._start_tensorflow(model), ValueError, TypeError, KeyError)
        self._inline = config is None or config.inter_op_parallelism_threads <= 0
        self._graph = model.graph
        outputs = (spec for each in model.signatures.values() for spec in each.dense_outputs.values())
        self._has_quantized = any(spec.dtype.name.startswith("q") for spec in outputs)
        self._compiled = functools.lru_cache(_MOST_COMPILED_CALLS)(self._compile)
        self._watches = Watches(model, self.extend)
        self._extending = threading.Lock()
        self._extensions: set[str] = set()
        self._added_loops: set[str] = set()
        self.session: Any = None
        self._free_slots = list(range(cancellation.SLOTS))
        self._cancellable_nodes: set[str] = set()
        self._loop_pool = 0
        try:
            graph = runnable_graph(model)
            if cancellation.is_enabled and effects.may_never_finish(model.graph, model.serving_nodes()):
                config = self._make_cancellable(model, graph, config)
            self.session = self._new_session(graph, config)
            self._restore(model)
        except self._errors as error:
            self.close()
            problem = runtime.translated(error, ModelError)
            message = f"TensorFlow cannot load {model.location}: {problem.message}"
            raise ModelError(message, problem.code) from error

    def _make_cancellable(self, model: Model, graph: GraphDef, config: ConfigProto | None) -> ConfigProto:
        """Add to the graph, and return the config for it."""
        fetched = {node for signature in model.signatures.values() for node in signature.fetched_nodes}
        self._cancellable_nodes = fetched & {node.name for node in graph.node}
        cancellation.add_nodes(graph, model.graph, sorted(self._cancellable_nodes))
        config = cancellation.with_own_threads(config)
        self._loop_pool = len(config.session_inter_op_thread_pool) - 1
        return config

    def _start_tensorflow(self, model: Model) -> Errors:
        """The errors that it raises."""
        runtime.load_custom_ops(model)
        return (runtime.tensorflow().errors.OpError,)

    def _new_session(self, graph: GraphDef, config: ConfigProto | None) -> Any:
        tf = runtime.tensorflow()
        with tf.Graph().as_default():
            tf.import_graph_def(graph, name="")
            return tf.compat.v1.Session(config=config)

    def extend(self, nodes: GraphDef, reads: Sequence[str], outputs: Sequence[str] = ()) -> None:
        """Add nodes, unless they are there. `reads` has the tensors of the session's graph that they read.

        A call that fetches from the nodes `outputs` can be stopped, as one of a signature can.
        """
        with self._extending:
            if not nodes.node or nodes.node[0].name in self._extensions:
                return
            graph = Graph(GraphDef.FromString(nodes.SerializeToString()))
            looping = outputs if effects.may_never_finish(graph, graph.nodes.keys()) else ()
            if looping and self._cancellable_nodes:
                cancellation.add_done_ops(graph.proto, graph, looping)
                reads = [*reads, cancellation.SLOT, cancellation.QUEUE]
                self._cancellable_nodes |= set(looping)
            self._add_nodes(graph.proto, reads)
            self._added_loops.update(looping)
            self._extensions.add(nodes.node[0].name)

    def _add_nodes(self, nodes: GraphDef, reads: Sequence[str]) -> None:
        with self.session.graph.as_default() as graph:
            known = {name: graph.get_tensor_by_name(name) for name in reads}
            runtime.tensorflow().import_graph_def(nodes, known, name="")

    def _restore(self, model: Model) -> None:
        assets = {
            str(Tensor.parse(asset.tensor)): os.fsencode(asset.path)
            for asset in model.assets
            if node_name(asset.tensor) in model.graph.nodes
        }
        if model.restore_op and model.checkpoint:
            with readable_prefix(model.checkpoint) as prefix:
                filename = str(Tensor.parse(model.meta_graph.saver_def.filename_tensor_name))
                self.session.run(model.restore_op, assets | {filename: os.fsencode(prefix)})
        if model.init_op:
            self.session.run(model.init_op, assets, callables.run_options(_LOAD_TIMEOUT))

    def run(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None = None
    ) -> list[Array]:
        try:
            call, computed = self._compiled(tuple(feeds), fetches)
            values = [
                each if each.nbytes < arrays.LARGE_BYTES else arrays.aligned(each) for each in feeds.values()
            ]
            results = list(map(arrays.from_tensorflow, call(values, timeout)))
        except self._errors as error:
            raise runtime.translated(error, InputError) from error
        if self._has_quantized:
            results = list(map(self._with_own_type, computed or fetches, results))
        if computed is None:
            return results
        known = {**feeds, **dict(zip(computed, results, strict=True))}
        return [known[name] for name in fetches]

    def _with_own_type(self, name: str, value: Array) -> Array:
        """A Session returns quantized numbers as plain ones."""
        dtype = self.session.graph.get_tensor_by_name(name).dtype
        return value.view(arrays.numpy_type(dtypes.BY_NAME[dtype.name])) if dtype.is_quantized else value

    def _compile(
        self, feeds: tuple[str, ...], fetches: tuple[str, ...]
    ) -> tuple[callables.Call, Sequence[str] | None]:
        """The call, and the tensors that it fetches (None if those are `fetches`).

        TensorFlow refuses to fetch a tensor twice, or one that is fed, so those are left out.
        """
        computed = tuple(name for name in dict.fromkeys(fetches) if name not in feeds)
        differs = None if computed == fetches else computed
        if not computed:
            return lambda values, timeout: [], differs
        fed, tensors = set(map(node_name, feeds)), self._watches.tensors_for(feeds, computed)
        is_bounded = not effects.may_never_finish(self._graph, self._graph.upstream(computed, fed) - fed)
        if is_bounded and self._added_loops.isdisjoint(map(node_name, computed)):
            return self._quick_call(feeds, tensors), differs
        if nodes := self._cancellable_nodes.intersection(map(node_name, tensors)) - fed:
            return self._cancellable_call(feeds, tensors, nodes), differs
        return self._interruptible_call(feeds, tensors, ()), differs

    def _cancellable_call(
        self, feeds: Sequence[str], fetches: Sequence[str], nodes: set[str]
    ) -> callables.Call:
        targets = [cancellation.WAIT, *map(cancellation.done_op, sorted(nodes))]
        watched = self._interruptible_call([*feeds, cancellation.SLOT, cancellation.COUNT], fetches, targets)
        count = np.array(len(nodes), np.int32)

        def call(values: Sequence[Array], timeout: float | None) -> Sequence[Any]:
            try:
                slot = self._free_slots.pop()
            except IndexError:  # then only its timeout stops it
                return self._interruptible_call(feeds, fetches, ())(values, timeout)
            stop = cancellation.current.get() or cancellation.Cancellation()
            has_failed = True
            try:
                with stop.interrupted_by(functools.partial(self._run_op, cancellation.close_op(slot))):
                    results = watched([*values, np.array(slot, np.int32), count], timeout)
                has_failed = False
                return results
            finally:
                if has_failed or stop.is_cancelled:  # its queue may be closed, or not empty
                    self._run_op(cancellation.renew_op(slot))
                self._free_slots.append(slot)

        return call

    def _run_op(self, name: str) -> None:
        with contextlib.suppress(RuntimeError, *self._errors):  # the session has been closed
            self.session.run(name, {}, callables.run_options(None, callables.CALLING_THREAD))

    def _quick_call(self, feeds: Sequence[str], fetches: Sequence[str]) -> callables.Call:
        try:
            return callables.direct(self.session, feeds, fetches, self._inline)
        except (AttributeError, ImportError):
            return callables.public(self.session, feeds, fetches)

    def _interruptible_call(
        self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]
    ) -> callables.Call:
        try:
            return callables.interruptible(self.session, feeds, fetches, targets, self._loop_pool)
        except (AttributeError, ImportError):
            return callables.public(self.session, feeds, fetches, targets, self._loop_pool)

    def close(self) -> None:
        self._compiled.cache_clear()
        if self.session is not None:
            self.session.close()


def runnable_graph(model: Model) -> GraphDef:
    """Only what the working signatures need, so that a broken one cannot stop the rest from loading."""
    working = [key for key in model.signatures if key not in model.broken_signatures]
    graph = subgraph(model.graph, essential_nodes(model, working))
    for node in graph.node:
        # Old releases recorded shapes that the importer now rejects, and it infers them anyway.
        if "_output_shapes" in node.attr and node.op not in ("PartitionedCall", "StatefulPartitionedCall"):
            del node.attr["_output_shapes"]
    return graph


@contextlib.contextmanager
def readable_prefix(checkpoint: Checkpoint) -> Iterator[str]:
    """TensorFlow reads a prefix as a pattern, so one with brackets or stars in it needs a plain alias."""
    folder, stem = os.path.split(checkpoint.prefix)
    name = re.sub(r"-\?{5}-of-\d{5}$", "", stem)
    if not runtime.is_pattern(f"{os.path.abspath(folder)}/{name}"):
        yield f"{os.path.abspath(folder)}/{stem}"
        return
    originals = {"weights" + file.name.removeprefix(name): file for file in checkpoint.files}
    with files.aliases(originals) as scratch:
        yield f"{scratch}/weights{stem.removeprefix(name)}"

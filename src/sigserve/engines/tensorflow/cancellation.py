"""Stop a call that is running, in a graph that may never finish.

A Session has no handle for that, but it stops a whole call when any op in it fails. So each such call also
waits on a queue of its own, until its outputs are ready. Closing the queue makes that wait fail.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar

from sigserve.model import dtypes
from sigserve.model.graph import CALL_OPS, Graph
from sigserve.protos.core import GraphDef
from sigserve.protos.serving import ConfigProto
from sigserve.system import machine

SCOPE = "sigserve_cancellation"
SLOT, COUNT, WAIT = f"{SCOPE}/slot:0", f"{SCOPE}/count:0", f"{SCOPE}/wait"
QUEUE = f"{SCOPE}/queue:0"
SLOTS = min(4 * machine.cpus() + 4, 64)
_RESOURCE = dtypes.RESOURCE.number
_INT32 = dtypes.INT32.number

is_enabled = False
"""Whether models that are loaded in this process are made ready for it. Only a server has the need."""


class Cancellation:
    """For the calls that one thread makes inside `applied`. Any thread may cancel them."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._lock = threading.Lock()
        self._interrupt: Callable[[], object] | None = None

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def cancel(self) -> None:
        """This does not wait for the call to stop."""
        self.is_cancelled = True
        if self._interrupt:
            threading.Thread(target=self._interrupt_now, name="sigserve-cancel", daemon=True).start()

    def _interrupt_now(self) -> None:
        with self._lock:
            if self._interrupt:
                self._interrupt()

    @contextlib.contextmanager
    def interrupted_by(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """`interrupt` is never called after the block, when what it stops may be another call's."""
        self._interrupt = interrupt
        try:
            if self.is_cancelled:
                self._interrupt_now()
            yield
        finally:
            with self._lock:
                self._interrupt = None


current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def done_op(node: str) -> str:
    return f"{SCOPE}/done/{node}"


def close_op(slot: int) -> str:
    return f"{SCOPE}/close{slot}"


def renew_op(slot: int) -> str:
    return f"{SCOPE}/renew{slot}"


def add_nodes(runnable: GraphDef, graph: Graph, outputs: Collection[str]) -> None:
    """A call feeds `SLOT`, and the number of its output nodes as `COUNT`. It runs `WAIT`, and the `done_op`
    of each of those nodes.
    """
    add = functools.partial(_add, runnable)
    integer, resource, integers = {"type": _INT32}, {"type": _RESOURCE}, {"list": {"type": [_INT32]}}
    slot, count = (add(name.removesuffix(":0"), "Placeholder", dtype=integer) for name in (SLOT, COUNT))
    queues = []
    for number in range(SLOTS):
        name = f"{SCOPE}/queue{number}"
        settings = {"shapes": {"list": {"shape": [{}]}}, "shared_name": {"s": f"{SCOPE}{number}".encode()}}
        queues.append(add(name, "FIFOQueueV2", component_types=integers, **settings))
        add(close_op(number), "QueueCloseV2", name)
        add(renew_op(number), "DestroyResourceOp", name)
    packed = add(f"{SCOPE}/queues", "Pack", *queues, T=resource, N={"i": SLOTS})
    queue = add(f"{SCOPE}/queue", "Gather", packed, slot, Tparams=resource, Tindices=integer)
    add(WAIT, "QueueDequeueManyV2", queue, count, component_types=integers)
    add_done_ops(runnable, graph, outputs)


def add_done_ops(runnable: GraphDef, graph: Graph, outputs: Collection[str]) -> None:
    """They read the tensors `SLOT` and `QUEUE`."""
    add = functools.partial(_add, runnable)
    integer, integers = {"type": _INT32}, {"list": {"type": [_INT32]}}
    for name in outputs:
        awaited = name
        # When a function is inlined, a control edge from its call waits only for its side effects.
        if types := _results_of_call(graph, name):
            results = [f"{name}:{index}" for index in range(len(types))]
            awaited = add(f"{SCOPE}/results/{name}", "IdentityN", *results, T={"list": {"type": types}})
        # Of all ops, only Merge runs after one in a branch that was not taken.
        ready = add(f"{SCOPE}/ready/{name}", "Merge", SLOT, f"^{awaited}", T=integer, N={"i": 1})
        add(done_op(name), "QueueEnqueueV2", QUEUE, ready, Tcomponents=integers)


def _add(runnable: GraphDef, name: str, op: str, *inputs: str, **attributes: object) -> str:
    runnable.node.add(name=name, op=op, input=inputs, device="/device:CPU:0", attr=attributes)
    return name


def _results_of_call(graph: Graph, name: str) -> list[int]:
    """Their types, or none if the node calls no function."""
    node = graph.nodes[name]
    if node.op in CALL_OPS:
        return list(node.attr["Tout"].list.type)
    if node.op in graph.functions:
        types = [result.type for result in graph.functions[node.op].signature.output_arg]
        return types if all(types) else []
    return []


def with_own_threads(config: ConfigProto | None) -> ConfigProto:
    """The config with one more pool of threads, the last.

    A loop keeps its thread for as long as it runs. In TensorFlow's pool, which has one for each processor,
    loops could leave none to start the wait, or to run the calls of other models.
    """
    extended = ConfigProto()
    if config is not None:
        extended.CopyFrom(config)
    pools = extended.session_inter_op_thread_pool
    if not pools:
        pools.add(global_name="sigserve")
    pools.add(global_name=SCOPE, num_threads=SLOTS)
    return extended

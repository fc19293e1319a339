"""The time of each op, from a Session's step statistics."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from sigserve.codecs.arrays import Array
from sigserve.engines import names
from sigserve.engines.gpu.finding import session_config
from sigserve.engines.profiling.layers import OpTime, repeated, scope_of
from sigserve.engines.tensorflow import callables, runtime
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.model.model import Model

_CALLS = frozenset(
    {"PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile", "If", "StatelessIf"}
)
_BOOKKEEPING = frozenset(
    {
        "NoOp",
        "Const",
        "Identity",
        "IdentityN",
        "VarHandleOp",
        "VariableV2",
        "ReadVariableOp",
        "_Arg",
        "_Retval",
    }
)


def op_times(model: Model, feeds: Mapping[str, Array], fetches: list[str]) -> list[list[OpTime]]:
    """For each run. Ops run one after another, so that none is charged for waiting on others."""
    with contextlib.closing(SessionRunner(model, session_config(names.CPU))) as runner:
        v1 = runtime.tensorflow().compat.v1
        options = v1.RunOptions(
            trace_level=v1.RunOptions.SOFTWARE_TRACE, inter_op_thread_pool=callables.CALLING_THREAD
        )

        def run() -> list[OpTime]:
            metadata = v1.RunMetadata()
            runner.session.run(fetches, dict(feeds), options, metadata)
            return list(_counted_once([n for each in metadata.step_stats.dev_stats for n in each.node_stats]))

        return repeated(run)


def _counted_once(nodes: list[Any]) -> Iterator[OpTime]:
    """The time of a call holds that of its body, whose nodes do not have the call's scope.

    So a call within a layer stands for its body, and any other is left to its body.
    """
    covered_until = 0
    for node in sorted(nodes, key=lambda each: each.all_start_nanos):
        op = node.timeline_label.partition(" = ")[2].partition("(")[0]
        if node.all_start_nanos < covered_until or op in _BOOKKEEPING or not op:
            continue
        if op in _CALLS:
            if not scope_of(node.node_name):
                continue
            covered_until = node.all_start_nanos + node.all_end_rel_nanos
        yield OpTime(
            node.node_name, op.removeprefix("_Mkl").removeprefix("Native"), node.all_end_rel_nanos / 1e9
        )

"""From the times of ops to those of layers. Keras puts each layer's ops in a scope with the layer's name."""

from __future__ import annotations

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")
WARM_UP_RUNS = 2
_NEARLY_ALL = 0.8
_FEWEST_RUNS, _MOST_RUNS, _SECONDS = 3, 20, 2.0
_CALL = re.compile(r"((Stateful)?PartitionedCall|Func|import)(_\d+)?")
_OUR_SCOPES = re.compile(r"^(.*/)?sigserve_\w+/")  # around the copy of a graph that was rewritten
# Scopes that TensorFlow's functions open inside a layer's.
_INNER = re.compile(
    r"(batchnorm|moments|while|cond|map|Tensordot|einsum|Gelu|BiasAdd|Softmax|MatMul|Conv[23]D|convolution"
    r"|depthwise|separable_conv2d|embedding_lookup(_sparse)?|l2_normalize|TensorArray\w*?|strided_slice"
    r"|StringSplit|RaggedToTensor|ParseExample|zeros|\w+_Lookup)(_\d+)?"
)


class OpTime(NamedTuple):
    """One op in one run."""

    node: str
    op: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class LayerTime:
    """One layer, or an op that is in none."""

    name: str
    ops: tuple[str, ...]
    """As the engine calls them, the slowest first."""
    milliseconds: float
    """The median over the runs."""
    share: float


def repeated(run: Callable[[], Result]) -> list[Result]:
    """The results of enough runs for a median, without the first ones, which fill caches."""
    for _ in range(WARM_UP_RUNS):
        run()
    results: list[Result] = []
    started = perf_counter()
    while len(results) < _FEWEST_RUNS or (len(results) < _MOST_RUNS and perf_counter() - started < _SECONDS):
        results.append(run())
    return results


def scope_of(node: str) -> tuple[str, ...]:
    """Empty for a node that is in no layer."""
    parts = [part for part in _OUR_SCOPES.sub("", node).split("/")[:-1] if not _CALL.fullmatch(part)]
    return tuple(itertools.takewhile(lambda part: not _INNER.fullmatch(part), parts))


def _up_to_layer(scope: tuple[str, ...], layers: Collection[str]) -> tuple[str, ...]:
    """Without the layers inside a layer, such as the cell of an LSTM."""
    return next((scope[: depth + 1] for depth in range(1, len(scope)) if scope[depth] in layers), scope)


def _model_name(scopes: Collection[tuple[str, ...]]) -> str | None:
    """A Keras model has a scope of its own around those of its layers. An engine may add a few others."""
    outermost = Counter(scope[0] for scope in scopes if scope)
    for name, nodes in outermost.most_common(1):
        has_layers = any(len(scope) > 1 and scope[0] == name for scope in scopes)
        if has_layers and nodes >= _NEARLY_ALL * outermost.total():
            return name
    return None


def by_layer(runs: Sequence[Sequence[OpTime]], layers: Collection[str] = ()) -> list[LayerTime]:
    """The slowest first. `layers` has the names that are known to be those of layers."""
    nodes = {each.node for run in runs for each in run}
    scopes = {node: _up_to_layer(scope_of(node), layers) for node in nodes}
    model_name = _model_name(scopes.values())
    seconds: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(runs))
    ops: dict[str, Counter[str]] = defaultdict(Counter)
    for number, run in enumerate(runs):
        for each in run:
            scope = scopes[each.node]
            name = (
                "/".join(scope[1:] if scope[:1] == (model_name,) else scope) or each.node.rpartition("/")[2]
            )
            seconds[name][number] += each.seconds
            ops[name][each.op] += round(each.seconds * 1e9)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    total = sum(medians.values()) or 1
    return [
        LayerTime(
            name=name,
            ops=tuple(op for op, _ in ops[name].most_common()),
            milliseconds=medians[name] * 1000,
            share=medians[name] / total,
        )
        for name in sorted(medians, key=medians.__getitem__, reverse=True)
    ]

"""Prometheus metrics under the stock names, which client libraries would alter: they begin with a colon."""

from __future__ import annotations

import copy
import math
import operator
import threading
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sigserve.serving.stage_times import StageTimes

Labels = tuple[str, ...]
_SERVING = ":tensorflow:serving:"
_LATENCY_BOUNDS = [10 * 1.8**power for power in range(33)]
_GONE_VERSIONS = 5
_FINE_BOUNDS = [10 * 1.15**power for power in range(108)]
_QUEUE_BOUNDS = [100 * 1.2**power for power in range(52)]


class Snapshot(NamedTuple):
    """A worker's metrics, as it sends them to another."""

    series: list[dict[Labels, list[Any]]]
    """Those of each metric."""
    stages: StageTimes


class _Metric:
    """Some numbers for each set of labels. Those of several workers are added place by place."""

    def __init__(self, name: str, *label_names: str) -> None:
        self.name = name
        self.label_names = label_names
        self.series: dict[Labels, list[Any]] = {}

    def merged(self, one: list[Any], other: list[Any]) -> list[Any]:
        return list(map(operator.add, one, other))


class Counter(_Metric):
    """Each series is one number, which only grows."""

    kind = "counter"

    def add(self, labels: Labels = (), amount: int = 1) -> None:
        series = self.series.get(labels) or self.series.setdefault(labels, [0])
        series[0] += amount

    def lines(self) -> Iterator[str]:
        for labels, (value,) in list(self.series.items()):
            yield f"{self.name}{_labelled(self.label_names, labels)} {value}"


class Histogram(_Metric):
    """Each series has the count of each bucket, then that of the values beyond them all, and then the sum."""

    kind = "histogram"

    def __init__(self, name: str, bounds: Sequence[float], *label_names: str) -> None:
        super().__init__(name, *label_names)
        self.bounds = bounds

    def observe(self, labels: Labels, value: float, times: int = 1) -> None:
        series = self.series.get(labels) or self.series.setdefault(labels, [0] * (len(self.bounds) + 2))
        series[bisect_left(self.bounds, value)] += times
        series[-1] += value * times

    def observe_each(self, labels: Labels, values: Sequence[float]) -> None:
        bounds = self.bounds
        series = self.series.get(labels) or self.series.setdefault(labels, [0] * (len(bounds) + 2))
        for value in values:
            series[bisect_left(bounds, value)] += 1
        series[-1] += sum(values)

    def quantile(self, labels: Labels, share: float) -> float:
        """Of a series that has values. They are taken to be spread evenly within their bucket."""
        counts = self.series[labels][:-1]
        totals = list(accumulate(counts))
        bucket = bisect_left(totals, share * totals[-1])
        edges = [0, *self.bounds, self.bounds[-1]]
        beyond = (totals[bucket] - share * totals[-1]) / counts[bucket]
        return float(edges[bucket + 1] - beyond * (edges[bucket + 1] - edges[bucket]))

    def lines(self) -> Iterator[str]:
        bounds = [f"{bound:g}" for bound in self.bounds] + ["+Inf"]
        for labels, series in list(self.series.items()):
            totals = list(accumulate(series[:-1]))
            for bound, total in zip(bounds, totals, strict=True):
                yield f"{self.name}_bucket{_labelled((*self.label_names, 'le'), (*labels, bound))} {total}"
            yield f"{self.name}_sum{_labelled(self.label_names, labels)} {series[-1]:.10g}"
            yield f"{self.name}_count{_labelled(self.label_names, labels)} {totals[-1]}"


class Highest(_Metric):
    """Each series is the highest value so far, and a text that goes with it. The text is not shown."""

    kind = "gauge"

    def would_keep(self, labels: Labels, value: float) -> bool:
        return labels not in self.series or value > self.series[labels][0]

    def keep(self, labels: Labels, value: float, text: str) -> None:
        if self.would_keep(labels, value):
            self.series[labels] = [value, text]

    def merged(self, one: list[Any], other: list[Any]) -> list[Any]:
        return max(one, other)

    def lines(self) -> Iterator[str]:
        for labels, (value, _) in list(self.series.items()):
            if value >= 0:
                written = value if value < math.inf else "+Inf"
                yield f"{self.name}{_labelled(self.label_names, labels)} {written}"


def _without_version(family: Counter | Histogram, name: str) -> Counter | Histogram:
    """The sums over its last label."""
    summed = copy.copy(family)
    summed.name, summed.label_names, summed.series = name, family.label_names[:-1], {}
    for labels, row in list(family.series.items()):
        earlier = summed.series.get(labels[:-1])
        summed.series[labels[:-1]] = family.merged(earlier, row) if earlier else row
    return summed


def _labelled(names: Labels, values: Labels) -> str:
    escaped = (value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") for value in values)
    return "{" + ",".join(f'{name}="{value}"' for name, value in zip(names, escaped, strict=True)) + "}"


def _powers_of_two(count: int) -> list[float]:
    return [2**power for power in range(count)]


class Metrics:
    """Times are in microseconds. Requests are counted on the event loop; loaders take `loading_lock`."""

    def __init__(self) -> None:
        batching = f"{_SERVING}batching_session:"
        self.requests = Counter("sigserve:request_count", "model_name", "status", "version")
        self.request_latency = Histogram(
            "sigserve:request_latency", _LATENCY_BOUNDS, "model_name", "API", "entrypoint", "version"
        )
        self.runtime_latency = Histogram(
            "sigserve:runtime_latency", _LATENCY_BOUNDS, "model_name", "API", "runtime", "version"
        )
        self.example_counts = Histogram(f"{_SERVING}request_example_counts", _powers_of_two(15), "model")
        self.example_total = Counter(f"{_SERVING}request_example_count_total", "model")
        self.warmup_latency = Histogram(
            f"{_SERVING}model_warmup_latency", _LATENCY_BOUNDS, "model_path", "status"
        )
        self.warmup_records = Counter(f"{_SERVING}model_warmup_records_read", "model_path", "status")
        self.queuing_latency = Histogram(f"{batching}queuing_latency", _QUEUE_BOUNDS, "thread_pool_name")
        self.queue_latency = Histogram("sigserve:queue_latency", _QUEUE_BOUNDS, "model_name", "version")
        self.batches = Counter(f"{batching}wrapped_run_count")
        self.input_batch_size = Histogram(f"{batching}input_batch_size", _powers_of_two(14))
        self.processed_batch_size = Histogram(f"{batching}processed_batch_size", _powers_of_two(14))
        self.padding_size = Histogram(f"{batching}padding_size", _powers_of_two(14), "execution_batch_size")
        self.load_attempts = Counter(":tensorflow:cc:saved_model:load_attempt_count", "model_path", "status")
        self.load_latency = Counter(":tensorflow:cc:saved_model:load_latency", "model_path")
        self.joined_requests = Histogram("sigserve:joined_requests", _powers_of_two(11), "model_name")
        self.failed_inferences = Counter("sigserve:failed_inferences", "model_name")
        rollout = ("model_name", "old_version", "new_version", "run")
        self.rollout_events = Counter("sigserve:rollout_requests", *rollout, "event")
        self.rollout_latency = Histogram(
            "sigserve:rollout_latency", _FINE_BOUNDS, *rollout, "version", "engines"
        )
        self.rollout_differences = Highest("sigserve:rollout_largest_difference", *rollout, "output")
        self.rollout_errors = Highest("sigserve:rollout_last_error_time", *rollout)
        self.rollout_decisions = Counter("sigserve:rollout_decisions", "model_name", "outcome", "by")
        # Every attribute so far is a metric.
        self._families: list[Counter | Histogram | Highest] = list(vars(self).values())
        self.loading_lock = threading.Lock()
        self.stages = StageTimes()

    def observe_run(self, model: str, version: str, api: str, seconds: float, requests: int = 1) -> None:
        self.runtime_latency.observe((model, api, "TF1", version), seconds * 1e6, requests)

    def observe_examples(self, model: str, count: int) -> None:
        self.example_counts.observe((model,), count)
        self.example_total.add((model,), count)

    def fold_versions(self, is_loaded: Callable[[str, int], bool]) -> None:
        """Count versions that are long gone under the version "", so that series do not grow without end."""
        for family in (self.requests, self.request_latency, self.runtime_latency, self.queue_latency):
            gone: dict[str, set[int]] = {}
            for name, *_, version in family.series:
                if version and not is_loaded(name, int(version)):
                    gone.setdefault(name, set()).add(int(version))
            folded = {
                (name, str(n)) for name, numbers in gone.items() for n in sorted(numbers)[:-_GONE_VERSIONS]
            }
            for labels in [each for each in family.series if (each[0], each[-1]) in folded]:
                row, rest = family.series.pop(labels), (*labels[:-1], "")
                family.series[rest] = (
                    family.merged(family.series[rest], row) if rest in family.series else row
                )

    def forget_stages(self, is_loaded: Callable[[str, int], bool]) -> None:
        """Statistics are shown for loaded versions only."""
        for name, version in list(self.stages.versions):
            if not is_loaded(name, int(version)):
                del self.stages.versions[name, version]

    def forget_rollouts(self, name: str, kept: Collection[Labels]) -> None:
        """Drop a model's earlier rollouts. `kept` has the first four labels of each that is to stay."""
        for family in (
            self.rollout_events,
            self.rollout_latency,
            self.rollout_differences,
            self.rollout_errors,
        ):
            for labels in [each for each in family.series if each[0] == name and each[:4] not in kept]:
                del family.series[labels]

    def _shown(self) -> Iterator[Counter | Histogram | Highest]:
        """The stock metrics have no version, so each is the sum of one of ours. A request is counted once."""
        for family in (self.requests, self.request_latency, self.runtime_latency):
            yield _without_version(family, family.name.replace("sigserve:", _SERVING))
        yield from self._families

    def page(self) -> bytes:
        lines = []
        for family in self._shown():
            lines += [f"# TYPE {family.name} {family.kind}", *family.lines()]
        return "\n".join([*lines, ""]).encode(errors="replace")

    def snapshot(self) -> Snapshot:
        with self.loading_lock:
            series = [{labels: list(row) for labels, row in each.series.items()} for each in self._families]
        return Snapshot(series, self.stages)

    @classmethod
    def summed(cls, snapshots: Sequence[Snapshot]) -> Metrics:
        total = cls()
        for snapshot in snapshots:
            total.stages.add(snapshot.stages)
            for family, stored in zip(total._families, snapshot.series, strict=True):
                for labels, row in stored.items():
                    earlier = family.series.get(labels)
                    family.series[labels] = family.merged(earlier, row) if earlier else row
        return total

    def traffic(self, name: str) -> dict[str, float]:
        """Inferences alone. The stock metrics also count requests for status and metadata, under no API."""
        series = self.request_latency.series.items()
        timed = [row for (model, api, *_), row in series if model == name and api]
        return {
            "answered": sum(sum(row[:-1]) for row in timed),
            "failed": self.failed_inferences.series.get((name,), [0])[0],
            "answer_seconds": sum(row[-1] for row in timed) / 1e6,
        }

    def total(self, name: str) -> int:
        """The sum of a counter over its labels. The name may be written with slashes, as TensorFlow does."""
        for family in self._shown():
            if isinstance(family, Counter) and family.name == name.replace("/", ":"):
                return int(sum(value for (value,) in family.series.values()))
        return 0

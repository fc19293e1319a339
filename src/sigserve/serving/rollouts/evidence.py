"""What a rollout has found. It is kept in the metrics, which add up over workers and outlive them."""

from __future__ import annotations

import json
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sigserve.formats.rollout_plan import Plan
from sigserve.probing import shares
from sigserve.probing.agreement import ATOL, RTOL
from sigserve.recipes.discovery.ends import sigmoid_outputs
from sigserve.serving.metrics import Labels, Metrics
from sigserve.serving.rollouts import examples
from sigserve.serving.rollouts.replay import Named, Sample
from sigserve.serving.versions.servable import Servable

SETTLED, CHOOSING = "settled", "choosing"
"""Whether both versions had their final engines when they were timed."""
_MOST_OUTPUTS_SHOWN = 5


class Answers(NamedTuple):
    """What both versions made of one request."""

    sample: Sample
    old: Named
    new: Named


def labels_of(name: str, old: int, new: int, run: int) -> Labels:
    return name, str(old), str(new), str(run)


class Evidence:
    """Counts for one pair of versions, in one run. `examine` and `compare` may run off the event loop."""

    def __init__(self, metrics: Metrics, labels: Labels, plan: Plan) -> None:
        self._metrics, self._labels = metrics, labels
        self._rtol = RTOL if plan.rtol is None else plan.rtol
        self._atol = ATOL if plan.atol is None else plan.atol
        self._probabilities: dict[str, set[str]] = {}
        """By signature, the outputs that end in a sigmoid."""

    def examine(self, old: Servable, key: str) -> None:
        """Before the first answers of a signature are compared. It reads the graph, so it is for a thread."""
        if key not in self._probabilities and (signature := old.signatures.get(key)):
            self._probabilities[key] = set()  # should it fail, the later samples are compared all the same
            self._probabilities[key] = sigmoid_outputs(old.model, signature)

    def count(self, event: str, times: int = 1) -> None:
        self._metrics.rollout_events.add((*self._labels, event), times)

    def time(self, version: str, seconds: float, is_settled: bool) -> None:
        labels = (*self._labels, version, SETTLED if is_settled else CHOOSING)
        self._metrics.rollout_latency.observe(labels, seconds * 1e6)

    def count_error(self, sample: Sample, message: str) -> None:
        self.count("new_errors")
        example = examples.of_error(sample.key, sample.inputs, message)
        self._metrics.rollout_errors.keep(self._labels, time.time(), example)

    def compare(self, answers: Sequence[Answers]) -> Findings:
        """Answers of one shape are compared as one array, which costs little more than one of them does."""
        alike: dict[Hashable, list[Answers]] = defaultdict(list)
        for each in answers:
            pairs = ((name, old, each.new[name]) for name, old in each.old.items() if name in each.new)
            layout = tuple((name, old.shape, old.dtype, new.shape, new.dtype) for name, old, new in pairs)
            alike[each.sample.key, layout].append(each)
        findings = Findings(defaultdict(int), [])
        for group in alike.values():
            self._compare_alike(group, findings)
        return findings

    def _compare_alike(self, group: list[Answers], findings: Findings) -> None:
        marked: dict[str, Any] = {}
        probabilities = self._probabilities.get(group[0].sample.key, ())
        for name in group[0].old.keys() & group[0].new.keys():
            olds, news = [each.old[name] for each in group], [each.new[name] for each in group]
            marks = shares.marks_of(olds, news, self._rtol, self._atol, name in probabilities)
            for event, rows in (
                ("differ", marks.differ),
                ("top_label", marks.top_label),
                ("top_k", marks.top_k),
            ):
                if rows is not None:
                    marked[event] = marked.get(event, False) | rows.any(axis=1)
            if marks.differ.any():
                self._find_largest(name, group, marks, findings)
        findings.events["compared"] += len(group)
        for event, requests in marked.items():
            findings.events[event] += int(requests.sum())
            if event != "differ":
                findings.events[f"{event}_compared"] += len(group)

    def _find_largest(self, name: str, group: list[Answers], marks: shares.Marks, findings: Findings) -> None:
        """An output with no floats has no size of difference, which is written as -1."""
        gaps = np.where(marks.differ, -1 if marks.gaps is None else marks.gaps, -math.inf)
        request, row = map(int, np.unravel_index(np.argmax(gaps), gaps.shape))
        gap, labels = float(gaps[request, row]), (*self._labels, name)
        if self._metrics.rollout_differences.would_keep(labels, gap):
            sample, old, new = group[request]
            start = row * (old[name].size // gaps.shape[1])
            example = examples.of_difference(sample.key, sample.inputs, old[name], new[name], start)
            findings.largest.append((labels, gap, example))

    def add(self, findings: Findings) -> None:
        for event, times in findings.events.items():
            self.count(event, times)
        for labels, gap, example in findings.largest:
            self._metrics.rollout_differences.keep(labels, gap, example)


class Findings(NamedTuple):
    """What some comparisons found, before it is counted."""

    events: dict[str, int]
    largest: list[tuple[Labels, float, str]]


def report(metrics: Metrics, labels: Labels, with_examples: bool = False) -> dict[str, Any]:
    """As `/status` has it. The examples are callers' data, and so is the text of an error."""

    def events(event: str) -> int:
        return int(metrics.rollout_events.series.get((*labels, event), [0])[0])

    def share(event: str, among: str) -> dict[str, float | None]:
        found = shares.Share(events(event), events(among))
        return {"count": found.count, "of": found.total, "share": found.fraction}

    is_settled = all((*labels, version, SETTLED) in metrics.rollout_latency.series for version in labels[1:3])
    old, new = ((*labels, version, SETTLED if is_settled else CHOOSING) for version in labels[1:3])
    found: dict[str, Any] = {
        "answered": {"old": events("old_answers"), "new": events("new_answers")},
        "compared": events("compared"),
        "dropped": events("dropped"),
        "errors": share("new_errors", "new_calls"),
        "differ": share("differ", "compared"),
        "top_label": share("top_label", "top_label_compared"),
        "top_k": share("top_k", "top_k_compared"),
        "largest": _largest(metrics, labels, with_examples),
        "latency": {
            "old": _latency(metrics, old),
            "new": _latency(metrics, new),
            "engines_chosen": is_settled,
        },
    }
    if with_examples and (error := metrics.rollout_errors.series.get(labels)):
        found["errors"]["example"] = json.loads(error[1])
    return found


def _largest(metrics: Metrics, labels: Labels, with_examples: bool) -> list[dict[str, Any]]:
    series = metrics.rollout_differences.series.items()
    kept = [(gap, example, key[-1]) for key, (gap, example) in series if key[:-1] == labels]
    listed = []
    for gap, example, output in sorted(kept, reverse=True)[:_MOST_OUTPUTS_SHOWN]:
        entry: dict[str, Any] = {"output": output, "difference": None}
        if gap >= 0:
            entry["difference"] = gap if gap < math.inf else "Infinity"
        if with_examples:
            entry["example"] = json.loads(example)
        listed.append(entry)
    return listed


def _latency(metrics: Metrics, labels: Labels) -> dict[str, float | None]:
    histogram = metrics.rollout_latency
    found: dict[str, float | None] = {"count": sum(histogram.series.get(labels, [0])[:-1])}
    for name, share in (("p50_ms", 0.5), ("p99_ms", 0.99)):
        found[name] = float(f"{histogram.quantile(labels, share) / 1000:.3g}") if found["count"] else None
    return found

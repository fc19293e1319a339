"""Time the engines that were verified against the reference, at several batch sizes."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Sequence
from time import perf_counter

from sigserve.engines.runner import Runner
from sigserve.engines.selection.guard import Guarded
from sigserve.engines.selection.plan import Candidate
from sigserve.engines.selection.verification import Verifier
from sigserve.probing import probes

Admitted = list[tuple[Candidate, Guarded]]
_TIMED_ROWS = (1, 16, 256, 4096)
_LONGEST_TIMED_CALL = 0.5
MOST_TIMED_BYTES = 2**27
_ROUNDS, _MOST_ROUNDS = 3, 12
_ROUND_SECONDS, _TIMING_SECONDS = 0.01, 8.0


def time_all(
    own: Candidate,
    reference: Runner,
    fetches: Sequence[str],
    prober: probes.Prober,
    verifier: Verifier,
    admitted: Admitted,
) -> None:
    """Write the times into the candidates. `own` is that of the reference."""
    batch_sizes = _TIMED_ROWS if probes.takes_rows(prober.shapes) else _TIMED_ROWS[:1]
    for rows in batch_sizes:
        feeds = prober.ordinary(rows) if own.seconds else prober.example
        case = verifier.case(feeds)
        if case.expected is None:
            return
        calls: list[tuple[Candidate, Callable[[], object]]] = [
            (own, functools.partial(reference.run, feeds, tuple(fetches)))
        ]
        for candidate, guarded in list(admitted):
            if complaint := verifier.check(guarded, case):
                candidate.seconds, candidate.note = {}, f"With {rows} rows, it gave {complaint}."
                admitted.remove((candidate, guarded))
            elif verifier.run(guarded, case) is not None:
                calls.append((candidate, functools.partial(verifier.run, guarded, case)))
        rounds, started = list[list[float]](), perf_counter()
        # Single requests decide the most, and are the most easily disturbed.
        while len(rounds) < _ROUNDS or (
            rows == 1 and len(rounds) < _MOST_ROUNDS and perf_counter() - started < _TIMING_SECONDS
        ):
            rounds.append([seconds_of(call) for _, call in calls])
        for (candidate, _), samples in zip(calls, zip(*rounds, strict=True), strict=True):
            candidate.seconds[rows] = min(samples)  # whatever else the machine does only ever adds time
        size = sum(value.nbytes for value in (*case.values, *case.expected))
        # The next batch is 16 times as large.
        if own.seconds[rows] * 16 > _LONGEST_TIMED_CALL or size * 16 > MOST_TIMED_BYTES:
            return


def seconds_of(call: Callable[[], object]) -> float:
    """The threads of the engine before go on spinning for a while, so the first calls may be slow."""
    samples: list[float] = []
    while sum(samples) < _ROUND_SECONDS or len(samples) < (2 if sum(samples) > 0.2 else 4):
        started = perf_counter()
        call()
        samples.append(perf_counter() - started)
    return statistics.median_low(samples[len(samples) // 2 :])

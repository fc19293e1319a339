"""The sums behind the statistics route: the seconds of each stage, by model, version and batch size."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, fields
from time import time

from sigserve.serving.stages import Stages

_LARGEST_EXACT_SIZE = 1024  # callers choose sizes, and must not be able to add series without end


@dataclass(slots=True)
class Tally:
    """Times are in seconds."""

    answered: int = 0
    rows: int = 0
    # Each request of a batch waits for all of it, so these four add up to the requests' latencies.
    decode: float = 0.0
    queue: float = 0.0
    engine: float = 0.0
    encode: float = 0.0
    executions: int = 0
    # These count each batch once.
    batch_decode: float = 0.0
    batch_engine: float = 0.0
    batch_encode: float = 0.0
    failed: int = 0
    failed_seconds: float = 0.0
    last_time: float = 0.0
    """When the latest request ended, since the epoch."""


_values = operator.attrgetter(*(field.name for field in fields(Tally)))


def total(tallies: Iterable[Tally]) -> Tally:
    listed = [Tally(), *tallies]
    summed = Tally(*map(sum, zip(*map(_values, listed), strict=True)))
    summed.last_time = max(each.last_time for each in listed)
    return summed


class StageTimes:
    """Those of one worker, or the sum of all. Use it on the event loop only."""

    def __init__(self) -> None:
        self.versions: dict[tuple[str, str], dict[int, Tally]] = {}
        """By the model's name and the version, and then by batch size."""

    def _tally(self, name: str, version: str, size: int) -> Tally:
        if size > _LARGEST_EXACT_SIZE:
            size = 1 << (size - 1).bit_length()
        try:
            return self.versions[name, version][size]
        except KeyError:
            return self.versions.setdefault((name, version), {}).setdefault(size, Tally())

    def count_answer(self, name: str, version: str, stages: Stages, started: float, ended: float) -> None:
        """For one request. What is not the engine's or the queue's goes to decoding, or comes last."""
        engine, tally = 0.0, None
        for execution in stages.executions:
            engine += execution.seconds
            tally = self._tally(name, version, execution.rows)
            if not execution.is_counted:
                execution.is_counted = True
                tally.executions += 1
                tally.batch_engine += execution.seconds
        tally = tally or self._tally(name, version, 0)
        engine = min(engine, stages.scheduled)  # the parts of a split request may run side by side
        encode = ended - (stages.returned_at or ended)
        decode = ended - started - stages.scheduled - encode
        tally.answered += 1
        tally.rows += stages.rows
        tally.decode += decode
        tally.queue += stages.scheduled - engine
        tally.engine += engine
        tally.encode += encode
        tally.batch_decode += decode
        tally.batch_encode += encode
        tally.last_time = time()

    def count_batch(
        self,
        name: str,
        version: str,
        requests: int,
        rows: int,
        latencies: float,
        work: tuple[float, float, float],
    ) -> None:
        """For requests that were decoded, run and encoded together, which took the seconds in `work`.

        `latencies` is the sum of theirs.
        """
        decode, engine, encode = work
        tally = self._tally(name, version, rows)
        tally.answered += requests
        tally.rows += rows
        tally.decode += requests * decode
        tally.queue += latencies - requests * (decode + engine + encode)
        tally.engine += requests * engine
        tally.encode += requests * encode
        tally.executions += 1
        tally.batch_decode += decode
        tally.batch_engine += engine
        tally.batch_encode += encode
        tally.last_time = time()

    def count_failure(self, name: str, version: str, seconds: float) -> None:
        tally = self._tally(name, version, 0)
        tally.failed += 1
        tally.failed_seconds += seconds
        tally.last_time = time()

    def add(self, other: StageTimes) -> None:
        for key, by_size in other.versions.items():
            own = self.versions.setdefault(key, {})
            for size, tally in by_size.items():
                own[size] = total([own.get(size, Tally()), tally])

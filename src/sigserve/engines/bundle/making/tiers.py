"""Time the builds of a program at several batch sizes, and choose among them as the full server does."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from pathlib import Path

from sigserve.engines import names
from sigserve.engines.bundle import builds
from sigserve.engines.bundle.making import judging
from sigserve.engines.bundle.making.cases import CaseMaker
from sigserve.engines.selection.plan import Candidate, SignaturePlan
from sigserve.engines.selection.timing import MOST_TIMED_BYTES, seconds_of
from sigserve.engines.selection.verification import Refused
from sigserve.formats.bundle.manifest import Build, Tier
from sigserve.probing import probes
from sigserve.probing.variations import Shapes, with_rows
from sigserve.system import machine

_TIMED_ROWS = (1, 16, 256, 4096)
_LONGEST_TIMED_CALL = 0.5
_ROUNDS = 5
_WORTH_THREADS = 0.002  # seconds, for a machine that has only one processor to try


def choose_tiers(
    folder: Path,
    admitted: list[Build],
    maker: CaseMaker,
    example: probes.Feeds,
    shapes: Shapes,
    most_rows: float,
) -> tuple[list[Build], list[Tier], float]:
    """The builds that also agree on large batches, their tiers, and how many times as fast as TensorFlow."""
    own = Candidate(names.TENSORFLOW)
    by_file = {build.file: build for build in admitted}
    loaded = [
        (
            Candidate(build.engine, threads, content=build.file),
            builds.load(build, folder / build.file, threads),
        )
        for build in admitted
        for threads in sorted({1, machine.cpus()})
    ]
    for rows in _TIMED_ROWS if probes.takes_rows(shapes) and not maker.structure else _TIMED_ROWS[:1]:
        if rows > most_rows:
            break
        case = maker.case(
            "ordinary", maker.varied(with_rows(example, shapes, rows)) if own.seconds else example
        )
        if case.expected is None:
            break
        for candidate, engine in loaded:
            build = by_file.get(candidate.content)
            if build and (complaint := judging.complaint_of(build, engine, case, maker)):
                del by_file[build.file]
                if not by_file:
                    raise Refused(f"With {rows} rows, it {complaint}.")
        loaded = [pair for pair in loaded if pair[0].content in by_file]
        able = [
            pair
            for pair in loaded
            if isinstance(judging.answer_of(by_file[pair[0].content], pair[1], case), list)
        ]
        if not able:
            break
        values = list(case.feeds.values())
        own.seconds[rows] = seconds_of(functools.partial(maker.run, case.feeds))
        for _ in range(_ROUNDS if own.seconds[rows] < _LONGEST_TIMED_CALL / 16 else 2):
            for candidate, engine in able:  # whatever else the machine does only ever adds time
                seconds = seconds_of(functools.partial(engine, values, True, None))
                candidate.seconds[rows] = min(seconds, candidate.seconds.get(rows, math.inf))
        size = sum(value.nbytes for value in (*values, *case.expected))
        # The next batch is 16 times as large.
        if own.seconds[rows] * 16 > _LONGEST_TIMED_CALL or size * 16 > MOST_TIMED_BYTES:
            break
    # TensorFlow will not be there, however fast it is.
    absent = Candidate(names.TENSORFLOW, seconds=dict.fromkeys(own.seconds, math.inf))
    chosen = SignaturePlan("", candidates=[absent, *(each for each, _ in loaded)]).tiers(names.AUTO)
    kept = _kept(by_file, {candidate.content for _, candidate in chosen})
    tiers = [
        Tier(fewest_rows=fewest, build=kept.index(by_file[each.content]), is_threaded=_is_threaded(each))
        for fewest, each in chosen
    ]
    return kept, tiers, round(own.seconds[1] / chosen[0][1].seconds[1], 2)


def _kept(by_file: Mapping[str, Build], used: set[str]) -> list[Build]:
    """The ONNX file stays in any case: it takes inputs that LiteRT does not, and a GPU can run it."""
    return [build for file, build in by_file.items() if file in used or build.engine == "onnxruntime"]


def _is_threaded(candidate: Candidate) -> bool:
    return candidate.threads > 1 or (machine.cpus() == 1 and candidate.seconds[1] > _WORTH_THREADS)

"""Choose the requests that a bundle stores, and write them with TensorFlow's answers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from sigserve.codecs.arrays import Array
from sigserve.engines.bundle import samples
from sigserve.engines.bundle.builds import Loaded
from sigserve.engines.bundle.making import judging
from sigserve.engines.bundle.making.cases import Case
from sigserve.formats.bundle.manifest import Build, Program, Sample
from sigserve.probing import tolerance
from sigserve.probing.probes import Feeds

_MOST_SAMPLES = 8
_MOST_BYTES = 2**21  # each load replays them all, and the first is stored whatever its size
_HEADROOM = 8  # another processor may round worse than this one did


def record_samples(
    folder: Path,
    stem: str,
    program: Program,
    loaded: Sequence[tuple[Build, Loaded]],
    cases: Sequence[tuple[Feeds, Case]],
) -> None:
    """`cases` has each request as it is sent, with the case that the builds get. The best come first."""
    spent = 0
    for feeds, case in cases:
        is_empty = not any(value.size for value in feeds.values()) and all(
            0 in each.shape for each in case.feeds.values()
        )
        spent += (size := sum(value.nbytes for value in (*feeds.values(), *(case.expected or ()))))
        is_needed = not program.samples or is_empty
        if not is_needed and (spent > _MOST_BYTES or len(program.samples) >= _MOST_SAMPLES):
            spent -= size
            continue
        sample = Sample(file=f"samples/{stem}-{len(program.samples)}.pb", error=case.error, is_empty=is_empty)
        answers = {}
        if case.expected is not None:
            sample.scales = _scales(case, case.expected, [] if is_empty else loaded)
            answers = dict(zip(program.outputs, case.expected, strict=True))
        samples.write_sample(folder / sample.file, feeds, answers)
        program.samples.append(sample)


def _scales(case: Case, expected: list[Array], loaded: Sequence[tuple[Build, Loaded]]) -> list[float]:
    """What each output needs for the rounding that was seen here, which has been judged to be no more."""
    scales = [1.0] * len(expected)
    for build, engine in loaded:
        if isinstance(found := judging.answer_of(build, engine, case), list):
            for index, got in enumerate(judging.without_ties(build, expected, found)):
                error = tolerance.largest_error([expected[index]], [got])
                scales[index] = max(scales[index], float(f"{_HEADROOM * error / tolerance.ATOL:.2g}"))
    return scales

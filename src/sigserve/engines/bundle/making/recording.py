"""Choose the requests that a bundle stores, and write them with TensorFlow's answers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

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
        is_empty = not any(value.size for value in (*feeds.values(), *case.feeds.values()))
        size = sum(value.nbytes for value in (*feeds.values(), *(case.expected or ())))
        has_room = spent + size <= _MOST_BYTES and len(program.samples) < _MOST_SAMPLES
        if program.samples and not is_empty and not has_room:
            continue
        sample = Sample(file=f"samples/{stem}-{len(program.samples)}.pb", error=case.error, is_empty=is_empty)
        if _is_replayed(sample, case, [] if is_empty else loaded):
            answers = dict(zip(program.outputs, case.expected or (), strict=False))
            samples.write_sample(folder / sample.file, feeds, answers)
            program.samples.append(sample)
            spent += size


def _is_replayed(sample: Sample, case: Case, loaded: Sequence[tuple[Build, Loaded]]) -> bool:
    """Give the sample the scales for the rounding that was seen here, and say whether it then passes.

    It does not where a build fails and leaves the request to the next, or where a class turns on rounding.
    """
    expected = case.expected or []
    sample.scales = [1.0] * len(expected)
    for build, engine in loaded:
        found = judging.answer_of(build, engine, case)
        if isinstance(found, list) and expected:
            for index, got in enumerate(judging.without_ties(build, expected, found)):
                error = tolerance.largest_error([expected[index]], [got])
                needed = _HEADROOM * error / tolerance.ATOL
                sample.scales[index] = max(sample.scales[index], float(f"{needed:.2g}"))
        if found is not None and samples.difference(sample, expected, found, build.has_ties):
            return False
    return True

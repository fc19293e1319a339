"""Find the inputs on which a converted file responds as TensorFlow does, and narrow its build to those."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.bundle import builds
from sigserve.engines.bundle.builds import Loaded
from sigserve.engines.bundle.making.cases import CALL_SECONDS, MAGNITUDES, SHORT_LENGTHS, Case, CaseMaker
from sigserve.engines.selection.guard import is_within
from sigserve.engines.selection.verification import Refused
from sigserve.engines.ties.flags import apart_from_ties
from sigserve.errors import SigserveError
from sigserve.formats.bundle.manifest import Build
from sigserve.probing import tolerance
from sigserve.system.subprocess_calls import announce_stage
from sigserve.text import one_line, shorten

_LARGEST_INT32 = 2**31 - 1
_JITTERS = 6
_JITTER = 2.0**-21  # four units in the last place of a float32
_SPREADS = 8
# The absolute tolerance would pass anything at all for an output whose every value is tiny.
_SHARE_OF_LARGEST = 0.01


def answer_of(build: Build, loaded: Loaded, case: Case) -> list[Array] | Exception | None:
    """None if the build does not get such a request."""
    values = list(case.feeds.values())
    if builds.outside_shapes(build, [value.shape for value in values]) or builds.outside_values(
        build, values
    ):
        return None
    try:
        return loaded(values, True, CALL_SECONDS)
    except Exception as error:  # each engine has errors of its own
        return error


def without_ties(build: Build, expected: list[Array], found: list[Array]) -> list[Array]:
    """A row within rounding of a tie may fall on either side."""
    return apart_from_ties(expected, found) if build.has_ties else found


def admit(build: Build, loaded: Loaded, cases: Sequence[Case], maker: CaseMaker) -> float:
    """Narrow the build, and return its largest error on ordinary inputs. Raises Refused."""
    for case in cases:
        announce_stage(case.kind if case.kind == "empty" else build.engine)
        if complaint := complaint_of(build, loaded, case, maker):
            _narrow(build, case, complaint)
    announce_stage(build.engine)
    pairs = []
    for case in cases:
        if case.kind == "ordinary" and case.expected is not None:
            found = answer_of(build, loaded, case)
            if isinstance(found, list) and not (build.has_ties and found[-1].all()):
                outputs = without_ties(build, case.expected, found)
                # A tie between boxes may have been excused, and is no evidence either way.
                if not _excused(case, case.expected, outputs, maker):
                    pairs.append((case.expected, outputs))
    if not pairs or not isinstance(answer_of(build, loaded, cases[0]), list):
        raise Refused("It agreed with TensorFlow on too few ordinary inputs.")
    for index in range(len(pairs[0][0])):
        wanted, given = ([pair[side][index] for pair in pairs] for side in (0, 1))
        largest = tolerance.largest_error(wanted, list(map(np.zeros_like, wanted)))
        if (error := tolerance.largest_error(wanted, given)) > _SHARE_OF_LARGEST * largest:
            raise Refused(f"It was off by {error:.2g} on an output that reaches only {largest:.2g}.")
    return max(tolerance.largest_error(*pair) for pair in pairs)


def complaint_of(build: Build, loaded: Loaded, case: Case, maker: CaseMaker) -> str:
    """What is wrong with the build's response, to complete "It ...". An error is no wrong number."""
    found = answer_of(build, loaded, case)
    if isinstance(found, Exception):
        is_needed = case.expected is not None and case.kind == "ordinary"
        return f"failed on an ordinary input: {one_line(shorten(str(found)))}" if is_needed else ""
    if found is None:
        return ""
    if case.expected is None:
        return f"gave numbers where TensorFlow says: {one_line(shorten(case.error))}"
    outputs = without_ties(build, case.expected, found)
    excused = _excused(case, case.expected, outputs, maker)
    outputs = [case.expected[place] if place in excused else each for place, each in enumerate(outputs)]
    complaint = tolerance.disagreement_on(maker.run, case.feeds, case.expected, outputs)
    if complaint and _is_rounding(case, case.expected, outputs, maker):
        return ""
    return complaint and f"gave {complaint}"


def _excused(case: Case, expected: list[Array], found: list[Array], maker: CaseMaker) -> Collection[int]:
    """Of an answer that differs, the outputs that depend on a tie between boxes."""
    # A NaN or an infinity among the scores is no tie.
    if case.kind == "non-finite" or not tolerance.disagreement(expected, found):
        return ()
    return maker.undecided(list(case.feeds.values()))


def _is_rounding(case: Case, expected: list[Array], found: list[Array], maker: CaseMaker) -> bool:
    """Whether TensorFlow's own answer moves as far when only the last digits of the inputs do.

    Large inputs make a model that sensitive. No engine can be held to more, and each answer is as right.
    """
    if [(each.shape, each.dtype) for each in expected] != [(each.shape, each.dtype) for each in found]:
        return False
    random = np.random.default_rng(0)
    nearby = []
    for _ in range(_JITTERS):
        feeds = dict(case.feeds)
        for name, value in feeds.items():
            if value.dtype == np.float32:
                feeds[name] = np.asarray(
                    value * (1 + random.uniform(-1, 1, value.shape) * _JITTER), value.dtype
                )
        with contextlib.suppress(SigserveError):
            nearby.append(maker.run(feeds))
    for index, (want, got) in enumerate(zip(expected, found, strict=True)):
        others = [each[index] for each in nearby if each[index].shape == want.shape]
        agrees = np.any([got == each for each in (want, *others)], axis=0)
        if want.dtype == np.float32:
            with np.errstate(all="ignore"):
                spread = np.max([np.abs(each - want) for each in (want, *others)], axis=0)
                agrees |= np.isfinite(spread) & (np.abs(got - want) <= _SPREADS * spread)
            agrees |= tolerance.close(got, want, tolerance.RTOL, tolerance.ATOL)
        elif tolerance.disagreement([want], [got]) == "":
            continue
        if not np.all(agrees):
            return False
    return True


def _narrow(build: Build, case: Case, complaint: str) -> None:
    """Leave out the kind of input that the case stands for."""
    if case.kind == "non-finite":
        build.takes_non_finite = False
    elif case.kind == "empty":
        build.takes_empty = False
    elif case.kind == "unequal":
        build.takes_unequal_sizes = False
    elif case.kind == "short":
        build.shortest = next((size for size in SHORT_LENGTHS if size > case.level), int(case.level) + 1)
    elif case.kind == "ordinary" or case.level <= MAGNITUDES[0]:
        raise Refused(f"It {complaint.rstrip('.')}.")
    elif case.error and case.level <= _LARGEST_INT32:
        # Nothing shows where TensorFlow begins to refuse, so no lower bound would be safe.
        raise Refused(f"It {complaint.rstrip('.')}.")
    else:
        bound = max(each for each in MAGNITUDES if each < case.level)
        kinds = "f" if case.kind == "float" else "iu"
        if all(is_within(value, bound) for value in case.feeds.values() if value.dtype.kind in kinds):
            raise Refused(f"It {complaint.rstrip('.')}.")  # its type holds no value that large
        if case.kind == "float":
            build.largest_float = bound
        else:
            build.largest_integer = bound

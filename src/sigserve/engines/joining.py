"""Whether dynamic batching is safe: both the graph and a trial must show that rows are independent."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sigserve.analysis import purity
from sigserve.codecs.arrays import Array
from sigserve.engines.runner import Runner, takes
from sigserve.engines.ties.flags import NEAR_TIES, apart_from_ties, rows_near_ties
from sigserve.errors import InputError, SigserveError
from sigserve.model.model import Model, Traits
from sigserve.model.signature import Signature
from sigserve.probing import probes, tolerance
from sigserve.text import one_line, shorten

Fetches = tuple[str, ...]
_TRIAL_SIZES = (1, 3, 1, 2)  # the rows of each request in a trial
_VALUE_LIMITS = (2, 8, 256)  # small values may all give one answer, so larger ones are tried too
_TIMEOUT = 60.0


class Joining(NamedTuple):
    """Whether the rows of a signature may share a call."""

    reason: str = ""
    """Why they may not; empty if they may."""
    has_ties: bool = False
    """A joined call must fetch NEAR_TIES, since joining can change a float's last digits."""


class _TrialFailed(Exception):
    """The message is a sentence that says why a trial failed."""


def joining_of(model: Model, signature: Signature) -> Joining:
    """What the graph shows. It runs nothing."""
    known: dict[str, Joining] = model.derived.setdefault("joining", {})
    if signature.key not in known:
        examine = _as_converted if model.format.engine else _by_graph
        known[signature.key] = examine(model, signature)
    return known[signature.key]


def why_not_joined(model: Model, signature: Signature) -> str | None:
    """What the graph has shown, and the last trial if there was one. None if neither has been looked at."""
    by_graph: Joining | None = model.derived.get("joining", {}).get(signature.key)
    if by_graph is None:
        return None
    by_trial: str = model.derived.get("joining trial", {}).get(signature.key, "")
    return by_graph.reason or by_trial


def joinable_shapes(model: Model, signature: Signature, runner: Runner) -> dict[str, tuple[int, ...]] | None:
    """The shapes of input, by tensor, for which rows are independent; -1 stands for any size."""
    if joining_of(model, signature).reason:
        return None
    if traits := model.traits.get(signature.key):  # the trial was made when it was converted
        return dict(traits.input_shapes)
    reason = ""
    try:
        _Trial(model, signature, runner).run(probes.sampled(model, signature, seed=0))
    except _TrialFailed as error:
        reason = str(error)
    except SigserveError as error:
        reason = f"A trial on made-up inputs failed: {one_line(shorten(error.message))}"
    model.derived.setdefault("joining trial", {})[signature.key] = reason
    return None if reason else probes.input_shapes(model, signature)


def joined_fetches(model: Model, signature: Signature, fetches: Fetches) -> Fetches:
    """What a joined call fetches in place of `fetches`. Its results go through `clear_of_ties`."""
    return (*fetches, NEAR_TIES) if joining_of(model, signature).has_ties else fetches


def clear_of_ties(fetches: Fetches, results: list[Array] | None) -> list[Array] | None:
    """The outputs of a call that fetched `fetches`. None if its requests must each be run alone."""
    if results is None or fetches[-1:] != (NEAR_TIES,):
        return results
    return None if (results[-1] > 0).any() else results[:-1]


class EachRowAlone:
    """A runner for a signature that is joined. A row near a tie gets the answer of a call of its own."""

    def __init__(self, model: Model, signature: Signature, runner: Runner) -> None:
        self._runner = runner
        self._has_ties = joining_of(model, signature).has_ties

    def run(self, feeds: Mapping[str, Array], fetches: Fetches, timeout: float | None = None) -> list[Array]:
        lengths = {value.shape[:1] for value in feeds.values()} if self._has_ties else set()
        if len(lengths) != 1 or lengths <= {(), (1,)}:  # no ties, or not a batch of several rows
            return self._runner.run(feeds, fetches, timeout)
        *joined, flags = self._runner.run(feeds, (*fetches, NEAR_TIES), timeout)
        ((rows,),) = lengths
        if not (flags > 0).any() or any(output.shape[:1] != (rows,) for output in joined):
            return joined
        outputs = [output.copy() for output in joined]
        for row in np.flatnonzero(rows_near_ties(flags, rows)):
            alone = {name: value[row : row + 1] for name, value in feeds.items()}
            for output, result in zip(outputs, self._runner.run(alone, fetches, timeout), strict=True):
                output[row : row + 1] = result
        return outputs

    def close(self) -> None:
        self._runner.close()


def _as_converted(model: Model, signature: Signature) -> Joining:
    traits = model.traits.get(signature.key, Traits())
    if traits.why_not_joined is None:
        return Joining("It was converted elsewhere, and its ops are not examined.")
    return Joining(traits.why_not_joined, traits.has_ties)


def _by_graph(model: Model, signature: Signature) -> Joining:
    # These would delay the start of a server of bundles, which has no use for them.
    from sigserve.analysis.rows.tracing import row_flow
    from sigserve.engines.ties.inlining import NoMargin
    from sigserve.engines.ties.watching import watch

    if not signature.is_dense:
        return Joining("It takes or gives sparse or ragged values.")
    if problem := purity.impurity(model, signature):
        return Joining(f"It {problem}.")
    try:
        shapes = probes.input_shapes(model, signature)
        if not probes.takes_rows(shapes):
            return Joining("Not every input has a first axis of free size, for the rows.")
        flow = row_flow(model, signature, ranks := probes.ranks_of(shapes))
        if flow.mixing or flow.loops_on_values:
            return Joining(flow.mixing or "It loops for as long as its input says.")
        return Joining(has_ties=watch(model, signature, ranks, flow) is not None)
    except NoMargin as error:
        return Joining(str(error))
    except SigserveError as error:
        return Joining(f"No input can be made up for a trial: {one_line(shorten(error.message))}")


def _joined(requests: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([request[name] for request in requests]) for name in requests[0]}


class _Trial:
    """Runs made-up requests joined and alone."""

    def __init__(self, model: Model, signature: Signature, runner: Runner) -> None:
        self._model, self._signature, self._runner = model, signature, runner
        self._fetches = probes.fetches_of(signature)
        self._was_mostly_clear = False

    def run(self, example: probes.Feeds) -> None:
        """Raises _TrialFailed. Identical rows would hide a mix-up, so each output must be seen to vary."""
        from sigserve.engines.table_keys import prober_for

        prober = prober_for(self._model, self._signature, [example], self._runner)
        if all(value.dtype.kind in "fiubO" for value in example.values()):
            requests = [prober.ordinary(rows) for rows in _TRIAL_SIZES]
            trials = [self._same_joined(requests), *self._with_wider_values(prober, requests[0])]
            trials += self._with_unusual_rows(prober, requests[0])
        else:
            sample = functools.partial(probes.sampled, self._model, self._signature)
            trials = [self._same_joined([sample(seed, rows) for seed, rows in enumerate(_TRIAL_SIZES)])]
        if not self._was_mostly_clear:
            raise _TrialFailed(
                "In each trial most rows lay near a tie or a threshold, and would be run alone again."
            )
        outputs = list(zip(*trials, strict=True))
        scores = [seen for seen in outputs if seen[0].dtype.kind == "f"]  # a class may be the same for all
        if not all(any((each != each[:1]).any() for each in seen) for seen in scores or outputs):
            raise _TrialFailed("In a trial an output was the same for all rows, which would hide a mix-up.")

    def _with_wider_values(self, prober: probes.Prober, first: dict[str, Array]) -> Iterator[list[Array]]:
        for limit in _VALUE_LIMITS:
            for is_signed in (True, False):
                with contextlib.suppress(InputError):  # the values may be ids, and out of range
                    others = [prober.spread(rows, limit, is_signed) for rows in _TRIAL_SIZES[1:]]
                    yield self._same_joined([first, *others])
                    break

    def _with_unusual_rows(self, prober: probes.Prober, first: dict[str, Array]) -> list[list[Array]]:
        """Such as an empty text, or a record that lacks a feature. Company must not save one that fails."""
        taken = []
        for request in prober.unusual(1):
            if takes(self._runner, request, self._fetches):
                taken.append(request)
            elif takes(self._runner, _joined([first, request]), self._fetches):
                raise _TrialFailed("In a trial, a request that fails alone was answered when it was joined.")
        return [self._same_joined([first, *taken])] if taken else []

    def _same_joined(self, requests: list[dict[str, Array]]) -> list[Array]:
        """The outputs for all the rows, which must be the same joined as alone."""
        run = functools.partial(self._runner.run, fetches=self._fetches, timeout=_TIMEOUT)
        alone = list(map(run, requests))
        for request, results in zip(requests, alone, strict=True):
            rows = len(next(iter(request.values())))
            wanted = [(rows, *first.shape[1:]) for first in alone[0]]
            if [result.shape for result in results] != wanted:
                raise _TrialFailed("In a trial an output did not have one row for each row of the input.")
        joined = _joined(requests)
        expected = [np.concatenate(parts) for parts in zip(*alone, strict=True)]
        fetches = joined_fetches(self._model, self._signature, self._fetches)
        found = self._runner.run(joined, fetches, _TIMEOUT)
        if fetches == self._fetches:
            self._was_mostly_clear = True
        else:
            self._was_mostly_clear |= bool(np.mean(found[-1] > 0) < 0.5)
            found = apart_from_ties(expected, found)
        if complaint := tolerance.disagreement_on(run, joined, expected, found):
            raise _TrialFailed(f"In a trial, joined rows gave {complaint}.")
        return expected

"""Convert a model, verify each engine and time them all. This runs in the helper process."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from sigserve.analysis import purity
from sigserve.analysis.rows.tracing import RowFlow, row_flow
from sigserve.engines import names, onnxruntime, registry
from sigserve.engines.engine import Frozen
from sigserve.engines.gpu.finding import Gpu
from sigserve.engines.runner import takes
from sigserve.engines.selection import backends
from sigserve.engines.selection.freezing import freeze
from sigserve.engines.selection.gpu_trials import try_gpus
from sigserve.engines.selection.plan import Candidate, Contents, Plan, SignaturePlan, content_key
from sigserve.engines.selection.portable import Portable
from sigserve.engines.selection.timing import time_all
from sigserve.engines.selection.verification import Refused, Verifier, reason_for
from sigserve.engines.splitting import operations
from sigserve.engines.splitting.cutting import Cut, cut_out_core
from sigserve.engines.splitting.verification import SplitVerifier
from sigserve.engines.table_keys import prober_for
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.engines.ties.flags import NEAR_TIES
from sigserve.engines.ties.inlining import NoMargin
from sigserve.engines.ties.watching import Watch, plain_copy, watch
from sigserve.errors import SigserveError
from sigserve.model.features import string_contents
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.probing import probes
from sigserve.protos.serving import ConfigProto
from sigserve.system.subprocess_calls import announce_stage
from sigserve.text import one_line, shorten

Found = TypeVar("Found")
_FIRST_CALL_TIMEOUT = 120.0
_SPLIT_LABEL = "split"
_LOOPS = "It loops for as long as its input says, and only TensorFlow can be stopped."
_NO_CORE = "It has no numeric core that can be cut out for another engine."


class _NotWhole(Refused):
    """No engine may have all of this graph."""


class _NoCore(Refused):
    """The graph cannot be split."""


class _Prepared(NamedTuple):
    """What the engines are to run, and the means to verify them."""

    prober: probes.Prober
    verifier: Verifier
    frozen: Frozen
    has_ties: bool
    cut: Cut | None = None


def try_engines(
    portable: Portable,
    examples: Mapping[str, Sequence[probes.Feeds]],
    threads: int,
    excluded: Mapping[str, str],
    gpus: Sequence[Gpu] = (),
    config: ConfigProto | None = None,
) -> tuple[Plan, Contents]:
    """`examples` has each signature to try, with any real inputs. `excluded` says why to skip an engine."""
    model, contents = portable.unpack(), Contents()
    try:
        reference = SessionRunner(model, config)
    except SigserveError as error:
        return Plan(note=error.message), contents
    plan = Plan([SignaturePlan(key) for key in examples])
    for each in plan.signatures:
        try:
            _Trial(model, reference, each, contents).run(examples[each.key], threads, excluded, gpus)
        except Exception as error:  # TensorFlow's graph tools raise errors of every kind
            each.candidates, each.note = [], reason_for(error, "It could not be frozen")
    reference.close()
    used = {
        name
        for each in plan.signatures
        for candidate in each.candidates[1:]
        if candidate.seconds
        for name in (candidate.content, each.split)
    }
    return plan, {name: content for name, content in contents.items() if name in used}


class _Trial:
    """Tries every engine on one signature, and writes the results into its plan."""

    def __init__(
        self, model: Model, reference: SessionRunner, plan: SignaturePlan, contents: Contents
    ) -> None:
        self._model, self._reference, self._plan, self._contents = model, reference, plan, contents
        self._signature: Signature = model.signatures[plan.key]
        self._fetches = probes.fetches_of(self._signature)

    def run(
        self, given: Sequence[probes.Feeds], threads: int, excluded: Mapping[str, str], gpus: Sequence[Gpu]
    ) -> None:
        """The graph is split if no engine can have the whole of it."""
        announce_stage(names.TENSORFLOW)
        if problem := purity.impurity(self._model, self._signature):
            raise Refused(f"It {problem}.")
        attempt = functools.partial(self._try, threads=threads, excluded=excluded, gpus=gpus)
        if operations.first_not_plain(self._signature):
            attempt(self._in_parts(given))
            return
        try:
            attempt(self._whole(given))
        except _NotWhole as refusal:
            try:
                attempt(self._in_parts(given))
            except _NoCore:
                raise refusal from None
            return
        if not any(each.seconds for each in self._plan.candidates[1:]):
            with contextlib.suppress(Exception):  # then the notes on the whole graph stand
                attempt(self._in_parts(given))

    def _whole(self, given: Sequence[probes.Feeds]) -> _Prepared:
        example, ties = self._accepted(given, self._examined)
        prober = probes.Prober(self._signature, example)
        verifier = Verifier(self._reference, self._fetches, prober, given, has_ties=ties is not None)
        frozen = freeze(self._model, self._signature, prober.shapes, self._reference, ties)
        return _Prepared(prober, verifier, frozen, ties is not None)

    def _in_parts(self, given: Sequence[probes.Feeds]) -> _Prepared:
        model, reference = self._model, self._reference
        if not operations.has_core(model, self._signature):
            raise _NoCore(_NO_CORE)
        example, (cut, has_ties) = self._accepted(given, self._cut)
        prober = prober_for(model, self._signature, [example, *given], reference)
        if not given and takes(reference, varied := prober.ordinary(1), self._fetches):
            prober.example = varied  # which is timed, and so should be like a real request
        verifier = SplitVerifier(reference, self._fetches, prober, given, has_ties, cut)
        core, signature = cut.core_model(model, list(map(tuple, verifier.shapes)))
        shapes = probes.input_shapes(core, signature)
        flow = row_flow(core, signature, probes.ranks_of(shapes))
        _require_fit(flow)
        if has_ties:
            verifier.find_ties_at_cut(signature)
        return _Prepared(prober, verifier, freeze(core, signature, shapes, reference), has_ties, cut)

    def _try(
        self, prepared: _Prepared, threads: int, excluded: Mapping[str, str], gpus: Sequence[Gpu]
    ) -> None:
        prober, verifier, frozen, has_ties, cut = prepared
        plan, admitted = self._plan, []
        plan.has_ties, plan.candidates = has_ties, []
        if cut:
            stored = cut.split.dump()
            plan.split, plan.split_note = content_key(stored), cut.note
            self._contents[plan.split] = stored
        plan.shapes, plan.verified = verifier.shapes, verifier.verified_shapes()
        plan.candidates.append(Candidate(names.TENSORFLOW))
        for engine in registry.ENGINES:
            if engine in excluded:
                plan.candidates.append(Candidate(engine, note=excluded[engine]))
                continue
            announce_stage(engine)
            try:
                content = registry.engine_named(engine).convert(frozen)
                name = content_key(content)
                for count in sorted({1, threads}):
                    guarded, error = verifier.admit(backends.load(engine, content, count))
                    plan.candidates.append(Candidate(engine, count, {}, error, guarded.bound, content=name))
                    admitted.append((plan.candidates[-1], guarded))
                    self._contents[name] = content
            except Exception as error:  # so do the converters
                plan.candidates.append(Candidate(engine, note=reason_for(error, "It cannot run this model")))
        convert = functools.partial(onnxruntime.convert_for_gpu, frozen)
        admitted += try_gpus(gpus, convert, prober, verifier, plan, self._contents, excluded)
        announce_stage(names.TENSORFLOW)
        time_all(plan.candidates[0], self._reference, self._fetches, prober, verifier, admitted)

    def _accepted(
        self, given: Sequence[probes.Feeds], examine: Callable[[probes.Feeds], Found]
    ) -> tuple[probes.Feeds, Found]:
        """An input that TensorFlow takes, and what `examine` finds before that is run."""
        complaint = ""
        # A real request if there is one, then random values, then the plainest.
        attempts: list[probes.Feeds | int | None] = [*given[:1], 0, None]
        for attempt in attempts:
            try:
                if isinstance(attempt, Mapping):
                    feeds = attempt
                else:
                    feeds = probes.sampled(self._model, self._signature, seed=attempt)
                found = examine(feeds)
                self._reference.run(feeds, self._fetches, _FIRST_CALL_TIMEOUT)
                return feeds, found
            except NoMargin as error:
                raise Refused(str(error)) from error
            except SigserveError as error:
                complaint = one_line(shorten(error.message))
        raise Refused(
            f"It took no made-up input, so nothing could be verified: {complaint} "
            "`sigserve fix --warmup --request FILE` stores real ones."
        )

    def _examined(self, feeds: probes.Feeds) -> Watch | None:
        """The nodes that watch the signature's ties, if it has any."""
        ranks = {name: value.ndim for name, value in feeds.items()}
        flow = row_flow(self._model, self._signature, ranks)
        _require_fit(flow)
        return watch(self._model, self._signature, ranks, flow)

    def _cut(self, feeds: probes.Feeds) -> tuple[Cut, bool]:
        """The signature in parts, and whether it has ties."""
        model, signature = self._model, self._signature
        ranks = {name: value.ndim for name, value in feeds.items()}
        flow = row_flow(model, signature, ranks)
        ties = watch(model, signature, ranks, flow, _SPLIT_LABEL)
        fetches = (*self._fetches, NEAR_TIES) if ties else self._fetches
        copy = ties or plain_copy(model, signature, _SPLIT_LABEL)
        if (found := cut_out_core(model, copy, fetches, probes.free_axes(signature, feeds))) is None:
            raise _NoCore(_NO_CORE)
        # The length of a text bounds a loop, but a number may keep one going for hours.
        if flow.loops_on_values and (found.loops_on_tensorflow or not _takes_only_text(model, signature)):
            raise Refused(_LOOPS)
        return found, ties is not None


def _takes_only_text(model: Model, signature: Signature) -> bool:
    has_features = any(content.features for content in string_contents(model, signature).values())
    return not has_features and all(spec.dtype.kind == "string" for spec in signature.inputs.values())


def _require_fit(flow: RowFlow) -> None:
    if flow.loops_on_values:
        raise _NotWhole(_LOOPS)
    if flow.checks_values:
        raise _NotWhole("It makes errors of some values, which other engines would let through.")

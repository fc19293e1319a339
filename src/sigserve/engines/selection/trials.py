"""Convert a model, verify each engine and time them all. This runs in the helper process."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from sigserve.analysis import purity
from sigserve.analysis.rows.tracing import row_flow
from sigserve.engines import names, onnxruntime, registry
from sigserve.engines.gpu.finding import Gpu
from sigserve.engines.selection import backends
from sigserve.engines.selection.freezing import freeze
from sigserve.engines.selection.gpu_trials import try_gpus
from sigserve.engines.selection.plan import Candidate, Contents, Plan, SignaturePlan, content_key
from sigserve.engines.selection.portable import Portable
from sigserve.engines.selection.timing import time_all
from sigserve.engines.selection.verification import Refused, Verifier, reason_for
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.engines.ties.inlining import NoMargin
from sigserve.engines.ties.watching import Watch, watch
from sigserve.errors import SigserveError
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.probing import probes
from sigserve.protos.serving import ConfigProto
from sigserve.system.subprocess_calls import announce_stage
from sigserve.text import one_line, shorten

_FIRST_CALL_TIMEOUT = 120.0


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
        candidate.content for each in plan.signatures for candidate in each.candidates if candidate.seconds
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
        announce_stage(names.TENSORFLOW)
        example, ties = self._accepted(given)
        prober = probes.Prober(self._signature, example)
        verifier = Verifier(self._reference, self._fetches, prober, given, has_ties=ties is not None)
        frozen = freeze(self._model, self._signature, prober.shapes, self._reference, ties)
        plan, admitted = self._plan, []
        plan.has_ties = ties is not None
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

    def _accepted(self, given: Sequence[probes.Feeds]) -> tuple[probes.Feeds, Watch | None]:
        """An input that TensorFlow takes, and the nodes that watch the signature's ties if it has any."""
        if problem := purity.impurity(self._model, self._signature):
            raise Refused(f"It {problem}.")
        complaint = ""
        # A real request if there is one, then random values, then the plainest.
        attempts: list[probes.Feeds | int | None] = [*given[:1], 0, None]
        for attempt in attempts:
            try:
                if isinstance(attempt, Mapping):
                    feeds = attempt
                else:
                    feeds = probes.sampled(self._model, self._signature, seed=attempt)
                ties = self._examined({name: value.ndim for name, value in feeds.items()})
                self._reference.run(feeds, self._fetches, _FIRST_CALL_TIMEOUT)
                return feeds, ties
            except SigserveError as error:
                complaint = one_line(shorten(error.message))
        raise Refused(
            f"It took no made-up input, so nothing could be verified: {complaint} "
            "`sigserve fix --warmup --request FILE` stores real ones."
        )

    def _examined(self, ranks: Mapping[str, int]) -> Watch | None:
        flow = row_flow(self._model, self._signature, ranks)
        if flow.loops_on_values:
            raise Refused("It loops for as long as its input says, and only TensorFlow can be stopped.")
        if flow.checks_values:
            raise Refused("It makes errors of some values, which other engines would let through.")
        try:
            return watch(self._model, self._signature, ranks, flow)
        except NoMargin as error:
            raise Refused(str(error)) from error

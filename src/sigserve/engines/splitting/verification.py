"""Verify a split signature as a whole: from its own inputs, through the engine, to its own outputs."""

from __future__ import annotations

from collections.abc import Sequence

from sigserve.codecs.arrays import Array
from sigserve.engines.engine import Backend
from sigserve.engines.selection.guard import Guarded
from sigserve.engines.selection.tie_probes import inputs_at_ties
from sigserve.engines.selection.verification import UNNOTICED_TIE, Case, Refused, Verifier
from sigserve.engines.splitting.cutting import Cut
from sigserve.engines.splitting.stages import AroundCore, LoadedStage, Session
from sigserve.errors import InputError
from sigserve.model.signature import Signature
from sigserve.probing.probes import Feeds, Prober


class SplitVerifier(Verifier):
    """The engine's inputs are the tensors at the cut, so its shapes and its bound are those of the cut."""

    def __init__(
        self,
        session: Session,
        fetches: tuple[str, ...],
        prober: Prober,
        given: Sequence[Feeds],
        has_ties: bool,
        cut: Cut,
    ) -> None:
        self._session, self._cut = session, cut
        self._around = AroundCore(cut.split, session)
        self._tied_at_cut: list[dict[str, Array]] = []
        super().__init__(session, fetches, prober, given, has_ties)
        self._require_variety()
        self.shapes = self._shapes_at_cut()

    def engine_values(self, feeds: Feeds) -> list[Array]:
        known = self._around.before(feeds)
        return [] if known is None else self._around.for_core(known)

    def run(self, guarded: Guarded, case: Case) -> list[Array] | None:
        known = self._around.before(case.feeds)
        return None if known is None else self._from_cut(guarded, known)

    def _from_cut(self, guarded: Guarded, known: dict[str, Array]) -> list[Array] | None:
        results = guarded(self._around.for_core(known))
        return None if results is None else self._around.after(known, results)

    def _require_variety(self) -> None:
        """Inputs that all reach the engine as the same numbers would let any engine pass."""
        rows = {
            tuple(value[:1].tobytes() if value.ndim else value.tobytes() for value in case.values)
            for case in self.ordinary
            if case.values
        }
        if len(rows) < 2:
            raise Refused(
                "All made-up inputs were the same to the model, so nothing could be verified. "
                "`sigserve fix --warmup --request FILE` stores real ones."
            )

    def _shapes_at_cut(self) -> list[list[int]]:
        """A size is free if it was seen to vary. The guard sends any other to TensorFlow."""
        taken = [case.values for case in self.cases if case.expected is not None and case.values]
        shapes = []
        for seen in zip(*taken, strict=True):
            of_one_rank = [value.shape for value in seen if value.ndim == seen[0].ndim]
            shapes.append(
                [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*of_one_rank, strict=True)]
            )
        return shapes

    def find_ties_at_cut(self, core: Signature) -> None:
        """No line runs between two texts, so the ties are looked for in what the core is given."""
        example = self._around.before(self._prober.example)
        if example is None:
            return
        on_tensorflow = LoadedStage(self._cut.core, self._session)
        names = {fed: name for name, fed in self._cut.core.inputs.items()}

        def known_with(values: Feeds) -> dict[str, Array]:
            return example | {names[fed]: value for fed, value in values.items()}

        def outputs_for(values: Feeds) -> list[Array]:
            known = known_with(values)
            if on_tensorflow.add_results(known):
                results = [known[name] for name in self._cut.split.core_outputs]
                if outputs := self._around.after(known, results):
                    return outputs
            raise InputError("TensorFlow refuses these values.")

        prober = Prober(core, {fed: example[name] for fed, name in names.items()})
        for values in inputs_at_ties(lambda values: outputs_for(values)[:-1], prober):
            if outputs_for(values)[-1].all():
                self._tied_at_cut.append(known_with(values))

    def admit(self, backend: Backend) -> tuple[Guarded, float]:
        guarded, error = super().admit(backend)
        for known in self._tied_at_cut:
            if (outputs := self._from_cut(guarded, dict(known))) and not outputs[-1].all():
                raise Refused(UNNOTICED_TIE)
        return guarded, error

"""Run a bundle."""

from __future__ import annotations

from collections.abc import Mapping

from sigserve.codecs.arrays import Array
from sigserve.engines.bundle import on_device
from sigserve.engines.bundle.program import LoadedProgram
from sigserve.engines.engine import Backend
from sigserve.engines.ties.flags import NEAR_TIES
from sigserve.errors import Code, InputError, ModelError
from sigserve.formats.bundle.model import Bundle, read_bundle
from sigserve.model.model import Model
from sigserve.text import quoted

Fetches = tuple[str, ...]
_MOST_ROUTES = 256


class BundleRunner:
    """It is made only if the files are whole, and the engines give TensorFlow's answers to the samples."""

    def __init__(self, model: Model, threads: int, callers: int) -> None:
        # A model that was sent to a helper process has only its place and its signatures.
        bundle = model if isinstance(model, Bundle) else read_bundle(model.location)
        bundle.verify_files()
        self._bundle = bundle
        self._programs = [LoadedProgram(bundle, each, threads, callers) for each in bundle.stored.programs]
        self._routes: dict[tuple[Fetches, Fetches], list[LoadedProgram]] = {}

    def run(self, feeds: Mapping[str, Array], fetches: Fetches, timeout: float | None = None) -> list[Array]:
        return self._run(feeds, fetches, True, timeout) or []

    def run_now(self, feeds: Mapping[str, Array], fetches: Fetches) -> list[Array] | None:
        """The results, unless they would take a wait."""
        return self._run(feeds, fetches, False, None)

    def _run(
        self, feeds: Mapping[str, Array], fetches: Fetches, may_wait: bool, timeout: float | None
    ) -> list[Array] | None:
        found: dict[str, Array] = {}
        for program in self._routes.get((tuple(feeds), fetches)) or self._route(feeds, fetches):
            own = (
                feeds if len(feeds) == len(program.dtypes) else {name: feeds[name] for name in program.dtypes}
            )
            if (results := program.run(own, may_wait, timeout)) is None:
                return None
            if fetches == program.outputs:
                return results[: len(fetches)]
            found.update(zip((*program.outputs, NEAR_TIES), results, strict=False))
        return [found[name] for name in fetches]

    def _route(self, feeds: Mapping[str, Array], fetches: Fetches) -> list[LoadedProgram]:
        """The programs that give these tensors. MultiInference asks for those of several signatures."""
        if not self._programs:
            raise ModelError("The model has been unloaded.", Code.UNAVAILABLE)
        able = [each for each in self._programs if each.dtypes.keys() <= feeds.keys()]
        able = [each for each in able if each.has_ties or NEAR_TIES not in fetches]
        route, wanted = [], set(fetches) - {NEAR_TIES}
        while wanted:
            # One that leaves a fed tensor unread would compute it, and not take the caller's value.
            best = max(
                able,
                key=lambda each: (len(wanted.intersection(each.outputs)), len(each.dtypes)),
                default=None,
            )
            if best is None or wanted.isdisjoint(best.outputs):
                raise InputError(
                    f"No signature of the bundle takes {quoted(feeds)} and gives {quoted(sorted(wanted))}."
                )
            route.append(best)
            wanted -= set(best.outputs)
        if len(self._routes) < _MOST_ROUTES:
            self._routes[tuple(feeds), fetches] = route
        return route

    def limited(self, key: str, backend: Backend) -> Backend:
        return on_device.limited(self._bundle, key, backend)

    def replay(self, key: str, guarded: Backend) -> None:
        on_device.replay(self._bundle, key, guarded)

    def close(self) -> None:
        self._programs, self._routes = [], {}

"""A second copy of a version, on which its sequences run. Callers with no sequence have the first."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sigserve.analysis import purity
from sigserve.codecs.arrays import Array
from sigserve.errors import Code, ModelError
from sigserve.model.model import Model
from sigserve.serving.sequences.store import Kept
from sigserve.serving.versions.memory_budget import OnDemand
from sigserve.system.file_stamps import Stamps

if TYPE_CHECKING:
    from sigserve.engines.splitting.stages import Session
    from sigserve.engines.states import StateSwapper


class SequenceEngine:
    """The copy is loaded for the first sequence. It keeps no state between calls, so it may be evicted."""

    def __init__(self, model: Model, version: int, stamps: Stamps, copy: OnDemand) -> None:
        self._model, self._version, self._stamps, self._copy = model, version, stamps, copy
        self.pool = ThreadPoolExecutor(1, "sigserve-sequence")
        """`run` must be called on its one thread."""
        self.waiting = 0
        self._swapper: StateSwapper | None = None
        self._digest = ""

    @functools.cached_property
    def has_state(self) -> bool:
        return purity.holds_state(self._model)

    def run(
        self, kept: Kept | None, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None
    ) -> tuple[list[Array], Kept]:
        with self._copy.held() as runner:
            swapper = self._swapper or self._prepare(runner.model)
            if kept and kept.digest != self._digest:
                raise ModelError(
                    f"The files of version {self._version} have been replaced since the sequence began. "
                    'Start it again, with "sequence_start".',
                    Code.FAILED_PRECONDITION,
                )
            session = cast("Session", runner.reference())
            results, state = swapper.run(session, kept.state if kept else None, feeds, fetches, timeout)
        return results, Kept(self._version, self._digest, state)

    def _prepare(self, model: Model) -> StateSwapper:
        from sigserve.engines.selection.portable import digest_of
        from sigserve.engines.states import StateSwapper

        swapper = StateSwapper(model, [key for key in model.signatures if key not in model.broken_signatures])
        # By content, since each worker has its own download of a model in a store.
        files = [Path(stamp.path) for stamp in sorted(self._stamps)]
        self._digest = digest_of(model.location, files, *map(str.encode, swapper.holders))
        self._swapper = swapper
        return swapper

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)
        self._copy.close()

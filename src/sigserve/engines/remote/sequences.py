"""Give each group of rows a state of its own on a sigserve server, as a sequence of its calls."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from sigserve.codecs.arrays import Array
from sigserve.engines.remote.served import ServedModel, ServedRunner
from sigserve.errors import SigserveError
from sigserve.model.signature import Signature


class _Request(NamedTuple):
    """A call of the model."""

    signature: Signature
    inputs: Mapping[str, Array]


class SequenceRunner(ServedRunner):
    """Its calls go to the sequence of `group`, one at a time. Closing it ends the sequences."""

    def __init__(self, model: ServedModel) -> None:
        super().__init__(model)
        self.group: Hashable = None
        self._ids: dict[Hashable, str] = {}
        self._last_answered: _Request | None = None

    def _call(self, signature: Signature, inputs: Mapping[str, Array]) -> dict[str, Array]:
        is_start = self.group not in self._ids  # a start that is refused opens no sequence
        own_id = uuid.uuid4().hex if is_start else self._ids[self.group]
        outputs = self._model.connection.call_in_sequence(
            signature, inputs, {"sequence_id": own_id, "sequence_start": is_start}
        )
        self._ids[self.group], self._last_answered = own_id, _Request(signature, inputs)
        return outputs

    def close(self) -> None:
        """Nothing tells which row is a group's last, and only a call ends a sequence, so each gets one more.

        If that fails, the rest are left to expire.
        """
        with contextlib.suppress(SigserveError):
            while self._last_answered and self._ids:
                ending: dict[str, str | bool] = {"sequence_id": self._ids.popitem()[1], "sequence_end": True}
                self._model.connection.infer(*self._last_answered, ending)
        super().close()

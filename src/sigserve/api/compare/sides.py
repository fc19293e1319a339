"""The two things that are compared: a model in this process, or one on a server."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from sigserve.analysis import purity
from sigserve.codecs.arrays import Array
from sigserve.doctor.diagnosis import announce
from sigserve.doctor.overrides import Overrides
from sigserve.engines import runner
from sigserve.engines.open import open_runner, open_with_signatures
from sigserve.errors import InputError
from sigserve.formats.finding.locate import PathLike, locate
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.proving import trial


class Side(Protocol):
    """A local model, or one on a server."""

    @property
    def model(self) -> Model: ...

    def has_state(self) -> bool:
        """Whether it is known that calls change the model's state."""

    def call(self, signature: Signature, inputs: Mapping[str, Array]) -> dict[str, Array]: ...

    def close(self) -> None: ...


class Local:
    """A model that runs in this process."""

    def __init__(self, path: PathLike, overrides: Overrides) -> None:
        diagnosis = open_with_signatures(locate(path), overrides)
        announce(diagnosis.findings)
        self.model = diagnosis.model
        self._runner = open_runner(self.model)

    def has_state(self) -> bool:
        return purity.holds_state(self.model)

    def call(self, signature: Signature, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if signature.key in self.model.broken_signatures:
            raise InputError(self.model.broken_signatures[signature.key])
        return runner.call(self._runner, signature, inputs, trial.TIMEOUT)

    def close(self) -> None:
        self._runner.close()

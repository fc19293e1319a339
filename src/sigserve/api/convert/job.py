"""What a target of `convert` is given, and what it reports."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sigserve.doctor.diagnosis import Diagnosis
from sigserve.doctor.findings import Finding
from sigserve.doctor.overrides import Overrides
from sigserve.model.model import Model

if TYPE_CHECKING:
    from sigserve.api.fix.recipe import FixedRecipe, RecipePlan
    from sigserve.proving.conversion.bad_input import Departure
    from sigserve.proving.conversion.quantization import Quantization
    from sigserve.proving.proof import Proof


@dataclass(frozen=True, kw_only=True)
class Job:
    """A model that has been repaired and has a graph, and what the user asked for."""

    diagnosis: Diagnosis
    overrides: Overrides
    to: str
    output: Path
    output_is_folder: bool = False
    """Whether it is one, or was written with a slash at its end."""
    requests: tuple[Any, ...] = ()
    """As the user gave them. `api.fix.recipe.sort_requests` reads them."""
    recipe: RecipePlan | None = None
    opset: int | None = None
    quantize: str | None = None
    force: bool = False

    @property
    def model(self) -> Model:
        return self.diagnosis.model


@dataclass(frozen=True, kw_only=True)
class Converted:
    """What `convert` wrote, and what it showed of that."""

    source: str
    to: str
    output: Path
    """The file or the folder to open."""
    size: int
    """The bytes of all that was written."""
    findings: tuple[Finding, ...] = ()
    proofs: tuple[Proof, ...] = ()
    """Of what was written, against TensorFlow."""
    repair_proof: Proof | None = None
    """Of the repaired model against the original; None if it needed no repair."""
    recipe: FixedRecipe | None = None
    """None if the model has none."""
    departures: tuple[Departure, ...] | None = None
    """Where it treats bad input otherwise than TensorFlow; None if that was not tried."""
    quantization: Quantization | None = None
    notes: tuple[str, ...] = ()
    """Further sentences for the report."""

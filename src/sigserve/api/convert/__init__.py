"""`convert`: write a model in another format, and prove what was written.

This module opens and repairs the model, and hands a `job.Job` to the target's own module.
`onnx_file` and `tflite_file` each describe a `file_format` to `single_file`, which does the work with
`requests`, `recipe`, `output`, `report` and `advice`. `keras_file` rebuilds the layers for Keras 3.
"""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sigserve.api.convert.job import Converted, Job
from sigserve.api.fix import require_whole
from sigserve.api.fix.recipe import plan_recipe
from sigserve.api.fix.target import require_elsewhere
from sigserve.doctor.diagnosis import Diagnosis, diagnose
from sigserve.doctor.findings import blocks
from sigserve.doctor.overrides import Overrides
from sigserve.errors import InputError, ModelError
from sigserve.formats.finding.locate import PathLike, as_path, locate
from sigserve.formats.read import read_model
from sigserve.model.model import Location
from sigserve.text import quoted

__all__ = ["QUANTIZATIONS", "TARGETS", "Converted", "convert"]

QUANTIZATIONS = ("float16", "dynamic", "int8")


@dataclass(frozen=True)
class Target:
    """A format that `convert` writes."""

    writer: str
    """A function from `Job` to `Converted`. It is named and not imported, since it may import TensorFlow."""
    options: tuple[str, ...] = ()
    """Which of `opset` and `quantize` it takes."""
    is_served: bool = False
    """Whether it keeps every signature as a server offers it, where a file holds one of plain tensors."""


TARGETS = {
    "onnx": Target("sigserve.api.convert.onnx_file:convert", ("opset", "quantize")),
    "tflite": Target("sigserve.api.convert.tflite_file:convert", ("quantize",)),
    "keras": Target("sigserve.api.convert.keras_file:convert"),
    "bundle": Target("sigserve.api.convert.bundle:convert", is_served=True),
}


def convert(
    path: PathLike,
    output: PathLike,
    overrides: Overrides | None = None,
    *,
    to: str,
    requests: Iterable[Any] = (),
    opset: int | None = None,
    quantize: str | None = None,
    force: bool = False,
) -> Converted:
    """Repair a model, and write it to `output` in the format `to`.

    What was written is compared with TensorFlow, on made-up inputs and on `requests` (inputs, or files of
    requests). If it cannot be converted or disagrees, this raises and nothing is written.
    """
    if to not in TARGETS:
        raise InputError(f"--to is {quoted([to])}. Give one of {quoted(TARGETS)}.")
    for name, value in (("opset", opset), ("quantize", quantize)):
        if value is not None and name not in TARGETS[to].options:
            raise InputError(f"--{name} does not go with --to {to}. Leave it out.")
    if quantize is not None and quantize not in QUANTIZATIONS:
        raise InputError(f"--quantize is {quoted([quantize])}. Give one of {quoted(QUANTIZATIONS)}.")
    overrides = overrides or Overrides()
    location = locate(path)
    require_elsewhere(location, as_path(output))
    diagnosis = _repaired(location, overrides, TARGETS[to].is_served)
    job = Job(
        diagnosis=diagnosis,
        overrides=overrides,
        to=to,
        output=as_path(output),
        output_is_folder=os.path.isdir(as_path(output)) or os.fspath(output).endswith(("/", os.sep)),
        requests=tuple(requests),
        recipe=plan_recipe(diagnosis.model, overrides),
        opset=opset,
        quantize=quantize,
        force=force,
    )
    converted: Converted = pkgutil.resolve_name(TARGETS[to].writer)(job)
    return converted


def _repaired(location: Location, overrides: Overrides, is_served: bool) -> Diagnosis:
    model = read_model(location, overrides.tags)
    if model.format.engine:
        raise ModelError(
            f"{location} is converted already, to {model.format.title}. "
            "Serve it as it is, or convert the TensorFlow model that it came from."
        )
    diagnosis = diagnose(model, overrides, writing=not is_served)
    if diagnosis.model.needs_build and not any(map(blocks, diagnosis.findings)):
        from sigserve.engines.open import ensure_graph

        diagnosis.findings += ensure_graph(diagnosis.model)
    if is_served:
        diagnosis.require_usable()
    else:
        require_whole(diagnosis, may_drop=True)
    return diagnosis

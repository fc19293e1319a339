"""The `sigserve fix` commands that the page offers: for a model as it is, and for chosen tensors."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sigserve.doctor.findings import needs, verdict
from sigserve.doctor.fix_command import default_name, fix_command
from sigserve.doctor.overrides import Overrides
from sigserve.doctor.signatures.naming import keys_for
from sigserve.formats.saved_model import SAVED_MODEL
from sigserve.model.graph import Tensor
from sigserve.model.signature import DEFAULT_KEY, TensorSpec
from sigserve.page.model_details import ModelDetails


def as_diagnosed(details: ModelDetails) -> dict[str, Any] | None:
    """The command that writes the repairs down. None if it would change nothing, or could not succeed."""
    model, findings = details.diagnosis.model, details.diagnosis.findings
    if model.format.engine or verdict(findings) == "lost":
        return None
    is_changed = any(finding.repair != "none" for finding in findings)
    if verdict(findings) == "serves" and not is_changed and model.format == SAVED_MODEL:
        return None
    missing = list(needs(findings))
    if model.signatures and DEFAULT_KEY not in model.signatures:
        missing.append("--signature")
    return _command(details, details.overrides) | {"needs": missing}


def with_tensors(details: ModelDetails, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, Any]:
    """The command for a signature of these tensors, and the present outputs that it leaves out."""
    given = details.overrides
    default = details.diagnosis.model.signatures.get(DEFAULT_KEY)
    present_inputs = default.dense_inputs if default else {}
    present_outputs = default.dense_outputs if default else {}
    chosen = replace(
        given,
        inputs=_keyed(details, "input", inputs, present_inputs) or given.inputs,
        outputs=_keyed(details, "output", outputs, present_outputs) or given.outputs,
    )
    dropped = []
    for key, spec in present_outputs.items():
        tensor = Tensor.parse(spec.tensor)
        if outputs and key not in chosen.outputs and str(tensor) not in chosen.outputs.values():
            can_be_kept = tensor.node in details.levels.drawing.choosable
            dropped.append({"key": key, "tensor": str(tensor), "can_be_kept": can_be_kept})
    return _command(details, chosen) | {"dropped": dropped}


def _keyed(
    details: ModelDetails, side: str, names: Sequence[str], present: Mapping[str, TensorSpec]
) -> dict[str, str]:
    """A tensor that the default signature has keeps its key, so that clients need not change."""
    layers = [name for name in dict.fromkeys(names) if name in details.layers]
    chosen = [details.levels.choosable(name) for name in dict.fromkeys(names) if name not in layers]
    tensors = {key: Tensor.parse(spec.tensor) for key, spec in present.items()}
    kept = {key: tensor for key, tensor in tensors.items() if tensor in chosen}
    others = [tensor for tensor in chosen if tensor not in kept.values()]
    named = kept | keys_for(details.levels.graph, others, side, kept)
    keyed = {key: str(tensor) for key, tensor in named.items()}
    for name in layers:
        key = re.sub(r"\W", "_", name)
        while key in keyed:
            key += "_"
        keyed[key] = name
    return keyed


def _command(details: ModelDetails, overrides: Overrides) -> dict[str, Any]:
    name = default_name(details.path) if details.settings.unloaded else _folder_name(details.name)
    if not details.url:
        return {"command": fix_command(details.path, overrides, name)}
    # `fix` reads no store, and the server's own download is deleted when the version is unloaded.
    copy = f"downloaded/{name}/{_folder_name(details.path.name)}"
    return {"command": fix_command(copy, overrides, name), "download": {"url": details.url, "path": copy}}


def _folder_name(name: str) -> str:
    """A configuration may call a model anything. The checksum keeps `a/b` apart from `a_b`."""
    if re.fullmatch(r"\w[\w.-]*", name):
        return name
    plain = re.sub(r"[^\w.-]+", "_", name).strip("._-") or "model"
    return f"{plain}_{zlib.crc32(name.encode(errors='replace')):08x}"

"""The outputs of a model's layers, and the names by which flags choose them: `lstm:1`, `shared@0`."""

from __future__ import annotations

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sigserve.errors import Code, ModelError
from sigserve.model import dtypes, shapes
from sigserve.model.dtypes import DType
from sigserve.model.shapes import Shape
from sigserve.protos.core import MetaGraphDef
from sigserve.text import did_you_mean, one_line, quoted, shorten

INPUT_KIND = "InputLayer"
CUT_SCOPE = "cut/"
_COLLECTION = "sigserve_layers"
_FORMAT_VERSION = 1
_NAME = re.compile(r"(?P<layer>.*?)(@(?P<call>[0-9]{1,9}))?(:(?P<output>[0-9]{1,9}))?", re.DOTALL)
_MOST_CHOICES = 8


@dataclass(frozen=True, kw_only=True)
class LayerOutput:
    """One output of one call of a layer."""

    layer: str
    """Its name, after those of the nested models that it is in: `encoder/dense`."""
    kind: str = ""
    """Its class, where that is known."""
    call: int = 0
    output: int | None = 0
    """None if the graph does not show which of the layer's outputs this is."""
    is_one_of_several: bool = False
    """Whether the call has other outputs."""
    tensor: str = ""
    """Its name once the functions are written out. Empty before a Keras file is built."""
    is_borrowed: bool = False
    """The layer left no op, so the tensor is that of the layer before it."""
    dtype: DType = dtypes.INVALID
    shape: Shape = None
    reads: tuple[str, ...] = ()
    """The layers that the call takes its inputs from."""

    def describe(self) -> str:
        dtype = "" if self.dtype is dtypes.INVALID else self.dtype.name
        return f"{dtype} {'' if self.shape is None else shapes.describe(self.shape)}".strip()


def by_label(outputs: Sequence[LayerOutput]) -> dict[str, LayerOutput]:
    """Each output under the name that chooses it."""
    shared = {each.layer for each in outputs if each.call}
    labelled = {}
    for each in outputs:
        call = f"@{each.call}" if each.layer in shared else ""
        output = f":{each.output}" if each.is_one_of_several else ""
        labelled[each.tensor if each.output is None else each.layer + call + output] = each
    return labelled


def find(outputs: Sequence[LayerOutput], name: str, flag: str) -> LayerOutput | None:
    """None if no layer has the name. Raises ModelError unless it chooses exactly one output."""
    by_layer = defaultdict(list)
    for each in outputs:
        by_layer[each.layer].append(each)
    parts = _NAME.fullmatch(name)
    assert parts
    layer, call, output = (name, None, None) if name in by_layer else parts.group("layer", "call", "output")
    # A layer of a nested model goes by its own name too.
    layers = [layer] if layer in by_layer else [path for path in by_layer if path.endswith(f"/{layer}")]
    candidates = [each for path in layers for each in by_layer[path]]
    if not candidates:
        return None
    chosen = [
        each
        for each in candidates
        if (call is None or each.call == int(call)) and (output is None or each.output == int(output))
    ]
    only = chosen[0] if len(chosen) == 1 else None
    if only and only.output is not None and (output is not None or not only.is_one_of_several):
        return only
    offered = chosen or candidates
    choices = [_as_choice(label, each) for label, each in by_label(outputs).items() if each in offered]
    more = f", and {len(choices) - _MOST_CHOICES} more" if len(choices) > _MOST_CHOICES else ""
    raise ModelError(
        f"{flag} names {quoted([name])}, but {_why_open(chosen, candidates)}. "
        f"Choose one of {', '.join(choices[:_MOST_CHOICES])}{more}.",
        Code.INVALID_ARGUMENT,
    )


def _why_open(chosen: Sequence[LayerOutput], candidates: Sequence[LayerOutput]) -> str:
    if any(each.output is None for each in chosen or candidates):
        return "the graph does not show which of the layer's tensors that is"
    if not chosen:
        return "the graph has no such call or output of that layer"
    if len({each.layer for each in chosen}) > 1:
        return "several nested models have such a layer"
    if (calls := len({each.call for each in chosen})) > 1:
        return f"the model calls that layer {calls} times"
    return "that layer has several outputs"


def _as_choice(label: str, output: LayerOutput) -> str:
    facts = [output.describe(), f"from {one_line(shorten(', '.join(output.reads)))}" if output.reads else ""]
    return f"{quoted([label])} {' '.join(filter(None, facts))}".strip()


def no_such_layer(outputs: Sequence[LayerOutput], name: str, flag: str, remark: str = "") -> ModelError:
    paths = [each.layer for each in outputs]
    hint = did_you_mean(name, [*(path.rpartition("/")[2] for path in paths), *paths])
    return ModelError(
        f"{flag} names {quoted([name])}, and the model has no such layer.{hint} {remark}"
        "`sigserve show MODEL --nodes` lists the layers.",
        Code.INVALID_ARGUMENT,
    )


def still_needed(name: str, inputs: Sequence[str]) -> ModelError:
    flags = " ".join(f"--input-tensor {shlex.quote(one_line(each))}" for each in inputs)
    return ModelError(
        f"--input-tensor names {quoted([name])}, but the outputs also need {quoted(inputs)} by another way, "
        f"such as a mask or a skip connection. Feed both by adding {flags}, or start at another layer.",
        Code.INVALID_ARGUMENT,
    )


def unused_input(name: str) -> ModelError:
    return ModelError(
        f"--input-tensor names {quoted([name])}, which no output needs. Leave it out, or choose others.",
        Code.INVALID_ARGUMENT,
    )


def key_taken(keys: Collection[str]) -> ModelError:
    return ModelError(
        f"--input-tensor gives the key {quoted(sorted(keys))}, which another input has. Write KEY=LAYER.",
        Code.INVALID_ARGUMENT,
    )


def cut_node_names(inputs: Sequence[str], outputs: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The node for each key of a signature that is cut at layers. A Keras file has it before it is built."""

    def names(side: str, keys: Sequence[str]) -> dict[str, str]:
        plain = {key: re.sub(r"[^A-Za-z0-9_.-]", "_", key) for key in keys}
        return {key: f"{CUT_SCOPE}{side}_{number}/{plain[key]}" for number, key in enumerate(sorted(keys))}

    return names("input", inputs), names("output", outputs)


def record(meta_graph: MetaGraphDef, outputs: Sequence[LayerOutput]) -> None:
    """Keep the list in the graph, so that a written copy still knows its layers."""
    rows = [vars(each) | {"dtype": each.dtype.number} for each in outputs]
    text = json.dumps({"format_version": _FORMAT_VERSION, "outputs": rows}, separators=(",", ":"))
    meta_graph.collection_def[_COLLECTION].bytes_list.value[:] = [text.encode()]


def recorded(meta_graph: MetaGraphDef) -> list[LayerOutput]:
    """A damaged list counts as none, since the graph's name scopes show most layers too."""
    if _COLLECTION not in meta_graph.collection_def:
        return []
    try:
        stored = json.loads(meta_graph.collection_def[_COLLECTION].bytes_list.value[0])
        return list(map(_from_row, stored["outputs"])) if stored["format_version"] == _FORMAT_VERSION else []
    except (LookupError, ValueError, TypeError, OverflowError, RecursionError):
        return []


def _from_row(row: dict[str, Any]) -> LayerOutput:
    return LayerOutput(
        layer=str(row["layer"]),
        kind=str(row["kind"]),
        call=int(row["call"]),
        output=None if row["output"] is None else int(row["output"]),
        is_one_of_several=bool(row["is_one_of_several"]),
        tensor=str(row["tensor"]),
        is_borrowed=bool(row["is_borrowed"]),
        dtype=dtypes.from_number(int(row["dtype"])),
        shape=None if row["shape"] is None else tuple(map(int, row["shape"])),
        reads=tuple(map(str, row["reads"])),
    )

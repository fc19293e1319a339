"""Recognise and parse the `model.json` of TensorFlow.js."""

from __future__ import annotations

import json
import re
from enum import StrEnum
from pathlib import Path
from typing import Any

from sigserve import text
from sigserve.errors import UnreadableModel
from sigserve.formats.finding.sniff import Content, File

LARGEST_JSON = 256 * 2**20
_SURROGATE = r"\\u[dD][89a-fA-F]"
_OBJECT = re.compile(r"\s*\{")
_OWN_KEY = r'"(modelTopology|weightsManifest)"\s*:\s*[{\[]|"format"\s*:\s*"(graph|layers)-model"'
_GRAPH = r'"format"\s*:\s*"graph-model"|"modelTopology"\s*:\s*\{\s*"(node|library|versions)"'
_LAYERS = (
    r'"format"\s*:\s*"layers-model"'
    r'|"modelTopology"\s*:\s*\{\s*"(class_name|keras_version|model_config|training_config|backend)"'
)


class Kind(StrEnum):
    """Each value completes the sentence "The file is ..."."""

    GRAPH = "a TensorFlow.js graph model"
    LAYERS = "a TensorFlow.js layers model"


def kind_of(file: File) -> Kind | None:
    """Goes by the start of the file, and parses the whole only if that leaves the kind open."""
    if (
        file.content is not Content.UNKNOWN
        or not _OBJECT.match(file.text)
        or not re.search(_OWN_KEY, file.text)
    ):
        return None
    if re.search(_GRAPH, file.text):
        return Kind.GRAPH
    if re.search(_LAYERS, file.text):
        return Kind.LAYERS
    try:
        topology = read_document(file.path).get("modelTopology")
    except UnreadableModel:
        return Kind.GRAPH  # reading it then reports the damage
    if not isinstance(topology, dict):
        return None
    return Kind.GRAPH if "node" in topology else Kind.LAYERS


def read_document(path: Path) -> dict[str, Any]:
    """The whole of a `model.json`."""
    document = read_json(path)
    if not isinstance(document, dict):
        raise damaged(path, "is not a JSON object")
    return document


def read_json(path: Path) -> Any:
    if (size := path.stat().st_size) > LARGEST_JSON:
        raise damaged(
            path, f"has {size:,} bytes, and sigserve reads up to {LARGEST_JSON // 2**20} MiB of JSON"
        )
    try:
        source = text.decode(path.read_bytes())
        document = json.loads(source)
        if re.search(_SURROGATE, source):  # half of a pair is no character, and fails here rather than later
            json.dumps(document, ensure_ascii=False).encode()
        return document
    except ValueError as error:
        raise damaged(path, f"is not valid JSON: {error}") from error
    except RecursionError as error:
        raise damaged(path, "is nested too deeply") from error


def damaged(path: Path, found: str) -> UnreadableModel:
    """`found` completes the sentence "The file ..."."""
    return UnreadableModel("damaged-file", f"{path} {found}.", "Copy or download the whole model again.")

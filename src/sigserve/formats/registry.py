"""Every format that sigserve reads. To add one, write a `Reader` and list it here."""

from __future__ import annotations

import functools
import pkgutil
from pathlib import Path
from typing import NamedTuple

from sigserve.formats.finding.sniff import File
from sigserve.formats.reader import Reader

# The first reader that recognises a file gets it. They are named, not imported, since they import this.
READERS = (
    "sigserve.formats.bundle:BundleReader",
    "sigserve.formats.onnx:OnnxReader",
    "sigserve.formats.saved_model:SavedModelReader",
    "sigserve.formats.session_bundle:SessionBundleReader",
    "sigserve.formats.tflite:LiteReader",
    "sigserve.formats.tfjs.graph_reader:GraphModelReader",
    "sigserve.formats.tfjs.layers_reader:LayersModelReader",
    "sigserve.formats.hugging_face:HuggingFaceReader",
    "sigserve.formats.keras:KerasReader",
    "sigserve.formats.checkpoint.object_checkpoint:ObjectCheckpointReader",
    "sigserve.formats.graph_file:GraphReader",
)


class Identity(NamedTuple):
    """What a file is."""

    description: str
    """Completes the sentence "The file is ...". It is a `sniff.Content` if no reader recognises the file."""
    reader: Reader | None = None


@functools.cache
def readers() -> tuple[Reader, ...]:
    return tuple(pkgutil.resolve_name(name)() for name in READERS)


def identify(path: Path) -> Identity:
    file = File(path)
    for reader in readers():
        if description := reader.recognise(file):
            return Identity(description, reader)
    return Identity(file.content)


def describe(path: Path) -> str:
    """Complete the sentence "The file is ..."."""
    return identify(path).description


def title_of(name: str) -> str:
    """The title of the format that has this name."""
    titles = {each.name: each.title for reader in readers() for each in reader.formats}
    return titles[name]


def export_names() -> list[str]:
    return [name for reader in readers() for name in reader.export_names]


def part_names() -> list[str]:
    return [name for reader in readers() for name in reader.part_names]


def suffixes() -> tuple[str, ...]:
    return tuple(suffix for reader in readers() for suffix in reader.suffixes)

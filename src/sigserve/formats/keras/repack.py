"""Write a `.keras` archive that is safe to give Keras: a translated config, and today's weight paths."""

from __future__ import annotations

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

from sigserve.formats.keras import hdf5
from sigserve.formats.keras.source import CONFIG, METADATA, WEIGHTS, Source, opened_archive

_ASSETS = "assets/"


def write_weights(source: Source, target: Path) -> None:
    import h5py

    file = source.file
    if source.container == "archive":
        file = target.with_suffix(".stored")
        with opened_archive(source.file) as zipped, zipped.open(WEIGHTS) as member, file.open("wb") as copy:
            shutil.copyfileobj(member, copy, 2**20)
    with hdf5.opened(file, source.file) as stored, h5py.File(target, "w") as written:
        written.require_group("vars")
        for weight in source.index.weights:
            path = _modern(weight.path)
            stored.copy(
                weight.path, written.require_group(path.rpartition("/")[0] or "/"), path.rpartition("/")[2]
            )


def _modern(path: str) -> str:
    return path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")


def write_archive(source: Source, config: dict[str, Any], folder: Path) -> Path:
    write_weights(source, folder / WEIGHTS)
    with zipfile.ZipFile(folder / "model.keras", "w") as written:
        written.writestr(CONFIG, json.dumps(config))
        written.writestr(METADATA, json.dumps({"keras_version": source.era.version}))
        written.write(folder / WEIGHTS, WEIGHTS)
        for name, content in _assets(source).items():
            if ".." not in name.split("/"):
                written.writestr(name, content)
    return folder / "model.keras"


def _assets(source: Source) -> dict[str, bytes]:
    """The vocabularies of lookup layers."""
    if source.container != "archive":
        root = source.file.parent
        files = [path for path in (root / _ASSETS).rglob("*.txt") if path.is_file()]
        return {_modern(path.relative_to(root).as_posix()): path.read_bytes() for path in files}
    with opened_archive(source.file) as zipped:
        names = [name for name in zipped.namelist() if _modern(name).startswith(_ASSETS) and name[-1] != "/"]
        return {_modern(name): zipped.read(name) for name in names}

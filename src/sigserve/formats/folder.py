"""Recognise the models that lie directly in one folder."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path

from sigserve import text
from sigserve.formats import sniff
from sigserve.formats.checkpoint import V1_SHARD, V2_SHARD
from sigserve.formats.sniff import Content
from sigserve.model.model import Location

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt", "saved_model.cpb")
BUNDLE_NAME = "export.meta"
MODEL_PARTS = ("variables", "assets", "assets.extra", "debug")
# A damaged model shows no content to go by, so these names get it reported and not overlooked.
_MODEL_SUFFIXES = (".pb", ".meta", ".h5", ".hdf5", ".keras", ".tflite")
_NOT_MODELS = ("fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb", "saved_model_debug_info.pb")
_DAMAGED = (Content.LFS_POINTER, Content.WEB_PAGE, Content.EMPTY)
_DATA_SUFFIXES = (
    ".npz",
    ".csv.gz",
    ".tsv.gz",
    ".txt.gz",
    ".json.gz",
    ".jsonl.gz",
    ".tfrecord.gz",
    "ubyte.gz",
    ".xlsx",
    ".docx",
    ".whl",
    ".pt",
    ".pth",
    ".jar",
)


class Folder:
    def __init__(self, path: Path, given: Path) -> None:
        self.path = path
        self.given = given
        with os.scandir(path) as entries:
            listed = sorted((e for e in entries if not e.name.startswith("._")), key=lambda e: e.name)
        self.files = [entry.name for entry in listed if entry.is_file()]
        self.subfolders = [
            entry.name
            for entry in listed
            if entry.is_dir()
            and entry.name not in ("__MACOSX", "__pycache__")
            and not entry.name.startswith(".")
        ]

    @cached_property
    def contents(self) -> dict[str, Content]:
        found = {}
        for name in self.files:
            try:
                found[name] = Content.UNKNOWN if V2_SHARD.fullmatch(name) else sniff.sniff(self.path / name)
            except OSError:
                found[name] = Content.UNKNOWN
        return found

    def exported_model(self) -> Location | None:
        """The model that the stock server would take this folder for."""
        for name in (*SAVED_MODEL_NAMES, BUNDLE_NAME, "model.tflite"):
            if name in self.files:
                return self.location(name)
        return None

    def models(self) -> list[Location]:
        if exported := self.exported_model():
            return [exported]
        graphs = self._named(sniff.GRAPHS)
        found = self._named(sniff.SAVED_MODELS | {Content.TFLITE}) + self.keras_files
        found += [
            name
            for name, content in self.contents.items()
            if content in _DAMAGED and name.endswith(_MODEL_SUFFIXES) and name not in _NOT_MODELS
        ]
        metas = self._named(sniff.META_GRAPHS)
        if metas and self.prefixes:  # the graph.pbtxt of a training run repeats its .meta files
            graphs = [name for name in graphs if name != "graph.pbtxt"]
        locations = [self.location(name) for name in (*found, *graphs, *self._latest_of_each_run(metas))]
        if not locations and self.prefixes:
            return [self.checkpoint_location(self.latest_prefix())]
        if (
            not locations
            and "variables" in self.subfolders
            and any((self.path / "variables").glob("variables.*"))
        ):
            return [self.location(SAVED_MODEL_NAMES[0])]
        return locations

    @cached_property
    def keras_files(self) -> list[str]:
        """HDF5 and zip files also hold data sets and other models."""
        candidates = self._named(frozenset({Content.HDF5, Content.ZIP}))
        if not candidates:
            return []
        from sigserve.formats.keras.source import is_keras_file

        return [name for name in candidates if is_keras_file(self.path / name)]

    def archives(self) -> list[Path]:
        names = [name for name in self._named(sniff.ARCHIVES) if name not in self.keras_files]
        return [self.path / name for name in names if not name.endswith(_DATA_SUFFIXES)]

    def _named(self, kinds: frozenset[Content]) -> list[str]:
        return [name for name, content in self.contents.items() if content in kinds]

    @cached_property
    def prefixes(self) -> list[str]:
        """The checkpoints here, as file names without their endings."""
        return sorted({prefix for name in self.files if (prefix := self.prefix_of(name)) is not None})

    def prefix_of(self, name: str) -> str | None:
        if shard := V2_SHARD.fullmatch(name):
            return shard[1]
        if name.endswith(".index") and self.contents[name] in (Content.TABLE, *_DAMAGED):
            return name.removesuffix(".index")
        shard = V1_SHARD.fullmatch(name)
        prefix = shard[1] if shard else name
        return prefix if self.contents[name] is Content.TABLE or f"{prefix}.meta" in self.files else None

    @cached_property
    def recorded_prefix(self) -> str | None:
        """The checkpoint that the `checkpoint` file names, whatever machine its path is from."""
        if "checkpoint" not in self.files or self.contents["checkpoint"] is not Content.CHECKPOINT_STATE:
            return None
        state = text.decode((self.path / "checkpoint").read_bytes(), "replace")
        found = re.search(r'^\s*model_checkpoint_path:\s*"(.*)"', state, re.MULTILINE)
        name = re.sub(r"-\?{5}-of-[\d?]{5}$", "", re.split(r"/|\\\\", found[1])[-1]) if found else None
        return name if name in self.prefixes else None

    def latest_prefix(self, among: list[str] | None = None) -> str:
        among = among or self.prefixes
        return self.recorded_prefix if self.recorded_prefix in among else max(among, key=_step)

    def _latest_of_each_run(self, metas: list[str]) -> list[str]:
        runs: dict[str, list[str]] = {}
        for name in metas:
            runs.setdefault(_run(name.removesuffix(".meta")), []).append(name)
        if (recorded := self.recorded_prefix) is not None and _run(recorded) in runs:
            runs = {"": runs[_run(recorded)]}
        complete = {run: names for run, names in runs.items() if any(_run(p) == run for p in self.prefixes)}
        return [self._graph_of_run(names) for names in (complete or runs).values()]

    def _graph_of_run(self, metas: list[str]) -> str:
        run = _run(metas[0].removesuffix(".meta"))
        prefixes = [prefix for prefix in self.prefixes if _run(prefix) == run]
        own = f"{self.latest_prefix(prefixes)}.meta" if prefixes else None
        return own if own in metas else max(metas, key=lambda name: _step(name.removesuffix(".meta")))

    def location(self, name: str, exact: bool = False) -> Location:
        """The model whose graph is in file `name`. Unless `exact`, a run's latest weights go with it."""
        stem = name.removesuffix(".meta")
        if name == BUNDLE_NAME or not self.prefixes:
            return Location(self.given, self.path / name)
        same_run = [prefix for prefix in self.prefixes if _run(prefix) == _run(stem)]
        prefix = stem if exact and stem in self.prefixes else self.latest_prefix(same_run)
        return Location(self.given, self.path / name, f"{self.path}/{prefix}")

    def checkpoint_location(self, prefix: str) -> Location:
        """The checkpoint `prefix`, with the graph that fits it best."""
        metas = self._named(sniff.META_GRAPHS)
        graphs = self._named(sniff.GRAPHS)
        choices = (
            [name for name in self.files if name == f"{prefix}.meta"]
            or [name for name in metas if _run(name.removesuffix(".meta")) == _run(prefix)]
            or [name for name in graphs if name == "graph.pbtxt"]
            or metas
            or graphs
            or [name for name in self.files if self.prefix_of(name) == prefix]
        )
        return Location(self.given, self.path / choices[-1], f"{self.path}/{prefix}")


def _run(prefix: str) -> str:
    return re.sub(r"\d+", "", prefix).rstrip("-_.")


def _step(prefix: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,18}", prefix)][::-1]

"""Take the architecture of some weights from a whole model nearby: a Keras file, or a SavedModel.

Training often saves the model once, and its weights after every epoch.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sigserve.errors import ModelError
from sigserve.formats.checkpoint.object_tree import read_tree
from sigserve.formats.finding.file_names import kinship
from sigserve.formats.finding.locate import version_rank
from sigserve.formats.finding.sniff import Content, File
from sigserve.formats.keras import architecture, beside, checkpoints, is_archive
from sigserve.formats.keras.architecture_search import Found
from sigserve.formats.keras.era import dictionaries_in
from sigserve.formats.keras.source import Source, read_file
from sigserve.formats.keras.topology import Entry
from sigserve.formats.keras.weight_index import Index
from sigserve.formats.read import read_model
from sigserve.formats.saved_model import BINARY_NAME, weights_prefix
from sigserve.formats.scripts.nearby import scripts_near
from sigserve.formats.scripts.parsing import raw_text
from sigserve.model.decision import Decision, Support
from sigserve.model.model import Location, Model
from sigserve.model.signature import DEFAULT_KEY
from sigserve.protos.wire import walk_fields

_MOST_MODELS = 20
_MOST_FOLDERS = 200
_KERAS_METADATA = "keras_metadata.pb"
_PATH_FIELD, _METADATA_FIELD = 3, 5


@dataclass(frozen=True)
class Whole:
    """A model that may lend its architecture, with the index of its own weights."""

    path: Path
    index: Index
    config: Entry | None = None
    """None for a SavedModel, which is read only once its weights are known to fit."""


def whole_model(weights: Source) -> Found | None:
    """The one nearby whose weights have the same shapes."""
    wholes = filter(None, map(_whole, itertools.islice(_nearby(weights), _MOST_MODELS)))
    fitting = {each.path: _lent(each, weights) for each in wholes if _fits(each.index, weights.index)}
    found = {path: each for path, each in fitting.items() if each}
    if not found:
        return None
    name = weights.index.label or weights.file.name
    ranks = {path: (kinship(name, path.name), version_rank(path)) for path in found}
    best = max(found, key=ranks.__getitem__)
    tied = [path for path in found if ranks[path] == ranks[best]]
    # A Keras file and a SavedModel cannot be compared, and are mostly two saves of one model.
    is_open = len({_essence(found[path].config) for path in tied if found[path].config}) > 1
    evidence = "its own weights have the same shapes"
    if is_open:
        from sigserve.formats.keras.from_script.search import architecture_in_scripts

        scripted = architecture_in_scripts(weights)
        if scripted and scripted.names_weights:
            return scripted
        if len(named := _named_with(weights.file, tied)) == 1:
            best, is_open = named[0], False
            evidence += f", and a script names it together with {weights.file.name}"
    others = tied if is_open else [path for path in found if path != best]
    decision = Decision(
        rule="keras-weights-only",
        question=f"{weights.file} needs an architecture from another file.",
        support=Support.NONE if is_open else Support.LIKELY,
        chosen=str(best),
        evidence=evidence,
        alternatives=tuple(shlex.join(["--architecture", str(path)]) for path in others[:8]),
        remedy="Name the model that these weights belong to with --architecture.",
        needs="--architecture",
    )
    if is_open:
        return Found(decision=decision, ends_search=True)
    chosen = found[best]
    return Found(config=chosen.config, saved_model=chosen.saved_model, files=chosen.files, decision=decision)


def _named_with(weights: Path, models: list[Path]) -> list[Path]:
    """Those of the models that a script names which also names the weights."""

    def names(text: str, path: Path) -> bool:
        return bool(re.search(rf"[\"'/\\]{re.escape(path.name.removesuffix('.index'))}/?\\?[\"']", text))

    texts = [text for text in map(raw_text, scripts_near(weights)) if names(text, weights)]
    return [model for model in models if any(names(text, model) for text in texts)]


def as_named(path: Path, weights: Source) -> Found | None:
    """For `--architecture`. None if no whole model is at `path`."""
    folder = path.parent if path.name == BINARY_NAME else path
    is_whole = (folder / BINARY_NAME).is_file() or (path.is_file() and _is_keras_file(File(path)))
    whole = _whole(folder) if is_whole else None
    return _lent(whole, weights) if whole else None


def _nearby(weights: Source) -> Iterator[Path]:
    folders = beside.folders_of(weights)
    for folder in folders:
        yield from (path for path in beside.files_in(folder, _is_keras_file) if path != weights.file)
    top = folders[-1]
    with contextlib.suppress(OSError):
        places = itertools.chain([top], top.glob("*/"), top.glob("*/*/"))
        for place in sorted(itertools.islice(places, _MOST_FOLDERS)):
            if (place / BINARY_NAME).is_file():
                yield place


def _is_keras_file(file: File) -> bool:
    """Keras writes the config first. Opening each epoch's file of weights to look for one would be slow."""
    if file.content is Content.HDF5:
        return b"model_config" in file.head
    return file.content is Content.ZIP and is_archive(file.path)


def _whole(path: Path) -> Whole | None:
    """None if it cannot be read. That is reported when it is checked as a model itself."""
    try:
        if path.is_dir():
            tree = read_tree(weights_prefix(path))
            return Whole(path, checkpoints.index_of(tree, tree.root))
        source = read_file(path)
    except (ModelError, OSError):
        return None
    if source.config is None:
        return None
    return Whole(path, source.index, {**source.config, "keras_version": source.era.version})


def _fits(first: Index, second: Index) -> bool:
    def shapes(index: Index) -> list[tuple[int, ...]]:
        # Only some formats store counters, and the state of random generators.
        return sorted(each.shape for each in index.weights if each.shape and "float" in each.dtype)

    return shapes(first) == shapes(second) != []


def _lent(whole: Whole, weights: Source) -> Found | None:
    if whole.config:
        return Found(config=whole.config, files=(whole.path,))
    graph = whole.path / BINARY_NAME
    try:
        saved = read_model(Location(whole.path, graph))
        if not weights.index.objects:
            config = keras_config(saved)
            return Found(config=config, files=(graph,)) if config else None
    except (ModelError, OSError, ValueError):
        return None
    # The graph itself takes a checkpoint's variables, whatever classes it was traced from.
    signature = saved.signatures.get(DEFAULT_KEY)
    if signature is None or not signature.is_dense:
        return None
    return Found(saved_model=signature, files=(graph, *saved.files_to_load()))


def keras_metadata(saved: Model) -> Iterator[tuple[str, Entry]]:
    """What Keras 2 stored about each object, with its path. The model comes first, as `root`."""
    if (file := saved.location.folder / _KERAS_METADATA).is_file():
        data = file.read_bytes()
        for node in (data[field.start : field.end] for field in walk_fields(data)):
            fields = {each.number: node[each.start : each.end] for each in walk_fields(node)}
            if stored := fields.get(_METADATA_FIELD):
                path = fields.get(_PATH_FIELD, b"").decode(errors="replace")
                yield path, architecture.parse_architecture(stored, saved.location)
        return
    objects = saved.meta_graph.object_graph_def.nodes  # until TensorFlow 2.4
    if objects and objects[0].user_object.metadata:
        yield "root", architecture.parse_architecture(objects[0].user_object.metadata, saved.location)


def keras_config(saved: Model) -> Entry | None:
    """None for a subclassed model, and for one that Keras 2 did not save."""
    _, metadata = next(keras_metadata(saved), ("", {}))
    for config in (metadata.get("model_config"), metadata):
        if isinstance(config, dict) and "layers" in (config.get("config") or ()):
            own = {key: config.get(key) for key in ("class_name", "config")}
            return {**own, "keras_version": metadata.get("keras_version")}
    return None


def _essence(config: Entry | None) -> str:
    """Equal for two saves of one architecture."""
    layers = [each for each in dictionaries_in(config) if "class_name" in each and "config" in each]
    return json.dumps([each for each in layers if each is not config], sort_keys=True, default=str)

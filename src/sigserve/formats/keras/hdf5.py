"""The index of a Keras HDF5 file: its config, and the names and shapes of its weights."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from sigserve.errors import Code, UnreadableModel
from sigserve.formats.keras.weight_index import OWN_WEIGHTS, Index, StoredWeight
from sigserve.formats.proto_file import COPY_AGAIN
from sigserve.system import installation
from sigserve.text import count, one_line, quoted, shorten

MOST_ENTRIES = 200_000
# A small file can declare huge arrays. Up to this size they are allowed, and beyond it up to this ratio.
_FREE_ALLOWANCE, _GREATEST_RATIO = 2**28, 1000
_H5PY_ERRORS = (OSError, LookupError, RuntimeError, ValueError, TypeError, AttributeError, OverflowError)
# The attributes and the groups by which a file of Keras is known.
_SIGNS = ("layer_names", "layer_names0", "nb_layers", "model_config")
_GROUPS = ("model_weights", "vars", "layers", "_layer_checkpoint_dependencies")


@contextlib.contextmanager
def opened(source: Path | IO[bytes], place: object) -> Iterator[Any]:
    """The file, for reading. Whatever h5py raises about its content becomes a clear error."""
    if not installation.has("h5py"):  # a search for models goes on, and `read_model` says what to do
        raise UnreadableModel("needs-tensorflow", f"{place} is an HDF5 file.", "It needs the full sigserve.")
    import h5py

    try:
        # Taking a lock can fail on a read-only or network file system.
        with h5py.File(source, "r", locking=False if isinstance(source, Path) else None) as file:
            yield file
    except PermissionError:
        raise
    except _H5PY_ERRORS as error:
        reason = f"is damaged ({one_line(shorten(str(error)))})"
        if sizes := re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", str(error)):
            reason = f"is cut short: it has {int(sizes[1]):,} of its {count(int(sizes[2]), 'byte')}"
        raise UnreadableModel("damaged-file", f"{place} {reason}.", COPY_AGAIN) from error


def is_from_keras(path: Path) -> bool:
    """A damaged file counts, so that it is reported and not overlooked."""
    try:
        with opened(path, path) as file:
            return _has_signs(file)
    except (UnreadableModel, OSError):
        return True


def _has_signs(file: Any) -> bool:
    # On Windows, Keras joined the parts of a path with backslashes.
    groups = {str(name).partition("\\")[0] for name in file}
    return any(name in file.attrs for name in _SIGNS) or not groups.isdisjoint(_GROUPS)


def read_index(source: Path | IO[bytes], place: object) -> Index:
    with opened(source, place) as file:
        if not _has_signs(file):
            cause = f"{place} is an HDF5 file that Keras did not write: it holds {quoted(file)}."
            raise UnreadableModel("wrong-path", cause, "Give the model's file.", Code.INVALID_ARGUMENT)
        datasets = datasets_in(file, place)
        root = file.get("model_weights", file)
        index = Index(partial(read_values, source, place))
        index.by_path = not any(name in root.attrs for name in _SIGNS) and "model_weights" not in file
        index.layers = by_path(datasets) if index.by_path else _by_name(root, datasets)
        if index.by_path:
            index.layers |= {path: [] for path in _weightless_layers(file, index)}
        index.names = _layer_names(root, index)
        index.config = _text(file.attrs.get("model_config"))
        index.version = _text(file.attrs.get("keras_version", root.attrs.get("keras_version")))
        index.backend = _text(file.attrs.get("backend", root.attrs.get("backend")))
        return index


def read_values(source: Path | IO[bytes], place: object, weights: Sequence[StoredWeight]) -> list[Any]:
    with opened(source, place) as file:
        return [file[weight.path][()] for weight in weights]


def datasets_in(file: Any, place: object) -> dict[str, StoredWeight]:
    """Every array by its path. HDF5 can point at other files, which a model has no reason to do."""
    import h5py

    found, total = {}, 0
    pending, seen = [file], {file.id}
    while pending:
        group = pending.pop()
        for name in group:
            path = f"{group.name.rstrip('/')}/{name}"
            item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
            if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
                raise _refusal(place, f"has a link to data elsewhere, at {quoted([path])}")
            if isinstance(item, h5py.Dataset):
                found[path] = StoredWeight(path, name, tuple(item.shape or ()), item.dtype.name)
                total += math.prod(found[path].shape) * item.dtype.itemsize
            elif isinstance(item, h5py.Group) and item.id not in seen and not path.startswith("/optimizer"):
                seen.add(item.id)
                pending.append(item)
            if len(found) + len(seen) > MOST_ENTRIES:
                raise _refusal(place, f"has more than {MOST_ENTRIES:,} entries")
    if total > max(_FREE_ALLOWANCE, _GREATEST_RATIO * file.id.get_filesize()):
        raise _refusal(place, f"claims {total:,} bytes of weights, far more than it can hold")
    return found


def _refusal(place: object, reason: str) -> UnreadableModel:
    remedy = "Keras writes no such file. Get the original."
    return UnreadableModel("damaged-file", f"{place} {reason}.", remedy)


def by_path(datasets: dict[str, StoredWeight]) -> dict[str, list[StoredWeight]]:
    layers: dict[str, list[StoredWeight]] = {}
    for path in sorted(datasets):
        layers.setdefault(path.rpartition("/vars/")[0].lstrip("/") or "model", []).append(datasets[path])
    return layers


def _weightless_layers(file: Any, index: Index) -> list[str]:
    groups: list[str] = []
    file.visit(groups.append)
    layers = [group.removesuffix("/vars") for group in groups if re.search(r"layers/[^/]+/vars$", group)]
    return [layer for layer in layers if layer not in index.layers]


def _by_name(root: Any, datasets: dict[str, StoredWeight]) -> dict[str, list[StoredWeight]]:
    names = _names(root, "layer_names")
    if "nb_layers" in root.attrs:  # before Keras 1
        names = [f"layer_{number}" for number in range(min(int(root.attrs["nb_layers"]), len(root)))]
    if OWN_WEIGHTS in root:
        names.append(OWN_WEIGHTS)
    layers = {}
    for name in names:
        group = root[name]
        parameters = min(int(group.attrs.get("nb_params", 0)), len(group))  # before Keras 1
        weights = _names(group, "weight_names") or [f"param_{number}" for number in range(parameters)]
        layers[name] = [datasets[group[weight].name]._replace(name=weight) for weight in weights]
    return layers


def _layer_names(root: Any, index: Index) -> list[str]:
    weighted = {name: own for name, own in index.layers.items() if own and name != OWN_WEIGHTS}
    if not index.by_path:
        return [] if "nb_layers" in root.attrs else list(weighted)
    # Deeper groups are parts of a layer, such as a cell, which a config does not name.
    firsts = [own[0] for path, own in weighted.items() if re.fullmatch(r"layers/[^/]+", path)]
    names = [_text(root[weight.path].parent.attrs.get("name")) for weight in firsts]
    return [name for name in names if name]


def _names(group: Any, attribute: str) -> list[str]:
    """A long list is stored in numbered pieces."""
    pieces = itertools.takewhile(group.attrs.__contains__, (f"{attribute}{n}" for n in itertools.count()))
    keys = [attribute] if attribute in group.attrs else pieces
    return [_text(name) or "" for key in keys for name in group.attrs[key]]


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return None if value is None else str(value)

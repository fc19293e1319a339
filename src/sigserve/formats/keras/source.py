"""Gather a Keras model's config and weights from the one or two files that hold them."""

from __future__ import annotations

import contextlib
import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from sigserve import text
from sigserve.errors import Code, UnreadableModel
from sigserve.formats import archive, sniff
from sigserve.formats.keras import architecture, hdf5
from sigserve.formats.keras.era import TENSORFLOW, THEANO, Era, era_of
from sigserve.formats.proto_file import COPY_AGAIN
from sigserve.formats.sniff import Content
from sigserve.text import quoted

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_MOST_SIBLINGS = 2000


@dataclass(frozen=True)
class Source:
    container: Literal["hdf5", "archive", "weights"]
    file: Path
    """The one that holds the weights."""
    index: hdf5.Index
    config: dict[str, Any] | None
    era: Era
    architecture: Path | None = None
    """Where the config came from, if not from `file`."""
    rivals: tuple[Path, ...] = ()
    """Architecture files that differ and fit equally well. None of them was taken."""

    @property
    def has_keras_1_weights(self) -> bool:
        return not self.index.by_path and (self.index.version or "1").startswith(("0", "1"))


def is_keras_file(path: Path) -> bool:
    return sniff.is_keras_archive(path) if sniff.sniff(path) is Content.ZIP else hdf5.is_from_keras(path)


def read_source(path: Path) -> Source:
    content = sniff.sniff(path)
    if content is Content.ZIP:
        return _read_archive(path)
    if content is Content.KERAS_ARCHITECTURE:
        return _from_architecture(path)
    index = hdf5.read_index(path, path)
    if index.config is not None:
        return _source("hdf5", path, index, architecture.parse_architecture(index.config, path))
    return _from_weights(path, index)


def _source(
    container: Literal["hdf5", "archive", "weights"],
    file: Path,
    index: hdf5.Index,
    config: dict[str, Any] | None,
    beside: Path | None = None,
    rivals: tuple[Path, ...] = (),
) -> Source:
    stated = config or {}
    version = stated.get("keras_version") or index.version
    if beside and not version and beside.with_name(METADATA).is_file():  # an unpacked .keras file
        with beside.with_name(METADATA).open("rb") as metadata:
            version = _stated_version(metadata)
    if config is None and not version:
        version = "3" if index.by_path else "1"
    types = Counter(weight.dtype for weight in index.weights if weight.dtype.startswith("float"))
    backend = index.backend or stated.get("backend") or _backend_by_names(index)
    era = era_of(
        config,
        version and str(version),
        backend and str(backend),
        max(types, key=types.__getitem__, default="float32"),
    )
    return Source(container, file, index, config, era, beside, rivals)


def _backend_by_names(index: hdf5.Index) -> str | None:
    """Keras 1 did not record its backend, but only TensorFlow ends a variable's name in `:0`."""
    names = [weight.name for weight in index.weights if not weight.name.startswith("param_")]
    if not names or index.by_path:
        return None
    return TENSORFLOW if any(name.endswith(":0") for name in names) else THEANO


@contextlib.contextmanager
def opened_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as zipped:
            allowed = max(archive.FREE_ALLOWANCE, archive.GREATEST_RATIO * path.stat().st_size)
            if sum(member.file_size for member in zipped.infolist()) > allowed:
                raise zipfile.BadZipFile(f"it unpacks to more than {allowed:,} bytes")
            yield zipped
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        cause = f"{path} is a .keras archive that cannot be read ({text.one_line(text.shorten(str(error)))})."
        raise UnreadableModel("damaged-file", cause, COPY_AGAIN) from error


def _read_archive(path: Path) -> Source:
    with opened_archive(path) as zipped:
        if WEIGHTS not in zipped.namelist():
            cause = f"{path} lacks {WEIGHTS}: it holds {quoted(zipped.namelist())}."
            raise UnreadableModel("half-copied", cause, 'Save the model again, with weights_format="h5".')
        with zipped.open(CONFIG) as member:
            config = architecture.parse_architecture(member.read(architecture.MOST_BYTES + 1), path)
        with zipped.open(METADATA) as member:
            version = _stated_version(member)
        with _seekable(zipped, path) as member:
            index = hdf5.read_index(member, path)
    index.version = version
    return _source("archive", path, index, config)


@contextlib.contextmanager
def _seekable(zipped: zipfile.ZipFile, path: Path) -> Iterator[IO[bytes]]:
    """The weights. A member of a zip file is read again from its start at each step back, so copy it."""
    import shutil
    import tempfile

    with zipped.open(WEIGHTS) as member, tempfile.SpooledTemporaryFile(2**26) as copy:
        shutil.copyfileobj(member, copy, 2**20)
        yield copy


def _stated_version(metadata: IO[bytes]) -> str | None:
    try:
        return str(json.loads(text.decode(metadata.read(2**16)))["keras_version"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _siblings(path: Path, content: Content) -> list[Path]:
    found = []
    for other in sorted(path.parent.iterdir())[:_MOST_SIBLINGS]:
        with contextlib.suppress(OSError):
            if other.is_file() and not other.name.startswith("._") and sniff.sniff(other) is content:
                found.append(other)
    return found


def _read_architecture(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return architecture.parse_architecture(file.read(architecture.MOST_BYTES + 1), path)


def _fit(weights: Path, index: hdf5.Index, path: Path, config: dict[str, Any]) -> tuple[bool, bool]:
    """How well two files go together: by their names, then by the names of their layers."""
    stems = [file.name.split(".")[0].lower() for file in (weights, path)]
    for word in ("weights", "weight", "architecture", "arch", "config", "structure", "model"):
        stems = [stem.replace(word, "").strip("_- ") for stem in stems]
    listed = repr(config)
    return stems[0] == stems[1], all(repr(name) in listed for name, own in index.layers.items() if own)


def _from_weights(path: Path, index: hdf5.Index) -> Source:
    configs, errors = {}, []
    for other in _siblings(path, Content.KERAS_ARCHITECTURE):
        try:
            configs[other] = _read_architecture(other)
        except UnreadableModel as error:
            errors.append((other, error))
    for other, damage in errors:
        if not configs or _fit(path, index, other, {})[0]:
            raise damage
    fits = {other: _fit(path, index, other, config) for other, config in configs.items()}
    best = [other for other, fit in fits.items() if fit == max(fits.values())]
    if len({_essence(configs[other]) for other in best}) == 1:
        return _source("weights", path, index, configs[best[0]], best[0])
    return _source("weights", path, index, None, rivals=tuple(best))


def _essence(config: dict[str, Any]) -> str:
    """Equal for a model's JSON and its YAML."""
    return json.dumps(config, sort_keys=True, default=str)


def _from_architecture(path: Path) -> Source:
    config = _read_architecture(path)
    indices = {
        other: hdf5.read_index(other, other)
        for other in _siblings(path, Content.HDF5)
        if hdf5.is_from_keras(other)
    }
    fits = {other: _fit(other, index, path, config) for other, index in indices.items()}
    best = [other for other, fit in fits.items() if fit == max(fits.values())]
    if len(best) == 1:
        return _source("weights", best[0], indices[best[0]], config, path)
    if best:
        cause = (
            f"{path} is a Keras architecture, and several files could be its weights: "
            f"{quoted(b.name for b in best)}."
        )
        raise UnreadableModel("wrong-path", cause, "Give the path of the weights.", Code.INVALID_ARGUMENT)
    cause = f"{path} is a Keras architecture, with no weights beside it."
    raise UnreadableModel("half-copied", cause, "Put its .h5 file in the same folder.", Code.NOT_FOUND)

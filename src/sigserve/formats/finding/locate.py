"""From whatever a user points at to the model, or the models, that are meant."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from sigserve.errors import Code, UnreadableModel
from sigserve.formats import registry
from sigserve.formats.finding.folder import MODEL_PARTS, Folder
from sigserve.formats.finding.sniff import ARCHIVES
from sigserve.model.decision import Decision, Support
from sigserve.model.model import Location, version_number
from sigserve.system.object_stores import scheme_of
from sigserve.text import did_you_mean, quoted

SEARCH_DEPTH = 3
MOST_SEARCHED_FOLDERS = 2000
_DEEPEST_ARCHIVE = 2
_GIVE_A_MODEL = (
    "Give a SavedModel or SessionBundle folder, a base path, a graph file, a checkpoint or an archive."
)

PathLike = str | os.PathLike[str]


class SeveralModels(UnreadableModel):
    """The path holds more than one model, and nothing says which is meant."""

    def __init__(self, given: Path, candidates: list[str]) -> None:
        cause = f"{given} holds {len(candidates)} models: {quoted(candidates, 12)}."
        super().__init__("wrong-path", cause, "Give the path of one of them.", Code.INVALID_ARGUMENT)


def as_path(path: PathLike) -> Path:
    scheme = scheme_of(os.fspath(path))
    if scheme == "file":
        return Path(os.fspath(path).removeprefix("file://"))
    if scheme in ("grpc", "grpcs") or (scheme in ("http", "https") and "/v1/models/" in os.fspath(path)):
        cause = "That is a server's address, which only show, run, score, compare and bench take."
        remedy = "Give the model's files, or write http://HOST:PORT/v1/models/NAME for one of those."
        raise UnreadableModel("remote-fs", cause, remedy, Code.UNIMPLEMENTED)
    if scheme:
        cause = f"{path} is on a remote store, and only the servers read models from S3 and GCS."
        remedy = "Copy the model here, or mount the store."
        if scheme in ("http", "https"):
            remedy += " For a model on a server, write http://HOST:PORT/v1/models/NAME."
        raise UnreadableModel("remote-fs", cause, remedy, Code.UNIMPLEMENTED)
    return Path(os.path.expanduser(path))


def locate(path: PathLike) -> Location:
    """The one model at `path`: of a base path, its highest version."""
    given = as_path(path)
    try:
        return _locate(given, given, 0)
    except OSError as error:
        raise unreadable_path(error, given) from error


def unreadable_path(error: OSError, path: Path) -> UnreadableModel:
    cause = f"{error.filename or path} cannot be read: {error.strerror or error}."
    return UnreadableModel("wrong-path", cause, "Check the path and its permissions.", Code.NOT_FOUND)


def _locate(path: Path, given: Path, nesting: int) -> Location:
    if not path.is_dir():
        return _locate_file(path, given, nesting)
    if path.name in MODEL_PARTS and (owner := Folder(path.parent, given).exported_model()):
        return owner
    models, archives = _search(Folder(path, given))
    found = _highest_versions(models)
    if len(found) > 1:
        raise SeveralModels(given, [str(location.file.relative_to(path)) for location in found])
    if found:
        return _among_versions(found[0], models)
    if len(archives) > 1:
        raise SeveralModels(given, [str(archive.relative_to(path)) for archive in archives])
    if archives:
        return _locate_file(archives[0], given, nesting)
    raise no_model_in(path, given)


def _search(top: Folder) -> tuple[list[Location], list[Path]]:
    """The models and the archives in a tree, a level at a time. Nothing is sought below a model."""
    models: list[Location] = []
    archives: list[Path] = []
    level = [top]
    for _ in range(SEARCH_DEPTH + 1):
        below = []
        for folder in level:
            if own := _own_models(folder):
                models += own
            else:
                archives += folder.archives()
                below += [folder.path / name for name in folder.subfolders]
        level = [Folder(sub, top.given) for sub in below[:MOST_SEARCHED_FOLDERS] if os.access(sub, os.R_OK)]
    return models, archives


def _own_models(folder: Folder) -> list[Location]:
    """A base path's versions come before any stray file that lies beside them."""
    if not folder.exported_model():
        versions = [name for name in folder.subfolders if version_number(name) is not None]
        for name in sorted(versions, key=lambda name: (int(name), name), reverse=True):
            if exported := Folder(folder.path / name, folder.given).exported_model():
                return [exported]
    models = folder.models()
    if len(models) > 1:
        for reader in registry.readers():
            if chosen := reader.choose(folder, models):
                return [chosen]
    return models


def _among_versions(highest: Location, models: list[Location]) -> Location:
    """Numbered folders are versions, as the stock server has it. That `v2` or `0.3` is one is a guess."""
    others = dict.fromkeys(each.folder.name for each in models if each.folder != highest.folder)
    if all(version_number(name) is not None for name in (highest.folder.name, *others)) or not others:
        return highest
    decision = Decision(
        rule="no-version-dir",
        question=f"{highest.folder.parent} holds several models, in folders that may be versions.",
        support=Support.LIKELY,
        chosen=quoted([highest.folder.name]),
        evidence="it has the highest number in its name",
        alternatives=tuple(others),
        remedy="Give a folder's own path to choose it.",
    )
    return highest.with_decision(decision)


def _highest_versions(locations: list[Location]) -> list[Location]:
    """Of the models in sibling folders named `1`, `v2` or `0.3`, only those of the highest."""
    ranks = {location: version_rank(location.folder) for location in locations}
    highest: dict[Path, list[int]] = {}
    for location, rank in ranks.items():
        base = location.folder.parent
        highest[base] = max(rank, highest.get(base, []))
    return [each for each, rank in ranks.items() if not rank or rank == highest[each.folder.parent]]


def version_rank(folder: Path) -> list[int]:
    """The numbers in a name such as `1`, `v2` or `0.3`; empty if it is no version."""
    found = re.fullmatch(
        r"(?:v|version)?[-_ ]?(\d{1,18}(?:\.\d{1,18})*)", folder.name, re.IGNORECASE | re.ASCII
    )
    return [int(part) for part in found[1].split(".")] if found else []


def no_model_in(path: Path, given: Path) -> UnreadableModel:
    names = sorted(os.listdir(path))
    found = f"holds no model, only {quoted(names)}" if names else "is empty"
    if (path / "saved_model.pb").is_dir():
        found = (
            "has a folder named saved_model.pb, as a container makes when it mounts a file that "
            "does not exist"
        )
    hint = "" if names else " If it is a mount, check its source."
    return UnreadableModel("wrong-path", f"{given} {found}.", _GIVE_A_MODEL + hint, Code.NOT_FOUND)


def _locate_file(path: Path, given: Path, nesting: int) -> Location:
    if not path.is_file():  # a checkpoint's prefix, for one, is no file
        if path.parent.is_dir() and (found := _locate_by_part(path, given, nesting)):
            return found
        raise _missing(path)
    if _is_archive(path):
        return _locate_in_archive(path, given, nesting)
    folder = Folder(path.parent, given)
    if reader := registry.identify(path).reader:
        return reader.location(folder, path.name, is_given=True)
    if path.name in registry.part_names() and (exported := folder.exported_model()):
        return exported
    return _locate_by_part(path, given, nesting) or _owner(path, given) or Location(given, path)


def _is_archive(file: Path) -> bool:
    """Whether it is to be unpacked, which a model that is itself an archive is not."""
    description, reader = registry.identify(file)
    return reader is None and description in ARCHIVES


def _locate_by_part(path: Path, given: Path, nesting: int) -> Location | None:
    folder = Folder(path.parent, given)
    for reader in registry.readers():
        found = reader.find_by_part(folder, path.name)
        if isinstance(found, Path):
            return _locate(found, given, nesting)
        if found:  # the part of an export stands for the export
            return _owner(path, given) or folder.exported_model() or found
    return None


def _owner(path: Path, given: Path) -> Location | None:
    """The export that a file under `variables/` or `assets/` belongs to."""
    parent = path.absolute().parent
    return Folder(parent.parent, given).exported_model() if parent.name in MODEL_PARTS else None


def _missing(path: Path) -> UnreadableModel:
    if path.exists():
        return UnreadableModel("wrong-path", f"{path} is not a regular file or folder.", _GIVE_A_MODEL)
    existing = next((parent for parent in path.parents if parent.is_dir()), Path())
    absent = path.parts[len(existing.parts)] if len(path.parts) > len(existing.parts) else path.name
    hint = did_you_mean(absent, os.listdir(existing)).strip()
    return UnreadableModel("wrong-path", f"{path} does not exist.", hint or "Check the path.", Code.NOT_FOUND)


def _locate_in_archive(archive: Path, given: Path, nesting: int) -> Location:
    root, scratch = _unpacked(archive, nesting)
    try:
        return _from_archive(_locate(root, given, nesting + 1), archive, root, scratch)
    except UnreadableModel as error:
        raise in_archive_terms(error, archive, root) from error


def _unpacked(archive: Path, nesting: int) -> tuple[Path, object]:
    import shutil
    import tempfile
    import weakref

    from sigserve.formats.finding.archive import unpack

    if nesting >= _DEEPEST_ARCHIVE:
        raise UnreadableModel(
            "archive-or-nested", f"{archive} lies too many archives deep.", "Unpack it yourself."
        )
    root = Path(tempfile.mkdtemp(prefix="sigserve-unpacked-"))
    scratch = _Scratch()
    weakref.finalize(scratch, shutil.rmtree, root, ignore_errors=True)
    unpack(archive, root)
    return root, scratch


class _Scratch:
    """The unpacked files are deleted when this is."""


def _from_archive(inner: Location, archive: Path, root: Path, scratch: object) -> Location:
    if inner.archive:
        member = f"{inner.archive.relative_to(root)}!{inner.member}"
    else:
        member = str(inner.file.relative_to(root))
    return dataclasses.replace(inner, archive=archive, member=member, scratch=(scratch, inner.scratch))


def in_archive_terms(error: UnreadableModel, archive: Path, root: Path) -> UnreadableModel:
    return UnreadableModel(
        error.rule, error.cause.replace(f"{root}/", f"{archive}!"), error.remedy, error.code
    )


def discover(path: PathLike) -> Iterator[Location | tuple[Path, UnreadableModel]]:
    """Every model in a tree, each version on its own, and the places that could not be searched."""
    root = as_path(path)
    if root.is_dir() and root.name not in MODEL_PARTS:
        yield from _discover(root, 0)
    else:
        yield from _discover_file(root, 0)


def beside_export(location: Location) -> list[Location]:
    """The models that an export hides from `discover`, such as `model.h5` beside `model.tflite`."""
    owner = next((each for each in registry.readers() if location.file.name in each.export_names), None)
    if owner is None or location.archive or version_number(location.folder.name) is not None:
        return []
    folder, own_names = Folder(location.folder, location.folder), (*owner.export_names, *owner.part_names)
    found = (each for reader in registry.readers() for each in reader.find(folder))
    return [each for each in found if each.file.name not in own_names]


def _discover(root: Path, nesting: int) -> Iterator[Location | tuple[Path, UnreadableModel]]:
    pending = [root]
    seen = set()  # links can make a loop
    while pending:
        path = pending.pop()
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        try:
            folder = Folder(path, path)
            models = folder.models()
            archives = [] if folder.exported_model() else folder.archives()
        except OSError as error:
            yield path, unreadable_path(error, path)
            continue
        yield from models
        for archive in archives:
            yield from _discover_file(archive, nesting)
        skipped = _part_folders(folder) if models else []
        pending.extend(path / name for name in reversed(folder.subfolders) if name not in skipped)


def _part_folders(folder: Folder) -> list[str]:
    """The subfolders that belong to a model in this folder."""
    owners = [reader for reader in registry.readers() if reader.part_folders and reader.find(folder)]
    return [*MODEL_PARTS, *(name for reader in owners for name in reader.part_folders)]


def _discover_file(path: Path, nesting: int) -> Iterator[Location | tuple[Path, UnreadableModel]]:
    try:
        if not path.is_file() or not _is_archive(path):
            yield locate(path)
            return
        root, scratch = _unpacked(path, nesting)
        for found in _discover(root, nesting + 1):
            if isinstance(found, Location):
                yield dataclasses.replace(_from_archive(found, path, root, scratch), given=path)
            else:
                yield path, in_archive_terms(found[1], path, root)
    except UnreadableModel as error:
        yield path, error
    except OSError as error:
        yield path, unreadable_path(error, path)


def holds_several(path: PathLike) -> bool:
    """Whether `path` is a tree of models, and not one model or the versions of one."""
    try:
        locate(path)
    except SeveralModels:
        return True
    except UnreadableModel:
        return as_path(path).is_dir() and any(isinstance(found, Location) for found in discover(path))
    return False


def model_name(location: Location) -> str:
    """A name for URLs: that of the file, or of the folder above the versions."""
    given = Path(os.path.abspath(location.given))
    stem = given.name.partition(".")[0]
    # The files of an export or a checkpoint have names that say nothing of the model.
    is_telling = not location.checkpoint and stem not in ("saved_model", "export", "variables", "")
    if given.is_file() and (location.archive or is_telling):
        name = stem
    else:
        folder = given if given.is_dir() else given.parent
        while folder.parent.name and (version_rank(folder) or folder.name in MODEL_PARTS):
            folder = folder.parent
        name = folder.name
    return re.sub(r"[^A-Za-z0-9._-]+", "_", name).strip(".") or "model"

"""Models in S3 and GCS. A version is downloaded whole before it is read, and deleted when it is unloaded."""

from __future__ import annotations

import errno
import functools
import logging
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING

from sigserve.errors import Code, ModelError
from sigserve.formats.server_config import ModelConfig
from sigserve.model.model import version_number
from sigserve.serving.stores.disk import Source
from sigserve.system import object_stores, store_listing
from sigserve.system.object_stores import Object, Replaced

if TYPE_CHECKING:
    from obstore.store import ObjectStore

log = logging.getLogger("sigserve")
MOST_OBJECTS = 200_000
_OWN_FILES = re.compile(r".+\.(h5|hdf5|keras|onnx|pb|pbtxt|tflite|zip|tar|tgz|tar\.gz)")
_FOLDER_MARKS = re.compile(r"saved_model\.pb(txt)?|sigserve_bundle\.json|checkpoint|.+\.meta")
_SIDE_FILES = re.compile(
    r"[^.]+|[^.].*\.(txt|json|pkl|pickle|p|joblib|save?|gz|bin|dat|npy|npz|pbtxt|names|csv|tsv|py|ipynb)",
    re.I,
)
_MOST_SIDE_FILES, _LARGEST_SIDE_FILE = 200, 64 * 2**20
_PIECE_BYTES = 8 * 2**20


def _split(url: str) -> tuple[str, str]:
    bucket_url, key = object_stores.split(url)
    return bucket_url, key.strip("/")


def _client(bucket_url: str) -> ObjectStore:
    """It soon gives up: the next scan tries again, and meanwhile the status says what is wrong."""
    return object_stores.client(bucket_url, ModelError, retries=2, retry_seconds=10)


def list_objects(url: str) -> list[Object]:
    """With keys relative to the URL; an empty one is the URL's own object.

    Raises OSError if the store does not answer.
    """
    bucket_url, prefix = _split(url)
    client = _client(bucket_url)
    try:
        listing = store_listing.list_files(client, prefix, MOST_OBJECTS)
        if prefix and not listing.objects and (itself := object_stores.head(client, prefix)):
            listing.objects.append(itself)
    except FileNotFoundError:
        return []
    except OSError:
        raise
    except Exception as error:  # the library has an error for each kind of refusal
        raise OSError(errno.EIO, object_stores.reason(error)) from error
    for gap in listing.gaps:
        if gap.folder == prefix and gap.hides_plain_names:  # whole models or versions may be hidden
            raise OSError(errno.EIO, f"{gap.describe()} Rename or delete that key.")
        _warn_once(f"{bucket_url}: {gap.describe()}")
    found = (each._replace(key=each.key[len(prefix) :].lstrip("/")) for each in listing.objects)
    return sorted(each for each in found if each.size or not _is_marker(each.key))


@functools.lru_cache(1024)
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def find_models(url: str) -> dict[PurePath, bool]:
    """The models below a URL, and whether each is one file. The URL itself is the empty path.

    Objects are not read to find models, so their names must tell.
    """
    paths = [PurePosixPath(each.key) for each in list_objects(url)]
    telling = [
        path for path in paths if _OWN_FILES.fullmatch(path.name) or _FOLDER_MARKS.fullmatch(path.name)
    ]
    own_versions = {path.parts[0] for path in telling if _is_in_own_version(path)}
    if own_versions:
        beside = _models_among(path for path in telling if path.parts[0] not in own_versions)
        return {PurePosixPath(): False} | beside
    found = _models_among(paths)
    if _are_wrapped_versions(paths, found):
        return {PurePosixPath(): False}
    return found


def _are_wrapped_versions(paths: Sequence[PurePosixPath], found: Collection[PurePath]) -> bool:
    """Whether there is nothing but one model in numbered top folders, such as `1/export` and `2/export`."""
    numbered_depths = {
        depth for path in paths for depth, folder in enumerate(path.parts[:-1]) if _is_version(folder)
    }
    return (
        numbered_depths == {0}
        and all(path.parts and _is_version(path.parts[0]) for path in found)
        and len({path.parts[1:] for path in found}) <= 1
    )


def _is_version(name: str) -> bool:
    return version_number(name) is not None


def _is_in_own_version(file: PurePosixPath) -> bool:
    """Whether a file lies right in a numbered top folder, or as Triton has it."""
    return (
        len(file.parts) > 1 and _is_version(file.parts[0]) and file.parts[1:-1] in ((), ("model.savedmodel",))
    )


def _models_among(paths: Iterable[PurePosixPath]) -> dict[PurePath, bool]:
    """A numbered folder at the top is taken for a folder like any other, such as that of a year."""
    folders, files = set[PurePath](), set[PurePath]()
    for path in paths:
        versions = [folder for folder in path.parents if len(folder.parts) > 1 and _is_version(folder.name)]
        if versions:
            folders.add(versions[0].parent)
        elif _FOLDER_MARKS.fullmatch(path.name):
            folders.add(path.parent)
        elif not path.parts or _OWN_FILES.fullmatch(path.name):
            files.add(path)
    return {path: path in files for path in sorted(folders | files) if folders.isdisjoint(path.parents)}


def _is_marker(key: str) -> bool:
    """Whether an empty object of this name stands for a folder."""
    name = key.rpartition("/")[2]
    return (
        name in ("", "assets", "assets.extra", "variables") or name.endswith("_$folder$") or name.isdecimal()
    )


class StoreSource(Source):
    """The versions of one model in a store, each with a place in a temporary folder."""

    def __init__(self, config: ModelConfig, is_drop_in: bool) -> None:
        super().__init__(config, is_drop_in)
        self._url = config.place.rstrip("/")
        _client(_split(self._url)[0])  # a missing extra or a bad URL is reported at once
        temporary = tempfile.mkdtemp(prefix="sigserve-store-")
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        # Side files are sought above a version's base path too, where they must not be other programs'.
        self._folder = Path(temporary, "downloads")
        self._folder.mkdir()
        self.urls: dict[Path, str] = {}
        """Where in the store each download comes from."""
        self._objects: dict[Path, list[Object]] = {}

    def _listed(self) -> tuple[dict[int, Path], list[str]]:
        objects = list_objects(self._url)
        groups: dict[str, list[Object]] = {}
        for each in objects:
            first, _, rest = each.key.partition("/")
            if rest and _is_version(first):
                groups.setdefault(first, []).append(each._replace(key=rest))
        self._has_seen_versions |= bool(groups)
        found = {int(first): self._folder / first for first in groups}
        listed = {path: groups[path.name] for path in found.values()}
        self.urls |= {path: f"{self._url}/{path.name}" for path in listed}
        is_model = any(each.key in ("", "saved_model.pb") for each in objects) or not self._is_drop_in
        if objects and is_model and not self._has_seen_versions:  # the URL is itself the one version
            name = self._url.rpartition("/")[2]
            path = self._folder / (name.strip(".") or "model")
            number = version_number(name)
            found[1 if number is None else number] = path
            listed[path] = objects
            self.urls[path] = self._url
        self._objects = listed
        return found, sorted({each.key.partition("/")[0] for each in objects})

    def fingerprint(self, path: Path) -> Hashable:
        return tuple(self._objects.get(path, ()))

    def seconds_unchanged(self, path: Path) -> float:
        self.versions()
        # A store may round its times down to whole seconds.
        newest = max((each.changed + 1 for each in self._objects.get(path, ())), default=0)
        return max(time.time() - newest, 0)

    def fetch(self, path: Path) -> None:
        self.discard(path)
        bucket_url, prefix = _split(self.urls[path])
        listed = self._objects.get(path, [])
        try:
            for each in listed:
                target = path / each.key
                if not target.resolve().is_relative_to(self._folder.resolve()):
                    raise ValueError(f"the key {each.key} leads out of its folder")
                target.parent.mkdir(parents=True, exist_ok=True)
                _download(_client(bucket_url), f"{prefix}/{each.key}".strip("/"), each, target)
            # An upload that was under way gives a new graph with old weights, though each file is whole.
            self._listed()
            if self._objects.get(path, []) != listed:
                raise Replaced(prefix)
        except Exception as error:
            self.discard(path)
            cause = "it changed meanwhile" if isinstance(error, Replaced) else object_stores.reason(error)
            raise ModelError(
                f"{self.urls[path]} could not be downloaded, and will be tried again: {cause}",
                Code.UNAVAILABLE,
            ) from error
        if path.is_file() or _is_version(path.name):
            self._fetch_side_files(path)

    def _fetch_side_files(self, path: Path) -> None:
        """Those beside a version or a model's file, for its recipe. The model is served without them too."""
        bucket_url, key = _split(self.urls[path])
        client = _client(bucket_url)
        wanted: dict[str, Object] = {}
        try:
            listed = client.list_with_delimiter(key.rpartition("/")[0] or None)["objects"]
            wanted = _side_files([object_stores.described(each) for each in listed], path)
            for name, each in wanted.items():
                with tempfile.TemporaryDirectory(dir=self._folder) as partial:
                    _download(client, each.key, each, Path(partial, name))
                    Path(partial, name).replace(self._folder / name)  # another version may be reading it
        except Exception as error:
            wanted = {}  # some of them could make a wrong recipe
            reason = object_stores.reason(error)
            log.warning(
                "The files beside %s cannot be read, so its recipe lacks them: %s", self.urls[path], reason
            )
        for file in self._folder.iterdir():
            if file.is_file() and file != path and file.name not in wanted:
                file.unlink(missing_ok=True)

    def discard(self, path: Path) -> None:
        if path.is_file():
            path.unlink()
        shutil.rmtree(path, ignore_errors=True)


def _side_files(beside: Sequence[Object], model: Path) -> dict[str, Object]:
    """By name. Beside the files of other models, only those that are named after this one."""
    named = {each.key.rpartition("/")[2]: each for each in beside}
    named.pop(model.name, None)
    models = [name for name in named if _OWN_FILES.fullmatch(name) and "label" not in name.lower()]
    stem = model.name.partition(".")[0]
    is_shared = model.is_file() and any(name.partition(".")[0] != stem for name in models)
    found = [
        (name, each)
        for name, each in sorted(named.items())
        if 0 < each.size <= _LARGEST_SIDE_FILE and _SIDE_FILES.fullmatch(name) and name not in models
        if not _is_version(name) and (not is_shared or re.search(rf"(^|[\W_]){re.escape(stem)}[\W_]", name))
    ]
    # An ONNX file's external weights may be of any size.
    weights = {
        name: each for name, each in named.items() if name in (f"{model.name}.data", f"{model.name}_data")
    }
    return dict(found[:_MOST_SIDE_FILES]) | weights


def _download(client: ObjectStore, key: str, listed: Object, target: Path) -> None:
    """In pieces, so that the timeout suits any size, and each from the object that was listed."""
    with target.open("wb") as file:
        for start in range(0, listed.size, _PIECE_BYTES):
            end = min(start + _PIECE_BYTES, listed.size)
            piece = object_stores.read_range(client, key, listed.size, listed.tag, start, end)
            if file.write(piece) != end - start:
                raise ValueError(f"{key} was cut short")

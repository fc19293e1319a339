"""Which of the files around a model are its own."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from sigserve.errors import SigserveError
from sigserve.formats import registry
from sigserve.formats.finding.folder import Folder
from sigserve.formats.finding.locate import version_rank
from sigserve.model.model import Location

MOST_SUBFOLDERS = 200
_ONE_FILE = (".tflite", ".json", ".h5")
"""Models with such names often share their folder with others."""
# These say what kind of file it is, or which state of one model, and not which model.
_PLAIN_WORDS = frozenset(
    """model models saved savedmodel export exported weights weight best final last latest new old trained my
    keras tf tflite tfjs lite web frozen graph checkpoint checkpoints ckpt epoch v version quant quantized
    onnx unquant converted fixed copy output outputs assets data artifacts""".split()  # noqa: SIM905
)
_KINDS = re.compile(
    r"label(s|map)?|class(es)?|names?|index|indices|map|encoder|scaler|tokenizer|vocab|config"
)
_FOR_SIDE_FILES = re.compile(
    r"((saved|model|data)[-_]?)?(artifacts?|artefacts?|encoders?|scalers?|tokenizers?|labels?|vocab|pickles?|"
    r"pkl|preprocess(ing|ors?)?)([-_]?(files|objects))?",
    re.IGNORECASE,
)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)]


def name_words(path: Path) -> set[str]:
    return set(words_of(path.name if path.is_dir() else path.stem))


def telling_words(path: Path) -> set[str]:
    """The words of a name that could say which model, or which column, a file is about."""
    words = name_words(path) - _PLAIN_WORDS
    return {word for word in words if not word.isdecimal() and not _KINDS.fullmatch(word)}


@dataclass(frozen=True)
class Place:
    """A folder in which side files are sought."""

    folder: Path
    entry: Path | None = None
    """The model's file or folder in it. None if the whole folder is the model's."""

    def side_folders(self) -> list[Path]:
        """Those in it that are named for side files, such as `artifacts`, and hold no model."""
        try:
            named = [
                self.folder / name for name in os.listdir(self.folder) if _FOR_SIDE_FILES.fullmatch(name)
            ]
        except OSError:
            return []
        return [path for path in sorted(named) if path.is_dir() and _model_in(path) is None]

    def other_models(self) -> dict[Path, Location]:
        """By their file or folder here."""
        if self.entry is None:
            return {}
        try:
            listing = Folder(self.folder, self.folder)
            found = {location.file: location for location in listing.models()}
            for name in listing.subfolders[:MOST_SUBFOLDERS]:
                if location := _model_in(self.folder / name):
                    found[self.folder / name] = location
        except (OSError, SigserveError):
            return {}
        return {path: each for path, each in found.items() if not _are_one_model(path, self.entry)}

    def rivals_for(self, file: Path, others: dict[Path, Location]) -> list[Location] | None:
        """The other models that the file could also be for, by its name. None if it is not for this one."""
        if self.entry is None:
            return []
        words = name_words(file)

        def likeness(model: Path) -> int:
            return len(words & name_words(model) - _PLAIN_WORDS)

        if any(likeness(path) > likeness(self.entry) for path in others):
            return None
        return [location for path, location in others.items() if likeness(path) == likeness(self.entry)]


def _model_in(folder: Path) -> Location | None:
    """A model directly in the folder, or in a version of it."""
    try:
        listing = Folder(folder, folder)
        versions = [folder / name for name in listing.subfolders if version_rank(folder / name)]
        found = listing.models() or (Folder(versions[-1], folder).models() if versions else [])
    except OSError:
        return None
    return next(iter(found), None)


def _are_one_model(first: Path, second: Path) -> bool:
    """Whether they are two parts, two formats or two versions of one model."""
    are_versions = bool(version_rank(first) and version_rank(second))
    return are_versions or first.name.partition(".")[0] == second.name.partition(".")[0]


def places_near(location: Location) -> list[Place]:
    """The nearest first. The search goes up while a folder is only the model's wrapping."""
    file = Path(os.path.abspath(location.file))
    given = Path(os.path.abspath(location.given))
    folder = file.parent
    is_export = file.name in registry.export_names() and not file.name.endswith(_ONE_FILE)
    places = [Place(folder / "assets.extra"), Place(folder, None if is_export else file)]
    levels = location.member.rpartition("!")[2].count("/") if location.archive else len(folder.parents)
    for _ in range(levels):
        is_inside_given = given in folder.parents or bool(location.archive)
        is_wrapping = is_export or bool(version_rank(folder)) or _is_for_models(folder)
        if not (is_inside_given or is_wrapping):
            break
        is_export = is_export and bool(version_rank(folder))
        places.append(Place(folder.parent, folder))
        folder = folder.parent
    return [place for place in places if os.path.isdir(place.folder)]


def _is_for_models(folder: Path) -> bool:
    words = name_words(folder)
    return bool(words & {"model", "models", "weights", "checkpoints"}) and words <= _PLAIN_WORDS

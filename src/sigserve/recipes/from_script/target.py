"""The model whose scripts are sought, and whether a path in a script names it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from sigserve.formats.scripts import nearby
from sigserve.model.model import Location

_PLAIN_NAME = re.compile(
    r"((my|best|final|saved|keras|trained|cnn|ann|model|weights)[-_.]?)+\d*", re.IGNORECASE
)
_PART_OF_A_PROJECT = re.compile(
    r"(\d+|src|source|code|ml|api|static|assets|artifacts|outputs?|results?|backend|server|research|experiments?)|"
    r".*(notebook|script|train|model|weight|checkpoint|deploy|app|web).*",
    re.IGNORECASE,
)
TESTS = "tests"
"""The scripts in a folder of this name feed a model made-up data."""
_OF_ANY_MODEL = ("saved_model.pb", "model.json")


class Naming(IntEnum):
    """How closely a path in a script names the model."""

    OTHER = 0
    UNKNOWN = 1
    SIMILAR = 2
    """It is a pattern such as `weights-{epoch}.h5`, or the same name in another format."""
    SAME = 3


@dataclass(frozen=True)
class _FolderFilter:
    """Which folders may have a model's scripts. The models of a folder get equal ones, and share a search."""

    home: Path
    root: Path
    has_plain_name: bool

    def __call__(self, folder: Path) -> bool:
        """In a collection of projects, each has its own `model.h5`, which it may not have kept."""
        home, parts = self.home.parts, folder.parts
        shared = len(Path(os.path.commonpath([self.home, folder])).parts)
        if shared < len(home) and TESTS in parts[len(self.root.parts) :]:
            return False
        if _is_other_project(*home[shared + 1 :]):
            return False
        are_apart = _is_other_project(*home[shared:]) and _is_other_project(*parts[shared:][:1])
        return not (self.has_plain_name and are_apart)


@dataclass(frozen=True)
class Target:
    """`paths` are the model's file, and its folder if that is what scripts name."""

    paths: tuple[Path, ...]
    root: Path
    version: int | None = None
    has_any_name: bool = False
    """Whether any model that a script trains is taken for this one, as if it had been renamed."""

    @property
    def is_for_sessions(self) -> bool:
        """What a script gives to a Session of TensorFlow 1 is not followed."""
        return self.paths[0].suffix in (".pb", ".pbtxt", ".meta")

    @property
    def is_alone(self) -> bool:
        """Whether a script that loads a model of unknown name can mean no other in this folder."""
        model = self.paths[0]
        try:
            alike = [name for name in os.listdir(model.parent) if name.endswith(model.suffix)]
        except OSError:
            return False
        return bool(model.suffix) and len(alike) == 1

    @property
    def may_have_scripts(self) -> _FolderFilter:
        """Says whether to look into a folder."""
        model = self.paths[-1]
        return _FolderFilter(
            model.parent, self.root, not model.suffix or bool(_PLAIN_NAME.fullmatch(model.stem))
        )

    def folders(self, script: Path) -> list[Path]:
        """Where a script may have run, and where its files may have been put since."""
        near = (path.parent for path in self.paths)
        return list(dict.fromkeys([script.parent, self.root, *near]))

    def naming(self, text: str, script: Path) -> Naming:
        from sigserve.recipes.from_script.files import ANY, locate, name_in  # it imports the script reader

        name = name_in(text)
        if self.version is not None and re.fullmatch(r"[0-9]{1,18}", name):
            is_ours = int(name) == self.version
            return self.naming(text.rstrip("/").removesuffix(name), script) if is_ours else Naming.OTHER
        if not os.path.splitext(f"_{name}")[0].strip(f"_{ANY}"):
            is_other_format = "." in name and not any(name.endswith(path.suffix) for path in self.paths)
            return Naming.OTHER if is_other_format else Naming.UNKNOWN
        found = locate(text, [script.parent, self.root], self.root)
        if any(path.name == name for path in self.paths):
            return Naming.SAME if found is None or found in self.paths else Naming.OTHER
        pattern = ".*".join(map(re.escape, name.split(ANY)[:4]))
        for path in self.paths:
            is_converted = os.path.splitext(name)[0] == path.stem and found in (None, path.with_name(name))
            if is_converted or (ANY in name and re.fullmatch(pattern, path.name)):
                return Naming.SIMILAR
        return Naming.OTHER


def _is_other_project(*folders: str) -> bool:
    return not all(map(_PART_OF_A_PROJECT.fullmatch, folders))


def _names_for(location: Location) -> tuple[Path, ...]:
    file = Path(os.path.abspath(location.file))
    folder, is_version = file.parent, location.version is not None
    if file.is_dir() or file.name.startswith(_OF_ANY_MODEL):
        own = () if file.name.startswith("saved_model.") else (file,)
        return (*own, folder.parent if is_version else folder)
    return (file, file.with_suffix("")) if file.suffix == ".index" else (file,)


def target_at(location: Location) -> Target:
    return Target(_names_for(location), nearby.project_root(location.file), location.version)

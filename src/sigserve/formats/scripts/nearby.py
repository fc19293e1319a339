"""Find the scripts and notebooks that may have made a model."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

SUFFIXES = (".py", ".ipynb")
MOST_SCRIPTS, MOST_ENTRIES, MOST_DEPTH = 400, 20_000, 4
MOST_LEVELS, MOST_LEVELS_WITHOUT_ROOT = 6, 2
_ENTRIES_OF_A_FOLDER = 2000
_ROOT_SIGNS = (".git", ".hg", ".gitignore", "setup.py", "pyproject.toml", "requirements.txt")
_CODE_FOLDERS = {"src", "source", "code", "scripts", "notebook", "notebooks", "train", "training"}
_INSTALLED = {"site-packages", "dist-packages", "node_modules", "__pycache__", "venv"}
_TESTS = "tests"
_SHARED = ("/tmp", "/var/tmp", "/var", "/home", "/Users", "/mnt", "/media", "/opt", "/srv", "/usr")
_TEMPORARY_VARIABLES = ("TMPDIR", "TEMP", "TMP")
_SHARED_IN_HOME = ("Desktop", "Documents", "Downloads")
Searches = dict[tuple[Path, Callable[[Path], bool]], list[Path]]
_searches: ContextVar[Searches] = ContextVar("searches")


@contextlib.contextmanager
def reusing(searches: Searches) -> Iterator[None]:
    """In this block, a search is made once and kept in `searches`. A server must see new scripts instead."""
    token = _searches.set(searches)
    try:
        yield
    finally:
        _searches.reset(token)


def scripts_near(model: Path, admits: Callable[[Path], bool] = lambda folder: True) -> list[Path]:
    """The scripts in the model's folder, below it, and in the rest of its project. The nearest come first.

    `admits` says whether to enter a folder that is not above the model.
    """
    searches, folder = _searches.get({}), _folder_of(model)
    if (folder, admits) not in searches:
        searches[folder, admits] = list(itertools.islice(_scripts(folder, admits), MOST_SCRIPTS))
    return list(searches[folder, admits])


def has_scripts_near(model: Path, admits: Callable[[Path], bool]) -> bool:
    return next(_scripts(_folder_of(model), admits), None) is not None


def project_root(model: Path) -> Path:
    """The highest folder that is searched."""
    return _levels(_folder_of(model))[0][-1]


def _folder_of(model: Path) -> Path:
    model = Path(os.path.abspath(model))
    return model if model.is_dir() else model.parent


def _is_shared(folder: Path) -> bool:
    """Whether the folder holds unrelated things, as a home folder does."""
    path = str(folder)
    parent = os.path.dirname(path)
    home = os.path.normpath(os.path.expanduser("~"))
    if path in (*_SHARED, home, parent) or parent in ("/home", "/Users"):
        return True
    temporary = [os.path.abspath(named) for named in map(os.environ.get, _TEMPORARY_VARIABLES) if named]
    return path in temporary or (parent == home and folder.name in _SHARED_IN_HOME)


def _levels(folder: Path) -> tuple[list[Path], bool]:
    """The folder and those above it that belong to its project, and whether the last is surely its root."""
    above = list(itertools.takewhile(lambda each: not _is_shared(each), (folder, *folder.parents)))
    # A model deep in a folder of tests is a fixture, which the code around it need not have made.
    above[1:] = itertools.takewhile(lambda each: each.name != _TESTS, above[1 : MOST_LEVELS + 1])
    for signs in (_ROOT_SIGNS[:2], _ROOT_SIGNS[2:]):
        for number, level in enumerate(above):
            if any(os.path.lexists(os.path.join(level, sign)) for sign in signs):
                return above[: number + 1], True
    is_version = folder.name.isdigit()
    return above[: MOST_LEVELS_WITHOUT_ROOT + 1 + is_version] or [folder], False


def _scripts(start: Path, admits: Callable[[Path], bool]) -> Iterator[Path]:
    levels, has_root = _levels(start)
    entries_left = MOST_ENTRIES
    for level in levels:
        pending, is_shared = deque([(level, 0)]), _is_shared(level)
        while pending and entries_left > 0:
            folder, depth = pending.popleft()
            entries = _entries(folder)
            entries_left -= len(entries)
            for entry in entries:
                if entry.name.endswith(SUFFIXES) and entry.is_file(follow_symlinks=False):
                    yield folder / entry.name
                elif entry.is_dir(follow_symlinks=False) and depth < MOST_DEPTH:
                    # With no root in sight, a neighbouring folder may be another project.
                    is_ours = has_root or level == start or depth > 0 or entry.name.lower() in _CODE_FOLDERS
                    if not is_ours or (path := folder / entry.name) in levels:
                        continue
                    if not is_shared and admits(path) and not _is_foreign(path):
                        pending.append((path, depth + 1))


def _is_foreign(folder: Path) -> bool:
    signs = ("pyvenv.cfg", "conda-meta", ".git")
    return folder.name in (*_INSTALLED, _TESTS) or any(
        os.path.lexists(os.path.join(folder, sign)) for sign in signs
    )


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, _ENTRIES_OF_A_FOLDER))
    except OSError:
        return []
    return sorted(
        (entry for entry in entries if not entry.name.startswith(".")), key=lambda entry: entry.name
    )

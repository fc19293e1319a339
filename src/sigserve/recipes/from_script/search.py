"""Find the scripts that save or load a model. Only those whose text suggests it are evaluated."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sigserve.formats.scripts import nearby
from sigserve.model.model import Location
from sigserve.recipes.from_script.lookalikes import trains_alike
from sigserve.recipes.from_script.target import TESTS, Target, target_at
from sigserve.text import decode

MOST_SCRIPTS, MOST_PATHS, MOST_STEPS, MOST_BYTES = 12, 6, 60_000, 64 * 2**20
_FEEDS_A_MODEL = r"\.(fit|predict|evaluate|set_tensor|train_on_batch)\w*\(|load_model\(|saved_model\.load"
_SAVES_OR_LOADS = r"load_model\(|\.save\(|_weights\("
_OF_PATHS = re.compile(r"save|load|export|checkpoint|model_?(path|dir|folder|name)", re.IGNORECASE)


def likely_scripts(location: Location) -> tuple[Target, list[Path]]:
    """Those that name the model or import a module that does, and then those beside it that load any."""
    target = target_at(location)
    if target.is_for_sessions:
        return target, []
    texts = dict(_texts(nearby.scripts_near(location.file, target.may_have_scripts)))
    mentions = [_mention(path) for path in target.paths]
    naming = [path for path, text in texts.items() if any(_names(each, text) for each in mentions)]
    naming.sort(key=lambda script: target.paths[0].name not in texts[script])
    found = list(naming)
    if naming:
        modules = "|".join(re.escape(path.stem) for path in naming[:MOST_SCRIPTS])
        importing = re.compile(rf"(import|from) [\w., ]{{0,80}}\b({modules})\b")
        found += [path for path, text in texts.items() if importing.search(text)]
    if target.is_alone:
        folders = (target.paths[-1].parent, target.paths[-1].parent.parent)
        found += [
            path for path in texts if path.parent in folders and re.search(_SAVES_OR_LOADS, texts[path])
        ]
    feeding = (path for path in dict.fromkeys(found) if re.search(_FEEDS_A_MODEL, texts[path]))
    return target, list(itertools.islice(feeding, MOST_SCRIPTS))


def lookalike_scripts(location: Location, sizes: frozenset[int]) -> tuple[Target, list[Path]]:
    """Those that train a model with layers of these widths, whatever they call it."""
    target = replace(target_at(location), has_any_name=True)
    if target.is_for_sessions or not sizes:
        return target, []
    texts = _texts(nearby.scripts_near(location.file, target.may_have_scripts))
    alike = (path for path, text in texts if trains_alike(text, sizes))
    return target, list(itertools.islice(alike, MOST_SCRIPTS))


def _mention(path: Path) -> re.Pattern[str]:
    """The name, the same in another format, or its start with a number still to be filled in."""
    start = re.split(r"(?<=[^\W\d_]{3})[-_.]?\d", path.stem)[0]
    whole = re.escape(path.stem.removeprefix(start)) + r"(\.\w{2,6})?(/\d+)?/?\\?[\"']"
    pattern = r"[-_.]?(\{|%|\\?[\"'] ?\+)" if start != path.stem else "$^"
    return re.compile(rf"{re.escape(start)}(?<=[\"'/\\]{re.escape(start)})({whole}|{pattern})")


def _names(mention: re.Pattern[str], text: str) -> bool:
    """A bare word such as "model" is a path only if its line says so."""
    for found in itertools.islice(mention.finditer(text), 100):
        line = text[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2]
        if "." in found[0] or _OF_PATHS.search(line):
            return True
    return False


def _texts(scripts: list[Path]) -> Iterator[tuple[Path, str]]:
    bytes_left = MOST_BYTES
    for path in scripts:
        try:
            size = path.stat().st_size
            if size <= bytes_left and path.parent.name != TESTS:
                bytes_left -= size
                yield path, _without_pictures(decode(path.read_bytes(), "replace"))
        except OSError:
            continue


def _without_pictures(text: str) -> str:
    """Most of a notebook is its plots, each on one long line."""
    lines = text.split("\n")
    return text if len(lines) < 5 else "\n".join(line for line in lines if len(line) < 2000)

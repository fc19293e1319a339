"""The recipe as a JSON file that people can edit."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sigserve import text
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.settings import FILE_KEY, SettingsReader, to_json
from sigserve.recipes.side_file_names import RECIPE_NAME
from sigserve.recipes.step import RecipeError

NAME = RECIPE_NAME
VERSION_KEY = "sigserve_recipe"
VERSION = 1
MOST_BYTES = 2**28
_LONGEST_SETTING = 2000
"""A setting whose JSON has more characters goes into a file of its own."""


def is_recipe(path: Path) -> bool:
    """Whether it is meant as a recipe, even if it has a typo. Other programs have a recipe.json too."""
    try:
        with path.open("rb") as file:
            content = text.decode(file.read(2**20), "replace")
    except OSError:
        return False
    return VERSION_KEY in content or ('"step"' in content and ('"before"' in content or '"after"' in content))


def read_recipe(path: Path) -> Recipe:
    return _recipe_of(_text_of(path), path, lambda name: _referred_to(path.parent, name))


def pack_recipe(recipe: Recipe) -> str:
    """The recipe as one JSON text that refers to no file, for the metadata of a converted model."""
    return json.dumps({VERSION_KEY: VERSION, **to_json(recipe)})


def unpack_recipe(content: bytes, model_file: Path) -> Recipe:
    def no_file(name: str) -> object:
        raise RecipeError(f"It refers to the file {text.quoted([name])}, which a packed recipe cannot do.")

    return _recipe_of(content.decode(errors="replace"), f"The recipe in {model_file}", no_file)


def _recipe_of(content: str, path: Path | str, read_file: Callable[[str], object]) -> Recipe:
    document = _parse(content, path)
    if not isinstance(document, dict) or VERSION_KEY not in document:
        raise RecipeError(
            f'{path} is no recipe: it lacks "{VERSION_KEY}": {VERSION}. '
            "`sigserve show MODEL --write-recipe FILE` writes one to start from."
        )
    if (version := document.pop(VERSION_KEY)) != VERSION:
        raise RecipeError(
            f"{path} is a recipe of version {text.quoted([version])}, and this sigserve reads version "
            f"{VERSION}. Upgrade sigserve."
        )
    try:
        recipe: Recipe = SettingsReader(read_file).read(document, Recipe, "")
    except RecipeError as error:
        raise RecipeError(f"{path}: {error.message}") from error
    except RecursionError as error:
        raise RecipeError(f"{path} is nested too deeply.") from error
    return recipe


def _text_of(path: Path) -> str:
    try:
        if not path.is_file():
            raise RecipeError(f"There is no file {path}.")
        if path.stat().st_size > MOST_BYTES:
            raise RecipeError(f"{path} is larger than {MOST_BYTES:,} bytes.")
        return text.decode(path.read_bytes())
    except OSError as error:
        raise RecipeError(f"{path} cannot be read: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise RecipeError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from error


def _parse(content: str, path: Path | str) -> object:
    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise RecipeError(f"{path} gives {text.quoted([key])} twice in one object. Give it once.")
        return entries

    try:
        return json.loads(content, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}, column {error.colno}"
        raise RecipeError(f"{place} is not valid JSON: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise RecipeError(f"{path} is nested too deeply, or has a number that is too long.") from error


def _referred_to(folder: Path, name: str) -> object:
    """The JSON of a .json file, and the lines of any other."""
    path = folder / name
    if not name.isprintable() or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise RecipeError(f"{text.quoted([name])} leads out of the recipe's folder. Copy the file into it.")
    content = _text_of(path)
    if path.suffix.lower() == ".json":
        return _parse(content, path)
    return [line.strip() for line in content.rstrip().split("\n")]


def recipe_files(recipe: Recipe, name: str = NAME) -> dict[str, bytes]:
    """The content of each file by its name: those of the long settings, and last the recipe itself."""
    files = {}

    def lines_of(step: dict[str, Any], place: str) -> str:
        lines = []
        for key, value in step.items():
            written = json.dumps(value, ensure_ascii=False)
            if len(written) > _LONGEST_SETTING:
                file = f"{Path(name).stem}.{place}.{key}.json"
                files[file] = written + "\n"
                written = json.dumps({FILE_KEY: file})
            lines.append(f'      "{key}": {written}')
        return "    {\n" + ",\n".join(lines) + "\n    }"

    parts = [f'  "{VERSION_KEY}": {VERSION}', f'  "signature": {json.dumps(recipe.signature)}']
    for stage, steps in (("before", recipe.before), ("after", recipe.after)):
        listed = ",\n".join(lines_of(to_json(step), f"{stage}{at}") for at, step in enumerate(steps))
        parts.append(f'  "{stage}": [\n{listed}\n  ]' if steps else f'  "{stage}": []')
    files[name] = "{\n" + ",\n".join(parts) + "\n}\n"
    # The escape of a lone surrogate is the same in Python and in JSON.
    return {file: content.encode(errors="backslashreplace") for file, content in files.items()}


def write_recipe(recipe: Recipe, path: Path) -> list[Path]:
    """Write all the files or none. A file that exists is never replaced, since it may have been edited."""
    written: list[Path] = []
    try:
        for name, content in recipe_files(recipe, path.name).items():
            with (path.parent / name).open("xb") as file:
                written.append(path.parent / name)
                file.write(content)
    except OSError as error:
        for each in written:
            each.unlink()
        raise RecipeError(
            f"Cannot write {error.filename or path}: {error.strerror or error}. Choose another name."
        ) from error
    return written

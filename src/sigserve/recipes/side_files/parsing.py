"""Make a plain value of a file, whichever way it was saved. Its start decides whether to read the rest."""

from __future__ import annotations

import ast
import io
import json
import re
from pathlib import Path
from typing import Any

from sigserve import text
from sigserve.recipes.side_file_names import Kind
from sigserve.recipes.side_files import text_lists
from sigserve.recipes.side_files.pickles import files as pickles
from sigserve.recipes.side_files.pickles.records import BadPickle
from sigserve.recipes.step import RecipeError

HEAD = 16 * 2**10
SMALL = 256 * 2**10
"""A larger file is read only if its start shows that it is a side file."""
LARGEST = 64 * 2**20
_LARGEST_BY_NAME = 16 * 2**20
"""For a file of which only the name suggests it."""
_BZIP2_BLOCK = 2**20
_NPY = b"\x93NUMPY"
# What only a side file has near its start.
_MARKS = (
    rb"sklearn\.(preprocessing|impute|compose|pipeline|feature_extraction|decomposition)"
    rb"|preprocessing\.text|word_index|word_counts|added_tokens|id2label"
)
_WORDS_AND_NUMBERS = r'\s*\{(\s*"(?:[^"\\]|\\.){0,100}"\s*:\s*\d+\s*,){50}'
_DATA_PICKLE = rb"pandas\.core\.frame|torch|keras\.|sklearn\."
_NUMBER_ARRAY = re.compile(rb"dtype.{1,16}[fiu][1248]", re.DOTALL)


def parse(path: Path, head: bytes, kind: Kind | None) -> Any:
    """None if it is in no form that side files have."""
    if head.startswith(b"version https://git-lfs"):
        if kind:
            raise RecipeError("It is a Git LFS pointer, in place of the file. Run `git lfs pull`.")
        return None
    if head.startswith(_NPY):
        return _numpy_file(path, head, kind)
    if pickles.is_pickle(head) or pickles.is_compressed(head):
        return _pickle(path, head, kind)
    start = text.decode(head, "replace")
    if "\x00" in start:
        return None
    if re.match(r'\s*(\{|"[{\[]|\[\s*["\'\[{\d-])', start):
        return _json(path, start, kind)
    if _is_small(path) or (kind and _is_medium(path) and text_lists.looks_like_list(start)):
        return text_lists.parse(_decoded(_content(path)), kind)
    return None


def _is_small(path: Path) -> bool:
    return path.stat().st_size <= SMALL


def _is_medium(path: Path) -> bool:
    return path.stat().st_size <= _LARGEST_BY_NAME


def _content(path: Path) -> bytes:
    if path.stat().st_size > LARGEST:
        raise RecipeError(f"It is larger than {LARGEST >> 20} MiB, the limit for a side file.")
    return path.read_bytes()


def _decoded(content: bytes) -> str:
    try:
        return text.decode(content)
    except UnicodeDecodeError:
        import charset_normalizer

        return str(charset_normalizer.from_bytes(content).best() or "")


def _json(path: Path, start: str, kind: Kind | None) -> Any:
    is_marked = bool(re.search(_MARKS, start.encode()))
    is_flat = re.match(_WORDS_AND_NUMBERS, start) or (kind and not re.match(r"\s*\[\s*[\[{\d]", start))
    if not (_is_small(path) or is_marked or (is_flat and _is_medium(path))):
        return None
    content = _decoded(_content(path))
    try:
        value = json.loads(content)
        # Keras's own example dumps the text of `to_json()` as JSON once more.
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        if (printed := _python_literal(content)) is not None:
            return printed
        is_json_lines = "Extra data" in str(error)
        if (is_marked or kind) and not is_json_lines:
            raise RecipeError(f"It is not valid JSON: {error}. Save it again.") from error
        return None


def _python_literal(content: str) -> Any:
    """A list or a dictionary that was written with `print` or `str`."""
    if len(content) > SMALL:
        return None
    try:
        return json.loads(json.dumps(ast.literal_eval(content.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _pickle(path: Path, head: bytes, kind: Kind | None) -> Any:
    if pickles.is_compressed(head):
        with path.open("rb") as file:
            packed = file.read(_BZIP2_BLOCK)  # it gives nothing until it has a whole block
        try:
            head = pickles.decompress(packed, SMALL + 1)
        except BadPickle:
            return None
        is_small = len(head) <= SMALL and _is_small(path)
        head = head[:HEAD]
    else:
        is_small = _is_small(path)
    if not pickles.is_pickle(head):
        return None
    is_marked = bool(re.search(_MARKS, head))
    is_data = re.search(_DATA_PICKLE, head) or _NUMBER_ARRAY.search(head) or not _is_medium(path)
    if not (is_small or is_marked or (kind and not is_data)):
        return None
    try:
        return pickles.load(_content(path))
    except BadPickle as error:
        if is_marked or kind:
            raise RecipeError(f"It is a pickle that cannot be read: {error}. Save it again.") from error
        return None


def _numpy_file(path: Path, head: bytes, kind: Kind | None) -> Any:
    """Text or objects, as in `np.save("classes.npy", encoder.classes_)`."""
    found = re.search(rb"'descr': '[<>|]([USO])[^\n]*\n", head[:256])
    if not found or not _is_small(path):
        return None
    content = path.read_bytes()
    try:
        if found[1] == b"O":
            return pickles.load(content[found.end() :])
        import numpy as np

        stream = io.BytesIO(content)
        np.lib.format.read_magic(stream)
        _, _, dtype = np.lib.format.read_array_header_1_0(stream)
        return np.frombuffer(stream.read(), dtype).astype(str).tolist()
    except (ValueError, SystemError) as error:
        if kind:
            raise RecipeError("It is a damaged NumPy file. Save it again.") from error
        return None

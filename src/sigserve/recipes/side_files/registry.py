"""Every reader of side files. To add one, write a function from an `Entry` to its clues, and list it here."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from sigserve.recipes.clues import Clues
from sigserve.recipes.side_file_names import Kind, kind_named
from sigserve.recipes.side_files import hugging_face, images, labels, parsing, tables, vocabularies
from sigserve.recipes.side_files.entry import Entry
from sigserve.recipes.step import RecipeError

# The first reader that knows an entry gets it.
READERS: tuple[Callable[[Entry], list[Clues]], ...] = (
    vocabularies.read_keras_tokenizer,
    labels.read_encoder,
    tables.read_transformer,
    hugging_face.read_tokenizer,
    hugging_face.read_bert_vocabulary,
    images.read_preprocessor,
    hugging_face.read_config,
    images.read_teachable_machine,
    vocabularies.read_word_index,
    vocabularies.read_word_list,
    tables.read_statistics,
    tables.read_column_names,
    labels.read_labels,
)
_TFLITE_MARK = b"TFL3"
_DEEPEST = 2
_MOST_PARTS = 200
# What content of an unforeseen shape raises in a reader.
_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def read_side_file(path: Path, expected: Kind | None = None) -> list[Clues]:
    """What the file tells, which is nothing if it is no side file. `expected` is what the user says it is.

    Raises RecipeError for a side file that cannot be used.
    """
    try:
        found = _read(path, expected)
    except OSError as error:
        raise RecipeError(f"{path} cannot be read: {error.strerror}.") from error
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from error
    except _MISSHAPEN as error:
        cause = f"{path} lacks a part that such a file has, or the part is damaged ({type(error).__name__})."
        raise RecipeError(f"{cause} Save it again, after fitting.") from error
    return [clues for clues in found if clues != Clues(evidence=clues.evidence)]


def _read(path: Path, expected: Kind | None) -> list[Clues]:
    with path.open("rb") as file:
        head = file.read(parsing.HEAD)
    if head[4:8] == _TFLITE_MARK:
        from sigserve.recipes.side_files import tflite_metadata  # zipfile is slow to import

        return tflite_metadata.read(path)
    kind = expected or kind_named(path.name)
    if not head and kind == "table" and "scal" in path.name.lower():
        raise RecipeError("It is empty. Save it again.")
    return _read_entry(Entry(path, parsing.parse(path, head, kind), kind))


def _read_entry(entry: Entry) -> list[Clues]:
    for reader in READERS:
        if found := reader(entry):
            return found
    found = vocabularies.read_padding(entry)
    for key in _parts(entry):
        entry.allowance.spend(1)
        found += _read_entry(entry.part(key))
    return found


def _parts(entry: Entry) -> list[str | int]:
    """People save several things in one dictionary or tuple."""
    value = entry.value
    if not isinstance(value, dict | list) or len(value) > _MOST_PARTS or len(entry.keys) >= _DEEPEST:
        return []
    if isinstance(value, list):  # records in a list are a data set
        return [index for index, item in enumerate(value) if not isinstance(item, dict)]
    if value.keys() & {"class_name", "modelTopology"}:  # an architecture
        return []
    return [key for key in value if isinstance(key, str)]

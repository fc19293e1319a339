"""The metadata in a TensorFlow Lite file, and the labels and vocabularies that are zipped onto its end."""

from __future__ import annotations

import mmap
import string
import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from sigserve import text
from sigserve.model.decision import Support
from sigserve.recipes.clues import Clues
from sigserve.recipes.conventions import PixelScale
from sigserve.recipes.side_files import hugging_face, text_lists, vocabularies
from sigserve.recipes.side_files.entry import Entry
from sigserve.recipes.side_files.images import pixel_scale
from sigserve.recipes.side_files.parsing import LARGEST
from sigserve.recipes.step import RecipeError
from sigserve.recipes.steps.text import WordNumbers

_LONGEST_VECTOR = 1000
_LONGEST_NAME = 1000
_NOT_IN_WORDS = string.punctuation.replace("_", "").replace("'", "") + "\t\n\r\f\v"
# The positions of fields in TensorFlow Lite's schema, and in its metadata_schema.fbs. A union takes two.
_MODEL_GRAPHS, _MODEL_BUFFERS, _MODEL_METADATA = 2, 4, 6
_METADATA_GRAPHS = 3
_GRAPH_INPUTS, _GRAPH_OUTPUTS, _GRAPH_INPUT_UNITS = 2, 3, 5
_TENSOR_CONTENT, _TENSOR_UNITS, _TENSOR_FILES = 3, 4, 6
# The values of their enumerations.
_UINT8 = 3
_IMAGE, _GRAYSCALE = 2, 2
_NORMALIZATION, _CALIBRATION, _BERT_TOKENIZER, _SENTENCE_PIECE, _REGEX_TOKENIZER = 1, 2, 4, 5, 6
_LABEL_FILES = (2, 3)


class _Table:
    """A table of a FlatBuffer. The generated classes would take longer to import than all of `show`."""

    def __init__(self, data: Any, reference: int) -> None:
        self._data = data
        self._start = reference + self._unpack("I", reference)

    def _unpack(self, code: str, at: int) -> Any:
        return struct.unpack_from(f"<{code}", self._data, at)[0]

    def _place(self, field: int) -> int | None:
        index = self._start - self._unpack("i", self._start)
        if 4 + 2 * field >= self._unpack("H", index):
            return None
        offset = self._unpack("H", index + 4 + 2 * field)
        return self._start + offset if offset else None

    def _vector(self, field: int, item_size: int) -> range:
        place = self._place(field)
        if place is None:
            return range(0)
        start = place + self._unpack("I", place)
        return range(start + 4, start + 4 + item_size * self._unpack("I", start), item_size)

    def number(self, field: int, code: str = "B") -> int:
        place = self._place(field)
        return 0 if place is None else int(self._unpack(code, place))

    def numbers(self, field: int, code: str) -> list[Any]:
        return [self._unpack(code, at) for at in self._vector(field, 4)[:_LONGEST_VECTOR]]

    def content(self, field: int, limit: int = _LONGEST_NAME) -> bytes:
        span = self._vector(field, 1)[:limit]
        return bytes(self._data[span.start : span.stop])

    def table(self, field: int) -> _Table | None:
        place = self._place(field)
        return None if place is None else _Table(self._data, place)

    def item(self, field: int, index: int) -> _Table:
        return _Table(self._data, self._vector(field, 4)[index])

    def tables(self, field: int) -> list[_Table]:
        return [_Table(self._data, at) for at in self._vector(field, 4)[:_LONGEST_VECTOR]]


def read(path: Path) -> list[Clues]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _read(path, _Table(data, 0))
    except (struct.error, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise RecipeError("Its metadata is damaged. Copy the file again.") from error


def _read(path: Path, model: _Table) -> list[Clues]:
    stored = [each for each in model.tables(_MODEL_METADATA) if each.content(0) == b"TFLITE_METADATA"]
    if not stored:
        return []
    content = model.item(_MODEL_BUFFERS, stored[0].number(1, "I")).content(0, LARGEST)
    graphs = _Table(content, 0).tables(_METADATA_GRAPHS)
    if not graphs:
        return []
    graph = graphs[0]
    evidence = f"the metadata of {text.one_line(path.name)}"
    inputs = graph.tables(_GRAPH_INPUTS)
    units = graph.tables(_GRAPH_INPUT_UNITS) + (inputs[0].tables(_TENSOR_UNITS) if inputs else [])
    options = {unit.number(0): table for unit in units if (table := unit.table(1))}
    found = _labels(path, graph, evidence) + _tokenizer(path, options)
    if len(inputs) == 1:
        found += _photo(model, inputs[0], options.get(_NORMALIZATION), evidence)
    return found


def _packed(path: Path, file: _Table) -> str:
    name = file.content(0).decode()
    try:
        with zipfile.ZipFile(path) as archive, archive.open(name) as packed:
            content = packed.read(LARGEST + 1)
    except (KeyError, zipfile.BadZipFile) as error:
        raise RecipeError(f"Its metadata names {text.quoted([name])}, which is not packed in it.") from error
    if len(content) > LARGEST:
        raise RecipeError(f"Its {text.quoted([name])} is larger than {LARGEST >> 20} MiB.")
    return text.decode(content, "replace")


def _labels(path: Path, graph: _Table, evidence: str) -> list[Clues]:
    outputs = graph.tables(_GRAPH_OUTPUTS)
    for output in outputs:
        # Any after the first are translations.
        if files := [file for file in output.tables(_TENSOR_FILES) if file.number(2) in _LABEL_FILES]:
            lines = _packed(path, files[0]).rstrip().splitlines()
            if any(unit.number(0) == _CALIBRATION for each in outputs for unit in each.tables(_TENSOR_UNITS)):
                evidence += ", whose calibration of scores is not applied"
            return [Clues(evidence=evidence, labels=tuple(line.strip() for line in lines))]
    return []


def _photo(model: _Table, tensor: _Table, normalization: _Table | None, evidence: str) -> list[Clues]:
    content = tensor.table(_TENSOR_CONTENT)
    image = content.table(1) if content and content.number(0) == _IMAGE else None
    if image is None:
        return []
    graph = model.item(_MODEL_GRAPHS, 0)
    input_type = graph.item(0, graph.numbers(1, "i")[0]).number(1)
    pixels = None
    if input_type == _UINT8:  # its quantization stands for the normalisation
        pixels = PixelScale()
    elif normalization:
        pixels = pixel_scale(1.0, normalization.numbers(0, "f"), normalization.numbers(1, "f"))
    return [
        Clues(evidence=evidence, colors="grey" if image.number(0) == _GRAYSCALE else "rgb", pixels=pixels)
    ]


def _tokenizer(path: Path, options: dict[int, _Table]) -> list[Clues]:
    if _SENTENCE_PIECE in options:
        raise RecipeError("Its metadata asks for a SentencePiece tokenizer. Give a tokenizer.json instead.")
    if bert := options.get(_BERT_TOKENIZER):
        tokens = text_lists.parse(_packed(path, bert.item(0, 0)), "tokenizer")
        return hugging_face.read_bert_vocabulary(Entry(path, tokens, "tokenizer"))
    if regex := options.get(_REGEX_TOKENIZER):
        if regex.content(0) not in (rb"[^\w\']+", rb"[^\w']+"):
            raise RecipeError("Its metadata splits text by a pattern of its own. Use --hooks for this.")
        index = text_lists.parse(_packed(path, regex.item(1, 0)), "tokenizer")
        clues = vocabularies.word_index_clues(text.one_line(path.name), index, {})
        assert isinstance(clues.tokenizer, WordNumbers)
        # As TensorFlow Lite's own text classifier, which keeps capitals.
        step = replace(clues.tokenizer, lower=False, filters=_NOT_IN_WORDS, char_level=False)
        return [replace(clues, support=Support.CERTAIN, tokenizer=step, padding="post", truncating="post")]
    return []

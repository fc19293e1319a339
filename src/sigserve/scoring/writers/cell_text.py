"""Columns as the text of CSV cells and of JSON values. Numbers are written as the server writes them."""

from __future__ import annotations

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_output
from sigserve.scoring import nanoseconds
from sigserve.scoring.arrow_kinds import is_list, is_numeric, is_text

MIXED = pa.json_()
"""A column of Python values of several types, each as the JSON that we wrote for it."""
JSON_TEXT = pa.json_(pa.large_string())
"""A column that the user's table declares as JSON. Readers give it this storage, to tell it from `MIXED`."""
TEXT = pa.large_string()
_LINE_END = re.compile(r"[\r\n]\s*")
_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r])"  # noqa: RUF001
_SPECIAL = r'[-=+@＝＋－＠",;\t\r\n]'  # noqa: RUF001
_PLAIN_NUMBER = r"^ *[-+]([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)? *$"


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return json_output.text_or_encoded(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


def join(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """Row by row. A part is a column of text, or a string."""
    typed = [pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, separator)]
    return pc.binary_join_element_wise(*typed)


def join_lists(lengths: Array | list[int], texts: pa.Array, separator: str = ",") -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, texts), pa.scalar(separator, TEXT))


def _numbers(column: pa.Array) -> pa.Array:
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    texts = column.cast(TEXT)
    if pa.types.is_floating(column.type) and pc.all(pc.is_finite(column)).as_py() is False:
        texts = pc.replace_substring(pc.replace_substring(texts, "nan", "NaN"), "inf", "Infinity")
    return texts


def _as_one_line(text: str | None) -> str | None:
    """JSON text as it is, but for its line ends. Text that is not JSON after all becomes a string."""
    if text is None:
        return None
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return dumps(text)
    return _LINE_END.sub("", text)  # within a JSON string, a line end is always escaped


def as_json(column: pa.Array) -> pa.Array:
    if isinstance(column.type, pa.JsonType):  # within a list, even `MIXED` can be the user's
        texts = pa.array(map(_as_one_line, column.storage.to_pylist()), TEXT)
    elif is_numeric(column.type):
        texts = _numbers(column)
        if pa.types.is_floating(column.type):  # so that a reader does not take 2.0 for an integer
            texts = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), join(texts, ".0"), texts)
    elif is_list(column.type) and not column.null_count:
        texts = join("[", join_lists(pc.list_value_length(column).to_numpy(), as_json(column.flatten())), "]")
    elif pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
        texts = join('"', column.cast(TEXT), '"')
    else:
        texts = pa.array(map(dumps, nanoseconds.to_python(column)), TEXT)
    return texts.fill_null("null")


def as_text(column: pa.Array) -> pa.Array:
    """Strings as they are, and everything else as JSON."""
    if is_text(column.type):
        return column.cast(TEXT)
    if column.type == JSON_TEXT:
        return column.storage
    if is_numeric(column.type):
        return _numbers(column)
    return pa.array(map(_unquoted, as_json(column).to_pylist()), TEXT)


def _unquoted(text: str) -> str | None:
    """A JSON string without its quotes, None for null, and any other JSON as it is."""
    return json.loads(text) if text == "null" or text[0] == '"' else text


def _may_be_special(texts: pa.Array) -> bool:
    """One search through all cells takes far less time than one in each."""
    return bool(pc.match_substring_regex(join_lists([len(texts)], texts, ""), _SPECIAL)[0].as_py())


def as_csv(column: pa.Array) -> tuple[pa.Array, bool]:
    """The cells, and whether any had to be marked as text so that a spreadsheet does not run it."""
    texts = as_text(column).fill_null("")
    if is_numeric(column.type) or not _may_be_special(texts):
        return texts, False
    risky = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _PLAIN_NUMBER)
    )
    if is_marked := bool(pc.any(risky).as_py()):
        texts = pc.if_else(risky, join("'", texts), texts)
    special = pc.match_substring_regex(texts, r'[",;\t\r\n]')
    if pc.any(special).as_py():
        texts = pc.if_else(special, join('"', pc.replace_substring(texts, '"', '""'), '"'), texts)
    return texts, is_marked

"""Lists in text files: a name on each line, numbered lines, a small CSV, and `label_map.pbtxt`."""

from __future__ import annotations

import codecs
import re
from typing import Any

from sigserve.codecs.csv import records
from sigserve.recipes.side_file_names import Kind
from sigserve.recipes.step import RecipeError

_LONGEST_LINE = 300
_LONGEST_PLAIN_NAME = 40
_NUMBER_FIRST = re.compile(r"\s*([0-9]{1,9})(?:\s*[:,;=]\s*|[.)]?\s+(?:-\s+)?)(\S.*)")
_NUMBER_LAST = re.compile(r"(.*[^\s:,;=])[\s:,;=]{1,20}([0-9]{1,9})")
_PLAIN_NAME = re.compile(r"[^\W\d_][\w '&()+-]*")
_FILE_NAME = re.compile(r"\w\.(jpe?g|png|bmp|gif|wav|mp[34]|npy|xml|txt|csv)\b", re.IGNORECASE)
_LABEL_MAP = re.compile(r"(?:\s|#.*)*+item\s*:?\s*\{")
_LABEL_MAP_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.){0,1000}+"|'(?:[^'\\\n]|\\.){0,1000}+'|[{}]|[\w-]+""")
_JSON_WITH_HEADING = re.compile(r'(```|//|#).*\s+[{\[]\s*"[^"\n]+"')
_NAME_HEADINGS = (
    "display_name",
    "class",
    "class_name",
    "label",
    "label_name",
    "name",
    "signname",
    "category",
)


class LabelMap(dict[int, str]):
    """Names by number, from a form that only labels have."""


def looks_like_list(start: str) -> bool:
    """Whether the start of a large file could be a vocabulary or labels, and not a data set."""
    lines = start.split("\n")[:-1]
    is_varied = len(set(lines)) > 0.9 * len(lines)
    return bool(_LABEL_MAP.match(start)) or (is_varied and len(lines) > 200 and not _FILE_NAME.search(start))


def parse(content: str, kind: Kind | None) -> Any:
    """A list of names, names by number, or None."""
    if _LABEL_MAP.match(content):
        return _label_map(content)
    # Not `splitlines`: vocabularies have tokens that it would take for line ends.
    lines = re.split(r"\r\n|\r|\n", content.rstrip("\r\n"))
    if "[CLS]" in lines and "[UNK]" in lines:
        return lines
    if kind and _JSON_WITH_HEADING.match(content):
        raise RecipeError("It is not valid JSON: its first line is a comment or a fence. Remove that.")
    if kind == "tokenizer":
        return _words_with_numbers(lines) or lines
    lines = [line.strip() for line in content.rstrip().splitlines()]
    if len(lines) == 1 and kind:
        return [name.strip().strip("\"'") for name in lines[0].split(",")]
    filled = [line for line in lines if line]
    if not filled or max(map(len, filled)) > _LONGEST_LINE or _FILE_NAME.search(content):
        return None
    if kind == "labels":
        return _from_csv(filled) or _numbered(filled) or _unless_table(lines)
    if kind == "table":
        return _unless_table(filled)
    by_number = _numbered(lines)
    names = list(by_number.values()) if by_number else lines
    if all(_is_plain_name(name) for name in names) and (not by_number or 0 in by_number):
        return by_number or lines
    return None


def _is_plain_name(name: str) -> bool:
    return len(name) <= _LONGEST_PLAIN_NAME and name.count(" ") < 4 and bool(_PLAIN_NAME.fullmatch(name))


def _unless_table(lines: list[str]) -> list[str] | None:
    filled = [line for line in lines if line]
    for separator in ",\t;":
        counts = {line.count(separator) for line in filled}
        if 0 not in counts and len(counts) == 1 and not any(f"{separator} " in line for line in filled):
            return None
    # Windows doubles the line ends of a file that was opened as text and given "\r\n".
    return filled if not any(lines[1::2]) else lines


def _numbered(lines: list[str]) -> dict[int, str] | None:
    """Lines such as "0 cat", or else "cat 0". "10 dollars" and "Class 1" are names, not numbered lines."""
    first = [_NUMBER_FIRST.fullmatch(line) for line in lines]
    by_number = {int(found[1]): found[2].strip("\"', ") for found in first if found}
    if len(by_number) == len(lines) and min(by_number) <= 1 and max(by_number) < 1.5 * len(lines):
        return by_number
    last = [_NUMBER_LAST.fullmatch(line) for line in lines]
    by_number = {int(found[2]): found[1] for found in last if found}
    if sorted(by_number) == list(range(len(lines))) and len(set(by_number.values())) == len(lines):
        return by_number
    return None


def _words_with_numbers(lines: list[str]) -> dict[str, int] | None:
    found = [_NUMBER_LAST.fullmatch(line) for line in lines if len(line) <= _LONGEST_LINE]
    index = {each[1]: int(each[2]) for each in found if each}
    # Words with their frequencies look the same, but those repeat.
    is_index = len(set(index.values())) > 0.9 * len(lines)
    return index if is_index and max(index.values()) <= len(lines) + 3 else None


def _from_csv(lines: list[str]) -> dict[int, str] | None:
    """A table with a heading, whose first column counts the classes."""
    delimiter = max(records.DELIMITERS, key=lines[0].count)
    heading, *rows = (record.cells for record in records.split("\n".join([*lines, ""]), delimiter))
    heading = [name.strip().lower() for name in heading]
    column = next((heading.index(name, 1) for name in _NAME_HEADINGS if name in heading[1:]), None)
    if column is None or not all(len(row) > column and re.fullmatch("[0-9]{1,9}", row[0]) for row in rows):
        return None
    by_number = {int(row[0]): row[column] for row in rows}
    return by_number if len(by_number) == len(rows) else None


def _label_map(content: str) -> LabelMap:
    """The Object Detection API's text format. Items may hold key points, which have ids of their own."""
    tokens = [token for token in _LABEL_MAP_TOKEN.findall(content) if not token.startswith("#")]
    labels = LabelMap()
    item: dict[str, str] = {}
    depth = 0
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token == "{":
            depth += 1
        elif token == "}":
            depth -= 1
            if depth == 0:
                labels[_item_number(item, labels)] = _unquoted(item.get("display_name") or item["name"])
                item = {}
        elif depth == 1 and previous in ("id", "name", "display_name"):
            item[previous] = token
    if depth:
        raise RecipeError("Its braces do not match. Copy the label map again.")
    return labels


def _item_number(item: dict[str, str], labels: LabelMap) -> int:
    where = f"Item {len(labels) + 1} of the label map"
    if not re.fullmatch("[0-9]{1,9}", item.get("id", "")) or not item.keys() & {"name", "display_name"}:
        raise RecipeError(f"{where} needs an id and a name.")
    if int(item["id"]) in labels:
        raise RecipeError(f"{where} repeats the id {item['id']}. Give each item its own.")
    return int(item["id"])


def _unquoted(token: str) -> str:
    if token[0] not in "\"'":
        return token
    return codecs.escape_decode(token[1:-1].encode())[0].decode(errors="replace")

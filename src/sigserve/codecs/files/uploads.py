"""A request body that is no JSON: a file, a table, a sentence, or a multipart form of those."""

from __future__ import annotations

import dataclasses
import math
import re
from typing import NamedTuple

from sigserve import text
from sigserve.codecs.csv import whole
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.codecs.files import images
from sigserve.codecs.files.numpy_files import NPY_MAGIC
from sigserve.errors import InputError

MOST_PARTS = 4096
FORM = "multipart/form-data"
starts_as_json = re.compile(rb"\s*\{").match
# JSON behind a byte-order mark or a shell's quote, and a URL-encoded form, are mistakes and no sentences.
_MISTAKEN = re.compile(r"""\W*(\{\s*["'\w}\\]|\[\s*[\["{\d-])|\w+=\S*\Z""")
_GLANCE_BYTES = 1024
_TEXT_COLUMNS = ("text", "sentence", "review", "message", "comment", "tweet", "content", "body")
_DELIMITERS = ",;\t"


class Part(NamedTuple):
    """A whole body, or one field of a form."""

    data: bytes
    media_type: str = ""
    field: str = ""
    file_name: str | None = None

    @property
    def is_binary(self) -> bool:
        return self.data.startswith(NPY_MAGIC) or images.is_image(self.data)

    @property
    def is_csv(self) -> bool:
        is_named_so = (self.file_name or "").lower().endswith((".csv", ".tsv"))
        return not self.is_binary and (is_named_so or _is_csv_type(self.media_type))

    @property
    def title(self) -> str:
        name = self.file_name or self.field
        return f"The upload {text.quoted([name])}" if name else "The body"

    def _require_text(self) -> None:
        if self.is_binary:
            raise InputError(f"{self.title} is an image or a .npy file, and the model takes text or a table.")

    def as_table_text(self, reading: ReadOptions, notes: list[Note]) -> str:
        self._require_text()
        return whole.decode(self.title, self.data, reading, notes)

    def as_text(self) -> str:
        self._require_text()
        try:
            return text.decode(self.data)
        except UnicodeError as error:
            raise InputError(f"{self.title} is not text in UTF-8 or UTF-16. Send it as UTF-8.") from error


def _is_csv_type(media_type: str) -> bool:
    return media_type in ("text/csv", "application/csv", "text/tab-separated-values")


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_upload(body: bytes, content_type: str, takes: str) -> bool:
    """Clients label JSON in any way, so the content counts first. `takes` is what a recipe takes."""
    if starts_as_json(body):
        return False
    media_type = _media_type(content_type)
    if Part(body).is_binary or media_type == FORM or _is_csv_type(media_type):
        return True
    start = text.decode(body[:_GLANCE_BYTES], "replace")
    if not start.strip() or "json" in media_type or _MISTAKEN.match(start):
        return False
    if takes == "table":
        return any(delimiter in start for delimiter in _DELIMITERS)
    # A single word of no stated type is more likely a file's name, whose @ was forgotten.
    return takes == "text" and (media_type == "text/plain" or " " in start.strip())


def parts_of(body: bytes, content_type: str) -> list[Part]:
    part = Part(body, _media_type(content_type))
    return _form_parts(body, content_type) if part.media_type == FORM and not part.is_binary else [part]


def _form_parts(body: bytes, content_type: str) -> list[Part]:
    from python_multipart.multipart import Field, File, FormParser, parse_options_header

    parts: list[Part] = []
    is_whole = False

    def add(found: Field | File) -> None:
        if len(parts) == MOST_PARTS:
            raise InputError(f"The form has more than {MOST_PARTS:,} parts. Send fewer in each request.")
        if isinstance(found, File):
            found.file_object.seek(0)
            data, file_name = found.file_object.read(), (found.file_name or b"").decode(errors="replace")
        else:
            data, file_name = found.value or b"", None
        field = (found.field_name or b"").decode(errors="replace")
        parts.append(Part(data, _media_type(found.content_type or ""), field, file_name))

    def end() -> None:
        nonlocal is_whole
        is_whole = True

    advice = "Let the client write the Content-Type header with its boundary, as `curl -F file=@FILE` does."
    try:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        parser = FormParser(FORM, add, add, end, boundary, config={"MAX_MEMORY_FILE_SIZE": math.inf})
        parser.write(body)
        parser.finalize()
    except (ValueError, LookupError) as error:
        reason = text.one_line(text.shorten(str(error)))
        raise InputError(f"The body is no valid multipart form: {reason}. {advice}") from error
    if not (is_whole and parts):
        raise InputError(f"The multipart form is empty or cut short. {advice}")
    return parts


def sentences_of(part: Part, most_cells: int, reading: ReadOptions, notes: list[Note]) -> list[str]:
    """Any upload but a CSV is one text."""
    if not part.is_csv:
        return [part.as_text()]
    reading = dataclasses.replace(reading, expected=frozenset(_TEXT_COLUMNS))
    table = whole.read(part.title, part.as_table_text(reading, notes), reading, most_cells, is_all_text=True)
    notes += table.notes
    names = [name.lower() for name in table.names]
    likely = [name for name in _TEXT_COLUMNS if name in names]
    if likely and (len(likely) == 1 or likely[0] == "text"):
        return [row[names.index(likely[0])] for row in table.rows]
    first = table.names if table.has_names else table.rows[0]
    if not table.has_names and len(first) == 1 and " " in first[0]:
        return [row[0] for row in table.rows]
    raise InputError(
        f"{part.title} starts with {text.quoted(first)}. "
        'Give it a header, with the sentences in a column "text".'
    )

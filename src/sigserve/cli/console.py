"""Writing to the terminal. Whatever a model or a user supplied comes out as plain text."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from sigserve.doctor.findings import Finding, as_dict
from sigserve.system import installation
from sigserve.text import printable

Item = TypeVar("Item")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}


class _Handler(logging.Handler):
    """Writes to whatever `sys.stderr` is at that moment, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(printable(self.format(record)), file=sys.stderr, flush=True)


_handler = _Handler()


def set_up() -> None:
    # Windows would write to a file or a pipe in a code page, which spoils JSON and most of the world's text.
    encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    _handler.setFormatter(logging.Formatter("sigserve: %(message)s"))
    logger = logging.getLogger("sigserve")
    logger.addHandler(_handler)
    logger.propagate = False


def be_verbose() -> None:
    logging.getLogger("sigserve").setLevel(logging.DEBUG)


def say(text: str = "", style: str | None = None) -> None:
    text = printable(text)
    if style and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    print(text)


def note(text: str) -> None:
    logging.getLogger("sigserve").warning("%s", text)


def error(text: str) -> None:
    print(printable(f"error: {text}"), file=sys.stderr)


def table(rows: Iterable[Iterable[str]], indent: str = "  ") -> None:
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    for row in cells:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(document: object) -> None:
    def plain(value: object) -> object:
        if isinstance(value, Finding):
            return as_dict(value)
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return str(value)

    print(json.dumps(document, indent=2, default=plain))


def can_draw_progress() -> bool:
    return sys.stderr.isatty() and installation.has("rich")


def with_progress(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    if total < 2 or not can_draw_progress():
        yield from items
        return
    from rich.console import Console
    from rich.progress import track

    yield from track(items, description, total, console=Console(stderr=True), transient=True)

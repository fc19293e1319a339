"""What the reports that are written as one web page share."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from sigserve.errors import InputError
from sigserve.text import printable

_MOST_ROWS = 1000


def require_writable(file: str) -> None:
    """Before the work, which may take long. Only a page is ever replaced."""
    path = Path(file)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--html takes the name of a file in a folder that exists, and {file!r} is none.")
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise InputError(
            f"--html would replace {file}, which is no web page. Give a name that ends in .html."
        )


def save_page(title: str, body: Element, style_sheet: str, file: str) -> None:
    path = Path(file)
    unfinished = path.with_name(f".sigserve-{os.getpid()}.html")
    try:
        unfinished.write_bytes(_page(title, body, style_sheet).encode())
        unfinished.replace(path)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        raise InputError(f"{file} cannot be written: {error.strerror}.") from error


def _page(title: str, body: Element, style_sheet: str) -> str:
    static = resources.files("sigserve.page").joinpath("static")
    style = "".join(static.joinpath(name).read_text("utf-8") for name in ("theme.css", style_sheet))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": policy}),
        tag("title", title),
        tag("style", style),
    )
    document = tag("html", head, tag("body", body), lang="en")
    return f"<!doctype html>\n{tostring(document, 'unicode', method='html')}\n"


def table(rows: Sequence[Sequence[str]]) -> Element:
    """The first row is the heading."""
    heading = tag("tr", *(tag("th", cell) for cell in rows[0]))
    lines = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows[1 : _MOST_ROWS + 1])
    return tag("div", tag("table", heading, *lines), kind="card scrolls")


def tag(name: str, /, *children: Element | str, kind: str = "", **attributes: str) -> Element:
    """Strings become text, which the serializer escapes."""
    element = Element(name, attributes)
    if kind:
        element.set("class", kind)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element

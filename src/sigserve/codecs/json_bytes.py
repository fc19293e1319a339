"""Bytes in JSON: a string stands for its UTF-8, and `{"b64": ...}` for anything."""

from __future__ import annotations

import binascii
import re
from typing import Any

from sigserve.codecs.json_document import invalid
from sigserve.errors import InputError

_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/=]")


def is_base64(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def to_bytes(value: str | dict[str, Any]) -> bytes:
    if isinstance(value, str):
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeEncodeError as error:
            raise InputError("JSON Parse error: The surrogate pair in string is invalid.") from error
    if not is_base64(value):
        raise invalid(value, "not formatted correctly for base64 data")
    text = "".join(value["b64"].split())
    try:
        return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError as error:
        problem = InputError("Unable to base64 decode")
        problem.advise(_base64_advice(text))
        raise problem from error


def _base64_advice(text: str) -> str:
    stray = _NOT_BASE64.search(text)
    if text.startswith("data:"):
        return "Send only what follows the comma of the data: URL."
    if text.startswith("b'"):
        return "This is the repr of a Python bytes object. Send base64.b64encode(data).decode()."
    if stray and stray[0] in "-_":
        return (
            'It is in the URL-safe alphabet. "b64" takes the standard one: replace "-" by "+" and "_" by "/".'
        )
    return (
        f"The character {stray[0]!r} at position {stray.start()} is not base64."
        if stray
        else "Its length or padding is wrong."
    )

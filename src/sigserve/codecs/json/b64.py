"""Bytes as the stock server writes them in JSON. This needs no NumPy, which `show` does without."""

import base64


def encoded(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}

"""Image files as the pixels that a numeric input takes."""

from __future__ import annotations

import io
import warnings
from typing import Literal

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.errors import InputError
from sigserve.model import shapes
from sigserve.model.shapes import Shape

PixelRange = Literal["0..1", "0..255", "-1..1"]
_MAGIC = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_MODES = {1: "L", 3: "RGB", 4: "RGBA", -1: "RGB"}


def is_image(head: bytes) -> bool:
    is_bitmap = head.startswith(b"BM") and head[6:10] == bytes(4)
    return head.startswith(_MAGIC) or is_bitmap or (head.startswith(b"RIFF") and head[8:12] == b"WEBP")


def to_pixels(data: bytes, shape: Shape, place: object) -> Array:
    """One image as uint8, upright, and resized and arranged to fit `shape`."""
    from PIL import Image, ImageOps

    sizes = (-1, -1, -1, 3) if shape is None else shape
    is_single = len(sizes) == 3 and sizes[2] in (1, 3, 4)
    inner = sizes if is_single or len(sizes) == 2 else sizes[1:]
    channels_first = len(inner) == 3 and inner[2] not in (1, 3, 4) and inner[0] in (1, 3, 4)
    if channels_first:
        inner = (*inner[1:], inner[0])
    if len(sizes) not in (3, 4) or (inner[2:] or (1,))[0] not in _MODES:
        raise InputError(
            f"{place} is an image, and an input of shape {shapes.describe(shape)} has no place for its "
            "rows, columns and colours."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
            if image.mode.startswith("I;16"):  # converting would clip, not scale
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert(_MODES[(inner[2:] or (1,))[0]])
    except (
        OSError,
        ValueError,
        SyntaxError,
        Image.DecompressionBombError,
        Image.DecompressionBombWarning,
    ) as error:
        raise InputError(f"{place} is an image that cannot be read: {error}") from error
    size = (inner[1] if inner[1] > 0 else image.width, inner[0] if inner[0] > 0 else image.height)
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    if len(inner) == 3:
        pixels = pixels.reshape(size[1], size[0], -1)
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    return pixels if is_single else pixels[np.newaxis]


def scale(pixels: Array, to: PixelRange) -> Array:
    return {"0..1": pixels / 255, "0..255": pixels, "-1..1": pixels / 127.5 - 1}[to]

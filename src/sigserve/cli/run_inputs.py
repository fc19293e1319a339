"""Read the `KEY=VALUE` arguments of `sigserve run`."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast, get_args

from sigserve import text
from sigserve.cli import console, numpy_expressions, run_tables
from sigserve.codecs.files import images, numpy_files, request_files
from sigserve.codecs.json import json_bytes
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.features import Content, string_contents
from sigserve.model.model import Model
from sigserve.model.signature import Signature, TensorSpec
from sigserve.text import quoted

_KEY = re.compile(r"([^\s=\[\]{}()'\"@]+)=(.*)", re.DOTALL)
_FILE_NAME = re.compile(
    r"[^\s\[\]{}()'\"]*\.(npy|npz|jsonl?|txt|csv|jpe?g|png|gif|bmp|webp|tiff?)", re.IGNORECASE
)
_SENTENCE = re.compile(r"[^\W\d_][^()\[\]{}]*")


class InputReader:
    """Turns the arguments into values by input key. How each is read depends on the input's type."""

    def __init__(self, model: Model, signature: Signature, pixel_range: str | None, strict: bool) -> None:
        self._signature = signature
        self._pixel_range = pixel_range
        self._strict = strict
        self._contents = string_contents(model, signature)
        self.has_scaled_pixels = False

    def read(self, items: Sequence[str]) -> dict[str, Any]:
        given: dict[str, Any] = {}
        for item in items:
            keyed = None if os.path.isfile(item) else _KEY.fullmatch(item)
            found = {keyed[1]: self._value(keyed[1], keyed[2])} if keyed else self._unnamed(item)
            if repeated := given.keys() & found.keys():
                raise InputError(f"Input {quoted(sorted(repeated))} is given twice.")
            given |= found
        return given

    def _unnamed(self, item: str) -> dict[str, Any]:
        keys = list(self._signature.inputs)
        value = self._value(keys[0] if len(keys) == 1 else "", item)
        return dict(request_files.to_inputs(request_files.from_json(value).body, self._signature))

    def _value(self, key: str, source: str) -> Any:
        spec = self._signature.dense_inputs.get(key) or self._signature.inputs.get(key)
        if source.startswith("@") or os.path.isfile(source) or _FILE_NAME.fullmatch(source):
            return self._from_file(key, spec, Path(source.removeprefix("@")).expanduser())
        takes_text = spec is not None and spec.dtype is dtypes.STRING
        if spec and takes_text and not source.lstrip().startswith(("[", "{", '"', "'", "np.", "numpy.")):
            return _batched(source, spec)
        try:
            value = json.loads(source)
        except (ValueError, RecursionError):
            value = _expression(source)
        if spec and (isinstance(value, str | bytes) or json_bytes.is_base64(value)):
            return _batched(value, spec)
        return value

    def _from_file(self, key: str, spec: TensorSpec | None, path: Path) -> Any:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
        content = self._contents.get(key, Content())
        if numpy_files.is_numpy(data):
            return self._from_numpy(key, numpy_files.load(path))
        is_image = images.is_image(data)
        is_json = path.suffix.lower() == ".json"
        if spec and spec.dtype is dtypes.STRING and (is_image or not (is_json or content.features)):
            return _batched(_as_string(data, content), spec)
        if spec and is_image:
            return self._pixels(key, spec, data, path)
        if is_image:
            raise InputError(
                f"Write KEY={path}: signature {quoted([self._signature.key])} takes "
                f"{self._signature.describe_inputs()}."
            )
        start = text.decode(data, "replace").lstrip()[:1]
        if spec and start not in ("[", "{") and (not is_json or start.isdigit()):
            return run_tables.numbers(path, data, key, spec, self._signature, self._strict)
        if not key and path.suffix.lower() in (".csv", ".tsv"):
            return run_tables.columns(path, data, self._signature, self._strict)
        documents = request_files.parse_json(data, path)
        return self._own_part(key, documents[0]) if len(documents) == 1 else documents

    def _own_part(self, key: str, document: Any) -> Any:
        """A file that is given for one input may hold a whole request."""
        if not key or not isinstance(document, dict):
            return document
        body = request_files.from_json(document).body
        is_request = body.keys() in ({"instances"}, {"inputs"}) or key in body
        if not is_request or self._contents.get(key, Content()).features:
            return document
        return request_files.to_inputs(body, self._signature).get(key, document)

    def _from_numpy(self, key: str, loaded: Any) -> Any:
        if not isinstance(loaded, dict) or not key:
            return loaded
        if key not in loaded and len(loaded) != 1:
            raise InputError(
                f"The archive for input {quoted([key])} has no array of that name, but {quoted(loaded)}."
            )
        return loaded.get(key, next(iter(loaded.values())))

    def _pixels(self, key: str, spec: TensorSpec, data: bytes, path: Path) -> Any:
        pixels = images.to_pixels(data, spec.shape, path)
        if spec.dtype.kind != "float":
            return pixels
        if self._pixel_range is None:
            advice = "Choose with --pixel-range: 0..1, 0..255 or -1..1."
            if self._strict:
                raise InputError(
                    f"The model does not say what range of pixel values {quoted([key])} takes. {advice}"
                )
            console.note(
                f"{path} is given as RGB pixels from 0 to 1, which is a guess: "
                f"models do not record their range. {advice}"
            )
        self.has_scaled_pixels = True
        if self._pixel_range not in (None, *get_args(images.PixelRange)):
            raise InputError(f"--pixel-range {self._pixel_range} is for a recipe. Give {path} with no KEY=.")
        return images.scale(pixels, cast("images.PixelRange", self._pixel_range or "0..1"))


def _expression(source: str) -> Any:
    try:
        return numpy_expressions.evaluate(source)
    except InputError as error:
        if _SENTENCE.fullmatch(source) and not source.startswith(("np.", "numpy.")):
            error.advise(
                "The input takes numbers. For a sentence, name the model's tokenizer with --tokenizer."
            )
        raise


def _batched(value: object, spec: TensorSpec) -> object:
    """One string as a batch of one, with the rank of the input."""
    for _ in range(1 if spec.shape is None else len(spec.shape)):
        value = [value]
    return value


def _as_string(data: bytes, content: Content) -> bytes:
    """A file's bytes; text as UTF-8, without the mark that some editors put first."""
    if content.decodes_base64 and images.is_image(data):
        return base64.urlsafe_b64encode(data)
    try:
        return data if images.is_image(data) or content.decodes_image else text.decode(data).encode()
    except UnicodeError:
        return data

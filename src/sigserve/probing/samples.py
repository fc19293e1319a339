"""Made-up inputs that fit a signature, as plain JSON values. Nothing here needs NumPy."""

from __future__ import annotations

import base64
import math
import random
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, count, takewhile
from typing import Any

from sigserve.codecs.json.b64 import encoded
from sigserve.errors import InputError
from sigserve.model import dtypes, tensors
from sigserve.model.dtypes import DType
from sigserve.model.features import Content, string_contents
from sigserve.model.graph import PASS_THROUGH_OPS, Tensor, Use, data_inputs
from sigserve.model.model import Model
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, REGRESS, Signature, TensorSpec

MOST_ELEMENTS = 20_000_000
_IMAGE_SIDE = 96  # Inception and Xception take nothing below 75
_SEQUENCE_LENGTH = 8
_LARGE_IMAGE_SIDE, _LARGE_SEQUENCE_LENGTH = 224, 256
_DEEPEST_CONCATENATION = 4
_WORDS = ("example", "hello world", "the quick brown fox", "a")
_ROUND_VALUES: dict[str, float | str] = {"int": 1, "string": _WORDS[0]}
_TAKES_A_SCALAR = re.compile(r"Decode(Jpeg|Png|Image|Gif|Bmp|Wav)|ParseSingleExample")
_KEEPS_SHAPE = PASS_THROUGH_OPS | {"Cast", "Sub", "Mul", "RealDiv", "Add", "AddV2"}


class Sampler:
    """Makes up inputs. Without a seed they are round and easy to read; with one they are random."""

    def __init__(
        self, model: Model, signature: Signature, seed: int | None = None, rows: int = 1, large: bool = False
    ) -> None:
        self._side = _LARGE_IMAGE_SIDE if large else _IMAGE_SIDE
        self._length = _LARGE_SEQUENCE_LENGTH if large else _SEQUENCE_LENGTH
        self._model, self._signature, self._rows = model, signature, rows
        self._random = None if seed is None else random.Random(seed)
        self._contents = string_contents(model, signature)

    def inputs(self) -> dict[str, Any]:
        """A value for each input, as the columnar form of REST takes it."""
        values: dict[str, Any] = {}
        for whole, keys in _spelled_out_values(self._signature):
            value = self._value("", whole)
            parts = _ragged_parts(value, len(keys) - 1) if whole.layout == "ragged" else value.values()
            values.update(zip(keys, parts, strict=True))
        inputs = self._signature.inputs
        return {key: values[key] if key in values else self._value(key, inputs[key]) for key in inputs}

    def largest_input(self) -> int:
        """The most elements that a dense input would have, without making them."""
        specs = self._signature.inputs.values()
        return max((math.prod(self._shape(spec)) for spec in specs if not spec.parts), default=0)

    def request(self) -> tuple[str, dict[str, Any]]:
        """The REST verb and body that suit the signature best."""
        signature = self._signature
        body: dict[str, Any] = {} if signature.key == DEFAULT_KEY else {"signature_name": signature.key}
        content = self._contents.get("inputs")
        verb = {CLASSIFY: "classify", REGRESS: "regress"}.get(signature.method)
        answers = {"outputs"} if verb == "regress" else {"classes", "scores"}
        fits_verb = len(signature.inputs) == 1 and signature.outputs.keys() <= answers
        if verb and fits_verb and content and content.features:
            return verb, body | {"examples": [self._features(content)]}
        return "predict", body | {"inputs": self.inputs()}

    def _value(self, key: str, spec: TensorSpec) -> Any:
        if spec.layout == "sparse":
            shape = self._sparse_shape(spec)
            indices = [[row, *[0] * (len(shape) - 1)] for row in range(shape[0])]
            values = [self._element(spec.dtype) for _ in indices]
            return {"indices": indices, "values": values, "dense_shape": shape}
        if spec.layout == "composite":
            return {name: self._value(name, part) for name, part in spec.parts.items()}
        content = self._contents.get(key, Content())
        shape = self._shape(spec)
        if (size := math.prod(shape)) > MOST_ELEMENTS:
            raise InputError(f'Input "{key}" has {size:,} elements, too many to make up. Give it a value.')
        if spec.dtype is dtypes.STRING:
            return _nest(shape, lambda: self._string(content))
        if self._random is None:
            return _filled(shape, self._element(spec.dtype))
        return _nest(shape, lambda: self._element(spec.dtype))

    def _shape(self, spec: TensorSpec) -> list[int]:
        shape = self._shape_from_use(spec) if spec.shape is None else spec.shape
        if shape == (-1, -1, 3) and spec.dtype.name == "uint8":
            return [self._side, self._side, 3]  # one image, with no batch axis
        if len(shape) >= 4:  # a batch of images, with the channels last
            usual = [self._rows, *[self._side] * (len(shape) - 2), 3]
        else:
            usual = [self._rows, self._length, self._length]
        return [size if size >= 0 else usual[axis] for axis, size in enumerate(shape)]

    def _shape_from_use(self, spec: TensorSpec) -> tuple[int, ...]:
        """For an input of unknown rank: what the first layer's weights ask for."""
        if spec.layout == "ragged":
            return (-1,) * len(spec.parts)
        if (traits := self._model.traits.get(self._signature.key)) and spec.tensor in traits.input_shapes:
            return traits.input_shapes[spec.tensor]
        return self._asked_of(Tensor.parse(spec.tensor)) if spec.tensor else (-1,)

    def _asked_of(self, tensor: Tensor, depth: int = 0) -> tuple[int, ...]:
        graph = self._model.graph
        for body, use in graph.follow(tensor, _KEEPS_SHAPE):
            op = use.node.op
            if _TAKES_A_SCALAR.fullmatch(op):
                return ()
            if op in ("Concat", "ConcatV2") and body is graph and depth < _DEEPEST_CONCATENATION:
                return self._share_of(use, self._asked_of(Tensor(use.node.name), depth + 1))
            if use.slot != 0 or len(use.node.input) < 2 or body is not graph:
                continue
            weights = tensors.weight_shape(graph, use.node.input[1]) or ()
            if op == "MatMul" and len(weights) == 2:
                is_transposed = "transpose_b" in use.node.attr and use.node.attr["transpose_b"].b
                return (-1, weights[1] if is_transposed else weights[0])
            if op == "Conv2D" and len(weights) == 4:
                return (-1, -1, -1, weights[2])
            if op == "Reshape" and (target := tensors.constant(graph, use.node.input[1])):
                return tuple(target)
        return (-1,)

    def _share_of(self, use: Use, whole: tuple[int, ...]) -> tuple[int, ...]:
        """One piece of a concatenation. Pieces of unknown width share what the others leave."""
        graph, inputs = self._model.graph, list(enumerate(data_inputs(use.node)))
        axis = tensors.scalar(graph, inputs.pop(0 if use.node.op == "Concat" else -1)[1])
        if axis not in (-1, len(whole) - 1) or len(whole) < 2 or whole[-1] < 0:
            return whole
        widths = {slot: (tensors.shape_of(graph, Tensor.parse(name)) or (-1,))[-1] for slot, name in inputs}
        unknown = [slot for slot, width in widths.items() if width < 0 or slot == use.slot]
        left = whole[-1] - sum(width for slot, width in widths.items() if slot not in unknown)
        return (*whole[:-1], left - len(unknown) + 1 if use.slot == unknown[0] else 1)

    def _sparse_shape(self, spec: TensorSpec) -> list[int]:
        if spec.shape:
            return self._shape(spec)
        graph = self._model.graph
        for body, use in graph.follow(Tensor.parse(spec.parts["values"].tensor)):
            is_product = use.node.op == "SparseTensorDenseMatMul" and body is graph
            if is_product and (weights := tensors.weight_shape(graph, use.node.input[3])):
                return [self._rows, weights[0]]
        return [self._rows, _SEQUENCE_LENGTH]

    def _element(self, dtype: DType) -> bool | float | str:
        # Small non-negative values are valid as ids, lengths and pixels alike.
        if dtype.kind == "bool":
            return False
        if self._random is None:
            return _ROUND_VALUES.get(dtype.kind, 0.5)
        if dtype.kind == "int":
            return self._random.randint(0, 255) if dtype.name == "uint8" else self._random.choice((1, 1, 0))
        if dtype.kind == "string":
            return self._random.choice(_WORDS)
        return round(self._random.uniform(0.01, 0.99), 3)

    def _string(self, content: Content) -> object:
        if content.features:
            from sigserve.codecs import examples

            return encoded(examples.serialize(self._features(content), content.features))
        if content.decodes_image or content.decodes_base64:
            return self._file(content)
        return self._element(dtypes.STRING)

    def _file(self, content: Content) -> str | dict[str, str]:
        data = _WORDS[0].encode()
        if content.decodes_image:
            data = _png(self._random.randrange(256) if self._random else 128)
        return base64.urlsafe_b64encode(data).decode() if content.decodes_base64 else encoded(data)

    def _features(self, content: Content) -> dict[str, Any]:
        texts = [feature.name for feature in content.features if feature.dtype is dtypes.STRING]
        likely = [name for name in texts if any(word in name.lower() for word in ("encoded", "bytes", "raw"))]
        images = (likely or texts) if content.decodes_image else []
        return {
            feature.name: [
                self._file(content) if feature.name in images else self._element(feature.dtype)
                for _ in range(math.prod(map(abs, feature.shape or ())))
            ]
            for feature in content.features
        }


def _spelled_out_values(signature: Signature) -> Iterator[tuple[TensorSpec, list[str]]]:
    """Dense inputs that are the parts of one sparse or ragged value, and so have to fit each other."""
    inputs = signature.inputs
    for key, values in inputs.items():
        if not key.endswith("values") or values.parts:
            continue
        prefix = key.removesuffix("values")
        shape_key = next((k for k in (f"{prefix}dense_shape", f"{prefix}shape") if k in inputs), None)
        splits = list(takewhile(inputs.__contains__, (f"{prefix}row_splits_{n}" for n in count())))
        if shape_key and f"{prefix}indices" in inputs:
            rank = max((inputs[shape_key].shape or (-1,))[0], (inputs[f"{prefix}indices"].shape or (-1,))[-1])
            shape = (-1,) * rank if rank > 0 and rank != 2 else None
            whole = TensorSpec("", values.dtype, shape, "sparse", {"values": values})
            yield whole, [f"{prefix}indices", key, shape_key]
        elif splits:
            shape = (-1,) * (len(splits) + 1) + (values.shape or ())[1:]
            yield TensorSpec("", values.dtype, shape, "ragged"), [key, *splits]


def _ragged_parts(rows: list[Any], levels: int) -> list[list[Any]]:
    splits = []
    for _ in range(levels):
        splits.append([0, *accumulate(map(len, rows))])
        rows = list(chain.from_iterable(rows))
    return [rows, *splits]


def _nest(shape: Sequence[int], element: Callable[[], object]) -> object:
    return [_nest(shape[1:], element) for _ in range(shape[0])] if shape else element()


def _filled(shape: Sequence[int], element: object) -> object:
    """As `_nest` with one value, and several times as quick."""
    if len(shape) > 2:
        return [_filled(shape[1:], element) for _ in range(shape[0])]
    if len(shape) == 2:
        return [[element] * shape[1] for _ in range(shape[0])]
    return [element] * shape[0] if shape else element


def _png(shade: int) -> bytes:
    """A plain image. TensorFlow's JPEG decoder takes PNG too."""

    def chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", _IMAGE_SIDE, _IMAGE_SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes([shade]) * 3 * _IMAGE_SIDE) * _IMAGE_SIDE, 9)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")

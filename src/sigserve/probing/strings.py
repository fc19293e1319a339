"""Made-up text, tf.Examples and images for trials. Unknown words would all get the same answer."""

from __future__ import annotations

import base64
import io
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from sigserve.analysis.lookups import Field
from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.model import dtypes
from sigserve.model.features import Content, Feature, string_contents
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.probing.probes import Feeds, Prober, sampled
from sigserve.probing.variations import Draw, as_type
from sigserve.protos.core import Example

_PLAIN_WORDS = b"the quick brown fox jumps over a lazy dog and it was not very good at all".split()
_ODD_TEXTS = (b"", b" ", b"?!", b"Zqxjk", "naïve 東京".encode(), b"\xff\xfe")
_MOST_WORDS, _LONG_TEXT, _LONG_LIST = 30, 600, 20
_MOST_MISSING = 12
_IMAGE_SIDE = 96
_LISTS = {"float": "float_list", "int": "int64_list", "string": "bytes_list"}

Values = Callable[[Field, dtypes.DType, int], Sequence[Any] | None]
"""Gives so many values for a field, or None to leave them to the ordinary draw."""


class Known(NamedTuple):
    """Some of the keys of a model's lookup tables."""

    by_field: Mapping[Field, Sequence[Sequence[bytes]]] = {}
    """For a field that is looked up as it is: one list for all its values, or one for each value of a row."""
    words: Sequence[bytes] = ()
    numbers: Sequence[int] = ()


class StringProber(Prober):
    """For a signature with strings or sparse values among its inputs.

    A field is an input, or a feature of its records. One that the model takes in no made-up form, such as a
    date, keeps the values that it has in `examples`.
    """

    def __init__(
        self,
        model: Model,
        signature: Signature,
        examples: Sequence[Feeds],
        known: Known,
        accepts: Callable[[Feeds], bool],
    ) -> None:
        """The model has taken the first of `examples`."""
        super().__init__(signature, examples[0])
        self._model, self._signature, self._examples, self._known = model, signature, examples, known
        self._words = known.words or _PLAIN_WORDS
        contents = string_contents(model, signature)
        tensors = {key: spec.parts.get("values", spec) for key, spec in signature.inputs.items()}
        self._strings = {
            key: (spec.tensor, contents.get(key, Content()))
            for key, spec in tensors.items()
            if spec.dtype is dtypes.STRING
        }
        self._structure = self.shapes.keys() - {spec.tensor for spec in tensors.values()}
        fields: list[Field] = []
        for key, (_, content) in self._strings.items():
            fields += [Field(key, feature.name) for feature in content.features] or [Field(key)]
        self._varied = set(fields)
        if not accepts(self.ordinary(8)):
            self._varied = {field for field in fields if self._may_vary(field, accepts)}

    def _may_vary(self, field: Field, accepts: Callable[[Feeds], bool]) -> bool:
        self._varied = {field}
        return accepts(self.ordinary(8))

    def ordinary(self, rows: int, longer: int = 0) -> dict[str, Array]:
        return self._drawn(rows, longer, lambda *_: None)

    def unusual(self, rows: int) -> Iterator[dict[str, Array]]:
        """Inputs whose first row has odd or long text, long lists or missing features, or is no record."""
        changes = [self._with_text(text) for text in _ODD_TEXTS]
        changes += [self._with_text(self._text(_LONG_TEXT)), self._with_text(self._text(3).upper())]
        names = [Field(key, each.name) for key, (_, held) in self._strings.items() for each in held.features]
        changes += [
            self._without(names[index]) for index in self.random.permutation(len(names))[:_MOST_MISSING]
        ]
        firsts = [self._drawn(1, 0, change) for change in changes]
        if names:
            firsts.append(self._drawn(1, 0, lambda *_: None, _LONG_LIST))
            firsts += [self._with_records(record) for record in (b"", b"no record")]
        for first in firsts:
            if rows == 1 or self._structure:
                yield first
            else:
                feeds = self.ordinary(rows)
                for tensor, _ in self._strings.values():
                    if feeds[tensor].ndim:
                        feeds[tensor][:1] = first[tensor][:1]
                yield feeds

    @staticmethod
    def _with_text(text: bytes) -> Values:
        return lambda _, dtype, count: [text] * count if dtype is dtypes.STRING else None

    @staticmethod
    def _without(missing: Field) -> Values:
        return lambda field, *_: [] if field == missing else None

    def _with_records(self, record: bytes) -> dict[str, Array]:
        feeds = self.ordinary(1)
        for tensor, content in self._strings.values():
            if content.features:
                feeds[tensor][...] = record
        return feeds

    def spread(self, rows: int, limit: int, is_signed: bool) -> dict[str, Array]:
        """The second try, which is not signed, leaves the records' integers alone, since they may be ids."""
        feeds, numeric = super().spread(rows, limit, is_signed), self._numeric_features()
        if chosen := [field for field, each in numeric if is_signed or each.dtype.kind == "float"]:
            drawn = self._with_numbers(rows, lambda shape: self.random.uniform(0, limit, shape), chosen)
            feeds |= {tensor: drawn[tensor] for tensor, held in self._strings.values() if held.features}
        return feeds

    def filled(self, rows: int, draw: Draw) -> Iterator[dict[str, Array]]:
        """The numbers within records come first: all the floats, and all the integers."""
        for dtype in dict.fromkeys(feature.dtype for _, feature in self._numeric_features()):
            yield self._with_numbers(
                rows, draw, [f for f, each in self._numeric_features() if each.dtype is dtype]
            )
        yield from super().filled(rows, draw)

    def spiked(self, rows: int, value: float) -> Iterator[dict[str, Array]]:
        fitting = [
            f for f, each in self._numeric_features() if each.dtype.kind == "float" or math.isfinite(value)
        ]
        for index in self.random.permutation(len(fitting))[:4]:
            yield self._with_numbers(rows, lambda shape: np.full(shape, value), [fitting[index]])
        yield from super().spiked(rows, value)

    def _numeric_features(self) -> list[tuple[Field, Feature]]:
        return [
            (Field(key, feature.name), feature)
            for key, (_, content) in self._strings.items()
            for feature in content.features
            if feature.dtype is not dtypes.STRING
        ]

    def _with_numbers(self, rows: int, draw: Draw, fields: Sequence[Field]) -> dict[str, Array]:
        def values(field: Field, dtype: dtypes.DType, count: int) -> Sequence[Any] | None:
            return as_type(draw((count,)), arrays.numpy_type(dtype)).tolist() if field in fields else None

        return self._drawn(rows, 0, values)

    def _numeric(self) -> list[str]:
        return [name for name in super()._numeric() if name not in self._structure]

    def _drawn(self, rows: int, longer: int, special: Values, list_length: int = 0) -> dict[str, Array]:
        if self._structure:  # the parts of a sparse value have to fit each other
            feeds = sampled(self._model, self._signature, int(self.random.integers(2**31)), rows)
        else:
            feeds = super().ordinary(rows, longer)
        for key, (tensor, content) in self._strings.items():
            shape, field = feeds[tensor].shape, Field(key)
            count = math.prod(shape)
            if content.features:
                values = [self._record(key, special, list_length) for _ in range(count)]
            else:
                values = list(special(field, dtypes.STRING, count) or self._input_values(key, count))
            feeds[tensor] = arrays.strings(values, shape)
        return feeds

    def _input_values(self, key: str, count: int) -> Sequence[bytes]:
        if Field(key) in self._varied:
            return self._values(Field(key), dtypes.STRING, count)
        return list(itertools.islice(itertools.cycle(self._real(key)), count))

    def _real(self, key: str) -> list[bytes]:
        """The strings of one of the examples."""
        return list(self._one_of(self._examples)[self._strings[key][0]].flat) or [b""]

    def _record(self, key: str, special: Values, list_length: int) -> bytes:
        try:
            record = Example.FromString(self._one_of(self._real(key)))
        except DecodeError:
            record = Example()
        # All lists are as long, since one may hold the weights of another.
        list_length = list_length or self._one_of((1, 1, 1, 2, 3))
        for feature in self._strings[key][1].features:
            field = Field(key, feature.name)
            sizes = [list_length if size < 0 else size for size in feature.shape or ()]
            count = list_length if feature.shape is None else math.prod(sizes)
            values = special(field, feature.dtype, count)
            if values is None and field in self._varied:
                values = self._values(field, feature.dtype, count)
            if values is not None:
                record.features.feature.pop(feature.name, None)
            if values:
                getattr(record.features.feature[feature.name], _LISTS[feature.dtype.kind]).value.extend(
                    values
                )
        return record.SerializeToString(deterministic=True)

    def _values(self, field: Field, dtype: dtypes.DType, count: int) -> Sequence[Any]:
        if dtype.kind == "float":
            return list(self.random.uniform(0.01, 0.99, count).tolist())
        if dtype.kind == "int":
            return [self._one_of(self._one_of((self._known.numbers or (2,), (0, 1)))) for _ in range(count)]
        if columns := self._known.by_field.get(field):
            return [self._one_of(columns[place % len(columns)] or self._words) for place in range(count)]
        content = self._strings[field.key][1]
        if content.decodes_image:
            values = [self._image() for _ in range(count)]
        else:
            values = [self._text(int(self.random.integers(1, _MOST_WORDS))) for _ in range(count)]
        return list(map(base64.urlsafe_b64encode, values)) if content.decodes_base64 else values

    def _text(self, length: int) -> bytes:
        return b" ".join(self._words[index] for index in self.random.integers(len(self._words), size=length))

    def _image(self) -> bytes:
        """Patches of colour, as a PNG, which TensorFlow's JPEG decoder takes too."""
        from PIL import Image

        patches, file = self.random.integers(0, 256, (6, 6, 3), np.uint8), io.BytesIO()
        Image.fromarray(patches).resize((_IMAGE_SIDE, _IMAGE_SIDE)).save(file, "PNG", compress_level=1)
        return file.getvalue()

    def _one_of(self, choices: Sequence[Any]) -> Any:
        return choices[int(self.random.random() * len(choices))]

"""What a bundle's manifest holds. The names of the fields are a stored format, which VERSION numbers."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import sys
import types
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sigserve.errors import Code, UnreadableModel
from sigserve.formats.bundle import VERSION_KEY
from sigserve.formats.bundle.checksums import damaged, read_text

VERSION = 1
EngineName = Literal["onnxruntime", "litert"]
_BASE64 = r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_hints_of = functools.cache(typing.get_type_hints)


@dataclass(kw_only=True)
class Build:
    """One converted file, and the inputs on which it gave TensorFlow's answers. It gets no others.

    Its inputs and outputs are those of its program, by position.
    """

    engine: EngineName
    file: str
    shapes: list[list[int]]
    """Of each input, with -1 for a free size."""
    has_ties: bool = False
    """Whether it has one more output, which flags the rows that lie near a tie."""
    largest_float: float | None = None
    largest_integer: float | None = None
    shortest: int = 1
    """The least size of a free axis other than the first."""
    takes_non_finite: bool = True
    takes_empty: bool = True
    takes_no_rows: bool = False
    """Whether the first axis may be the empty one too, as in the parts of a sparse value."""
    takes_unequal_sizes: bool = True
    """Whether the inputs may differ in the size of a free axis."""


@dataclass(kw_only=True)
class Tier:
    """The build that was fastest from so many rows on."""

    fewest_rows: int
    build: int
    is_threaded: bool


@dataclass(kw_only=True)
class Sample:
    """A request with TensorFlow's answer, as a PredictionLog whose keys are the names of tensors."""

    file: str
    scales: list[float] = field(default_factory=list)
    """For each output, the factor on the absolute tolerance."""
    error: str = ""
    """TensorFlow's words, if it refused the request."""
    is_empty: bool = False
    """It holds no values, so all requests of its shapes have this answer."""


@dataclass(kw_only=True)
class ShapeError:
    """TensorFlow's words for an input of this rank, or with this axis wrong. `$` starts a size."""

    input: int
    rank: int
    axis: int | None
    message: str
    more_axes: list[int] = field(default_factory=list)
    """Further axes that are wrong with it."""
    size: str = ""
    """Set if the words hold only where the wrong size is "one", a "multiple" of the right one, or "other"."""


@dataclass(kw_only=True)
class IndexRange:
    """The values that an input may have as an index, with TensorFlow's words for one below and one above."""

    input: int
    column: int | None = None
    """Set if the input is a matrix, of which only this column has the range."""
    size: int
    below: str
    above: str


@dataclass(kw_only=True)
class StoredFeature:
    """A feature of a tf.Example input."""

    name: str
    dtype: str
    shape: list[int] | None
    """None for a sparse one. A first size of -1 is a list of any length, which is padded."""
    default: list[float | int | str] = field(default_factory=list)
    """Strings are in base64."""

    @property
    def is_whole(self) -> bool:
        """Whether its type is one that a record can hold, and its default is of that type."""
        if self.shape and self.shape[0] == -1 and not self.default:
            return False
        if self.dtype == "string":
            return all(isinstance(each, str) and re.fullmatch(_BASE64, each) for each in self.default)
        if self.dtype == "int64":
            return all(isinstance(each, int) and -(2**63) <= each < 2**63 for each in self.default)
        return self.dtype == "float32" and all(map(_is_float, self.default))


@dataclass(kw_only=True)
class Parser:
    """The parsing that comes before the builds. A sparse feature is three tensors, and a dense one is one."""

    input: str
    features: list[StoredFeature]
    tensors: list[str]
    """What it gives, in the order of the features."""

    @property
    def is_whole(self) -> bool:
        count = sum(3 if feature.shape is None else 1 for feature in self.features)
        return count == len(self.tensors) and all(feature.is_whole for feature in self.features)


@dataclass(kw_only=True)
class Program:
    """How the signatures with these tensors are run."""

    signatures: list[str]
    inputs: list[str]
    outputs: list[str]
    parser: Parser | None = None
    builds: list[Build]
    """In the order in which they are tried, after the one of the tier."""
    tiers: list[Tier]
    speed_up: float = 1.0
    samples: list[Sample] = field(default_factory=list)
    shape_errors: list[ShapeError] = field(default_factory=list)
    index_ranges: list[IndexRange] = field(default_factory=list)
    answers_no_rows: bool = False
    """Whether TensorFlow answers an empty batch with outputs that have no rows."""
    why_not_joined: str = ""
    goes_by_shapes: bool = False
    may_never_finish: bool = False

    @property
    def fed(self) -> list[str]:
        """The tensors that callers give."""
        if self.parser is None:
            return self.inputs
        return [self.parser.input, *(name for name in self.inputs if name not in self.parser.tensors)]


@dataclass(kw_only=True)
class StoredTensor:
    """What the graph said of a tensor, which a SignatureDef may leave out or have wrong."""

    dtype: str
    shape: list[int] | None


@dataclass(kw_only=True)
class StoredEnds:
    """What the default signature does first and last, for a recipe that is made later."""

    endings: dict[str, Literal["softmax", "sigmoid", "log_softmax", "linear", "sorted"]] = field(
        default_factory=dict
    )
    factor: float | None = None
    subtracted: float | None = None
    embedding_rows: int | None = None
    masks_zero: bool = False
    is_keras: bool = False


@dataclass(kw_only=True)
class Manifest:
    """All of a bundle that is not in a file of its own."""

    written_by: str
    source_format: str
    tensors: dict[str, StoredTensor]
    programs: list[Program]
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each of these signatures could not be converted."""
    ends: StoredEnds = field(default_factory=StoredEnds)


def write_manifest(manifest: Manifest, path: Path) -> None:
    document = {VERSION_KEY: VERSION, **dataclasses.asdict(manifest)}
    path.write_bytes(json.dumps(document, indent=1).encode() + b"\n")


def read_manifest(path: Path) -> Manifest:
    try:
        document = json.loads(read_text(path))
        version = _read(_read(document, dict[str, object], "it").get(VERSION_KEY), int, VERSION_KEY)
        if version > VERSION:
            cause = (
                f"{path.parent} is a bundle of version {version}, and this sigserve reads version {VERSION}."
            )
            remedy = "Upgrade sigserve or sigserve-runtime, or convert the model again with this release."
            raise UnreadableModel("newer-producer", cause, remedy, Code.FAILED_PRECONDITION)
        manifest: Manifest = _read(document, Manifest, "")
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"is damaged: {error}") from error
    return manifest


def _is_float(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) <= sys.float_info.max)


def _read(value: Any, kind: Any, place: str) -> Any:
    """JSON as a value of that type. Unknown fields are passed over, so that some can be added."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        if type(value) in arguments:
            return value
        return _read(value, arguments[0], place)
    if origin is list and type(value) is list:
        return [_read(item, arguments[0], place) for item in value]
    if origin is dict and type(value) is dict:
        return {key: _read(item, arguments[1], place) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(value) is dict:
        hints = _hints_of(kind)
        try:
            return kind(**{key: _read(value[key], hints[key], key) for key in value.keys() & hints.keys()})
        except TypeError as error:
            raise ValueError(f"{place or 'it'} lacks a field") from error
    is_choice = origin is Literal and value in arguments
    if is_choice or kind is object or type(value) is kind or (kind is float and _is_float(value)):
        return value
    raise ValueError(f"{place} has a value of the wrong kind")

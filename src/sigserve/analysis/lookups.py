"""Which inputs, and which features of a tf.Example, are looked up in a vocabulary just as they are given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sigserve.analysis.branches import SELECT_OPS
from sigserve.analysis.value_flow import Column, Reading, Value, ValueFlow
from sigserve.model import dtypes
from sigserve.model.features import PARSERS, parsed_features
from sigserve.model.graph import Tensor, data_inputs
from sigserve.model.model import Model
from sigserve.model.shapes import Shape
from sigserve.model.signature import Signature
from sigserve.model.tensors import listed_types

_FINDS = frozenset({"LookupTableFind", "LookupTableFindV2"})
_TABLES = frozenset({"HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2"})
_HASHES = frozenset({"StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"})
_BUCKET_ARITHMETIC = frozenset({"Add", "AddV2", "FloorMod", "Cast"})
_REPORTS = frozenset({"Assert", "PrintV2"})
# The spelling of the text makes no difference to what these give the model.
_BLIND_OPS = _REPORTS | {"Shape", "ShapeN", "Size", "Rank", "ZerosLike"}
_MOST_COLUMNS = 512


class Field(NamedTuple):
    """An input, or one feature of the tf.Example records that it takes."""

    key: str
    feature: str | None = None


class Table(NamedTuple):
    """A lookup table."""

    handle: Tensor
    value_type: int
    is_resource: bool
    key_type: int = dtypes.STRING.number


class Lookup(NamedTuple):
    """All that a graph does with some text."""

    tables: frozenset[Table]
    special_values: frozenset[bytes]
    """What the text is compared with, such as a mask token."""
    is_only_use: bool
    """False if the text is also hashed, split or the like, so that its spelling may matter by itself."""


def tables_of(model: Model, signature: Signature) -> list[Table]:
    """Those that the signature reads, whatever it looks up in them."""
    return [
        Table(
            Tensor(node.name),
            node.attr["value_dtype"].type,
            node.op.endswith("V2"),
            node.attr["key_dtype"].type,
        )
        for node in model.graph.with_op(_TABLES, model.nodes_for(signature))
    ]


def find_lookups(model: Model, signature: Signature) -> dict[Field, tuple[Lookup, ...]]:
    """For each field that reaches a table: one lookup for all its values, or one for each value of a row."""
    flow = ValueFlow(model.graph, model.nodes_for(signature))
    found = {}
    for key, spec in signature.inputs.items():
        values = spec.parts.get("values", spec)
        if values.dtype is not dtypes.STRING or not values.tensor:
            continue
        start = Value((), Tensor.parse(values.tensor))
        row_shape = spec.shape[1:] if spec.shape and not spec.parts else None
        found[Field(key)] = _by_column(flow, [start], row_shape, [])
        readings = flow.readings([start])
        parsers = [each for each in readings if each.node.op in PARSERS and each.slot == 0]
        others = [each for each in readings if each not in parsers]
        for name, (starts, shape) in _text_features(flow, parsers).items():
            found[Field(key, name)] = _by_column(flow, starts, shape, others)
    return {field: lookups for field, lookups in found.items() if any(each.tables for each in lookups)}


def _text_features(flow: ValueFlow, parsers: Sequence[Reading]) -> dict[str, tuple[list[Value], Shape]]:
    """The outputs of the parsers that hold each string feature, and its shape in a row of a batch."""
    starts: dict[str, list[Value]] = defaultdict(list)
    shapes: dict[str, Shape] = {}
    for value, node, _ in parsers:
        sparse, ragged, dense = (
            len(listed_types(node, name)) for name in ("sparse_types", "ragged_value_types", "Tdense")
        )
        # The outputs are the sparse indices, values and shapes, then the dense and the ragged values.
        first_dense = 3 * sparse
        first_ragged = first_dense + dense
        outputs = [
            *range(sparse, 2 * sparse),
            *range(first_ragged, first_ragged + ragged),
            *range(first_dense, first_ragged),
        ]
        features = list(parsed_features(flow.body(value.calls), node))
        if len(features) != len(outputs):  # some names are computed
            continue
        for feature, output in zip(features, outputs, strict=True):
            if feature.dtype is dtypes.STRING:
                starts[feature.name].append(Value(value.calls, Tensor(node.name, output)))
                shapes[feature.name] = None if node.op == "ParseSingleExample" else feature.shape
    return {name: (starts[name], shapes[name]) for name in starts}


def _by_column(
    flow: ValueFlow, starts: Sequence[Value], row_shape: Shape, others: Sequence[Reading]
) -> tuple[Lookup, ...]:
    """A model may cut a matrix of text into columns, and have a vocabulary for each."""
    width = row_shape[0] if row_shape and len(row_shape) == 1 else 1
    columns = [Column(place, width) for place in range(width)] if 1 < width <= _MOST_COLUMNS else [None]
    lookups = tuple(
        _lookup(flow, [*flow.readings(start._replace(column=column) for start in starts), *others])
        for column in columns
    )
    return lookups[:1] if len(set(lookups)) == 1 else lookups


def _lookup(flow: ValueFlow, readings: Sequence[Reading]) -> Lookup:
    tables: set[Table] = set()
    special_values: set[bytes] = set()
    is_only_use = True
    finds = [each for each in readings if each.node.op in _FINDS and each.slot == 1]
    for reading in readings:
        node, calls = reading.node, reading.value.calls
        if reading in finds:
            handle = flow.origin(calls, node.input[0])
            if handle.calls:  # made within a function, where it cannot be asked for its keys
                is_only_use = False
            else:
                tables.add(Table(handle.tensor, node.attr["Tout"].type, node.op.endswith("V2")))
        elif node.op in ("Equal", "NotEqual"):
            compared = flow.constant(calls, node.input[1 - reading.slot])
            special_values.update(compared or ())
            is_only_use &= compared is not None
        elif node.op in _HASHES:
            is_only_use &= _is_for_unknown_values(flow, reading, finds)
        elif node.op == "StringFormat":
            message = flow.readings([Value(calls, Tensor(node.name))])
            is_only_use &= bool(message) and all(each.node.op in _REPORTS for each in message)
        else:
            is_only_use &= node.op in _BLIND_OPS
    return Lookup(frozenset(tables), frozenset(special_values), is_only_use)


def _is_for_unknown_values(flow: ValueFlow, hashing: Reading, finds: Sequence[Reading]) -> bool:
    """Whether a hash gives out-of-vocabulary buckets: it is used only where a lookup found nothing."""
    uses = list(_past_arithmetic(flow, hashing))
    for value, node, _ in uses:
        if node.op not in SELECT_OPS:
            return False
        condition = flow.body(value.calls).upstream(data_inputs(node)[:1])
        if not any(find.value.calls == value.calls and find.node.name in condition for find in finds):
            return False
    return bool(uses)


def _past_arithmetic(flow: ValueFlow, hashing: Reading) -> Iterator[Reading]:
    pending, seen = [hashing], set()
    while pending:
        value, node, _ = pending.pop()
        result = Value(value.calls, Tensor(node.name))
        if result in seen:
            continue
        seen.add(result)
        for reading in flow.readings([result], stop_at=SELECT_OPS):
            if reading.node.op in _BUCKET_ARITHMETIC:
                pending.append(reading)
            else:
                yield reading

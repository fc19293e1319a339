"""Which ops stay on TensorFlow when a graph is split, and which make a split worth trying."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from sigserve.model import dtypes, tensors
from sigserve.model.graph import Graph, reachable
from sigserve.model.model import Model
from sigserve.model.signature import Signature, TensorSpec
from sigserve.protos.core import NodeDef

PLAIN_TYPES = frozenset({"float32", "float64", "bool", "int8", "uint8", "int16", "int32", "int64"})
HANDLE_TYPES = frozenset({"resource", "variant"})
_PRODUCTS = re.compile(r"(Batch)?MatMul(V[23])?|Einsum|Conv[23]D(BackpropInput(V2)?)?|DepthwiseConv2dNative")
# The converters lack these, or would let through what they refuse. Most give results of any size.
_FOR_TENSORFLOW = re.compile(
    r".*(Sparse|Ragged|Segment|Bincount|LookupTable|HashTable|SetOperation).*|Where|Unique.*|ListDiff"
    r"|Dynamic(Partition|Stitch)|Bucketize|Assert|CheckNumerics(V2)?"
)
DIVISIONS = frozenset({"Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"})


def first_not_plain(signature: Signature) -> TensorSpec | None:
    """An input that an engine cannot take, or an output that it cannot give."""
    specs = [*signature.inputs.values(), *signature.outputs.values()]
    return next((spec for spec in specs if spec.parts or spec.dtype.name not in PLAIN_TYPES), None)


def has_core(model: Model, signature: Signature) -> bool:
    """Whether there is work that another engine might do faster."""
    return count_products(node for _, node in model.graph.within(model.nodes_for(signature))) > 0


def count_products(nodes: Iterable[NodeDef]) -> int:
    return sum(_PRODUCTS.fullmatch(node.op) is not None for node in nodes)


def with_inner_nodes(graph: Graph, node: NodeDef) -> Iterator[NodeDef]:
    """The node, and those of its branches or its loop."""
    yield node
    for name in reachable(graph.functions_of(node), graph.called_by):
        yield from graph.body(name).nodes.values()


def needs_tensorflow(graph: Graph, node: NodeDef) -> bool:
    """By its op and its types alone."""
    definition = tensors.definition_of(graph, node)
    if definition is None or _FOR_TENSORFLOW.fullmatch(node.op):
        return True
    numbers = tensors.argument_types(node, definition, [*definition.input_arg, *definition.output_arg])
    if "element_dtype" in node.attr:  # what a list holds
        numbers.append(node.attr["element_dtype"].type)
    return not {dtypes.from_number(number).name for number in numbers} <= PLAIN_TYPES | HANDLE_TYPES

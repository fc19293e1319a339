"""Whether the cost of a call depends only on the shapes of its inputs, and not on their values.

Only such a call may run on the event loop. Where values set a size, a small request can ask for gigabytes,
and take seconds to fill them. An op that is not listed here is assumed to be of that kind.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from sigserve.analysis import purity
from sigserve.analysis.flow import Place, follow_values
from sigserve.model import dtypes, tensors
from sigserve.model.graph import VARIABLE_OPS, WHILE_OPS, Body, Graph, Use, node_name
from sigserve.model.model import Model
from sigserve.protos import op_registry
from sigserve.protos.core import NodeDef

# These patterns stay text, so that a server compiles them only if it needs them.
_READS_NO_VALUES = (
    r"ShapeN?|Size|Rank|(Zeros|Ones)Like|VariableShape|TensorList(Length|ElementShape)|TensorArraySize.*"
)
# Floats decide the size of a result only in these.
_SIZED_BY_FLOATS = r"(Ragged)?Range|Where|Unique.*|ListDiff|.*NonMaxSuppression.*|.*PyFunc.*|CTC.*Decoder"
# Integers, booleans, strings and handles are only data to these, in each of the given inputs.
_PLAIN_DATA = {
    (
        r"Add(N|V2)?|Sub|Mul|(Floor|Truncate|Real)?(Div|Mod)|Pow|Neg|Abs|Sign|Square(dDifference)?|Relu6?"
        r"|Maximum|Minimum|ClipByValue|(Not)?Equal|(Less|Greater)(Equal)?|Logical.*|Bitwise.*|(Left|Right)Shift"
        r"|Select(V2)?|Cast|Bitcast|Bucketize|BiasAdd|(Batch)?MatMul(V[23])?|Pack|Concat(V2)?|Assert|Dequantize"
        r"|(Ref)?(Identity|Enter|Exit|Merge|NextIteration)|Snapshot|StopGradient|EnsureShape"
        r"|AsString|String(Join|Lower|Upper|Strip|Length|ToNumber|ToHashBucket.*)|StaticRegex.*|(En|De)codeBase64"
        r"|LookupTableFind(V2)?|Parse(Single)?Example(V2)?|ReadVariableOp|Assign(Add|Sub)?(VariableOp)?"
        r"|ResourceGather(Nd)?|Gather(Nd)?|TensorArray(Read|Gather).*"
    ): slice(None),
    r"GatherV2": slice(0, 2),
    r"TensorListSetItem": slice(0, 3, 2),
    r"TensorArray(Write|Scatter).*": slice(2, None),
    r"Split": slice(1, 2),
    (
        r"Reshape|ExpandDims|Squeeze|Transpose|(Strided)?Slice|SplitV|Unpack|Reverse(V2)?|Tile|BroadcastTo"
        r"|(Mirror)?Pad(V2)?|Resize(Bilinear|Bicubic|Area|NearestNeighbor)|OneHot|(Ref)?Switch|Sum|Prod|Mean|Max"
        r"|Min|All|Any|Arg(Max|Min)|Cum(sum|prod)|TopKV2|TensorList(FromTensor|GetItem|Stack)"
    ): slice(0, 1),
}


def goes_by_shapes(model: Model, feeds: Collection[str], fetches: Collection[str]) -> bool:
    """Whether no value that is fed can set the size of a tensor, choose a branch or prolong a loop."""
    if not all(each.goes_by_shapes for each in model.traits_of(fetches)):
        return False
    graph = model.graph
    fed = set(map(node_name, feeds))
    running = graph.upstream(fetches, fed) - fed
    if _has_strings_in_rows(model, feeds, fetches):
        return True
    starts = [Place(graph, name) for name in fed]
    if purity.holds_state(model):  # an earlier request may have left its values there
        starts += [Place(graph, node.name) for node in graph.with_op(VARIABLE_OPS, running)]
    flow = follow_values(graph, starts, _reads_values, running)
    # All the outputs of a loop are reached at once only by way of its condition.
    if any(output is None and body.ops.get(name) in WHILE_OPS for body, name, output in flow.places):
        return False
    try:
        return all(
            _is_plain_data(graph, use.node, use.slot) for body, use in flow.uses if _reads_values(body, use)
        )
    except LookupError:  # an op or an attribute that this TensorFlow does not define
        return False


def _has_strings_in_rows(model: Model, feeds: Collection[str], fetches: Collection[str]) -> bool:
    """Where rows are proven to stay apart, no size comes from a value, though some from a string's length."""
    for signature in model.signatures.values():
        specs = signature.dense_inputs.values()
        ranks = {spec.tensor: len(spec.shape) for spec in specs if spec.shape is not None}
        if ranks.keys() != set(feeds) or not any(spec.dtype is dtypes.STRING for spec in specs):
            continue
        if set(fetches) <= {spec.tensor for spec in signature.dense_outputs.values()}:
            # A cross has an entry for each combination of its lists' values.
            if purity.holds_state(model) or model.graph.within(model.nodes_for(signature), {"SparseCross"}):
                return False
            from sigserve.analysis.rows.tracing import row_flow  # it is slow to import

            flow = row_flow(model, signature, ranks)
            return not flow.mixing and not flow.loops_on_values
    return False


def _reads_values(_: Body, use: Use) -> bool:
    return not re.fullmatch(_READS_NO_VALUES, use.node.op)


def _is_plain_data(graph: Graph, node: NodeDef, slot: int) -> bool:
    """Whether the values of this input leave the cost of the op as it is."""
    if node.op == "IdentityN":
        return True
    if graph.functions_of(node):  # the condition of a branch, or an op such as a dataset map
        return False
    definition = op_registry.op_definitions()[node.op]
    types = tensors.argument_types(node, definition, definition.input_arg)
    if dtypes.from_number(types[slot]).kind in ("float", "complex"):
        return not re.fullmatch(_SIZED_BY_FLOATS, node.op)
    slots = range(len(node.input))
    return any(re.fullmatch(ops, node.op) and slot in slots[plain] for ops, plain in _PLAIN_DATA.items())

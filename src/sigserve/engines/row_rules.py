"""For one op: which axis of its result holds the rows, given which axes of its inputs do."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from sigserve.doctor.inference.branches import MERGE_OPS
from sigserve.engines.row_marks import CLEAN, MIXED, SIZED, Flow, Rows, ShapeOf, Step, holds_values, joined
from sigserve.model import tensors
from sigserve.model.graph import PASS_THROUGH_OPS, data_inputs

_ELEMENTWISE = re.compile(
    r"Abs|A?(Cos|cos|Sin|sin|Tan|tan)h?|Atan2|Add(N|V2)?|AsString|BiasAdd|Bucketize|Cast|Ceil|ClipByValue"
    r"|(Real|Floor|Truncate)?Div(NoNan)?|(Floor|Truncate)?Mod|Elu|Selu|(Not)?Equal|Erfc?|Exp(m1)?|Floor"
    r"|(Greater|Less)(Equal)?|Is(Nan|Inf|Finite)|(Leaky)?Relu6?|Log(1p)?|Logical(And|Or|Not)|Maximum|Minimum"
    r"|Mul(NoNan)?|Neg|Pow|Reciprocal|Rint|Round|R?[sS]qrt|SelectV2|Sigmoid|Sign|Soft(plus|sign)|Square"
    r"|SquaredDifference|Sub|(Zeros|Ones)Like|String(Lower|Upper|Strip|Length|Join|ToNumber|ToHashBucket.*)"
    r"|StaticRegexReplace|LookupTableFind(V2)?|FakeQuantWithMinMax(Args|Vars)|Xlogy|Lgamma"
)
_BATCH_NORMS = {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}
_COPYING = re.compile(
    r"(Ref)?(Identity|Enter|Exit|NextIteration)|StopGradient|PreventGradient|Snapshot|EnsureShape|CheckNumerics"
    r"|PlaceholderWithDefault"
)
_BY_IMAGE = re.compile(
    r"Conv[23]D|DepthwiseConv2dNative|(Avg|Max)Pool(3D)?|Resize(Bilinear|Bicubic|Area|NearestNeighbor)|LRN"
    r"|DepthToSpace|SpaceToDepth|SpaceToBatchND|BatchToSpaceND|ExtractImagePatches"
)


def through(step: Step) -> Flow:
    op, flows = step.node.op, step.flows
    if all(flow is CLEAN for flow in flows):
        return CLEAN
    if _COPYING.fullmatch(op):
        return flows[0]
    if not any(map(holds_values, flows)):
        return _from_sizes(step)
    if op in ("Shape", "Size", "Rank") and isinstance(flows[0], Rows):
        return {"Shape": ShapeOf(*flows[0]), "Size": SIZED, "Rank": CLEAN}[op]  # type: ignore[return-value]
    if op in MERGE_OPS or op in ("Select", "AddN"):
        return joined(flows)
    if _ELEMENTWISE.fullmatch(op):
        return _broadcast(step)
    rule = _by_image if _BY_IMAGE.fullmatch(op) else _RULES.get(op)
    return (rule and rule(step)) or MIXED


def _broadcast(step: Step) -> Flow:
    """Operands are lined up by their last axes, so one of greater rank moves the rows of another."""
    ranks = [step.rank(slot) for slot in range(len(step.flows))]
    rows = [flow for flow in step.flows if isinstance(flow, Rows)]
    if any(flow.rank is None for flow in rows):
        sources = zip(data_inputs(step.node), step.flows, strict=True)
        is_alone = len({step.body.origin(name) for name, flow in sources if isinstance(flow, Rows)}) == 1
        return joined(step.flows) if is_alone else MIXED
    rank = max(filter(None, ranks), default=0)
    return joined(
        [
            Rows(flow.axis + rank - (flow.rank or 0), rank) if isinstance(flow, Rows) else flow
            for flow in step.flows
        ]
    )


def _from_sizes(step: Step) -> Flow:
    op, flows, first = step.node.op, step.flows, step.flows[0]
    if op.startswith("Random") or op in ("TensorListReserve", "TensorArrayV3"):
        return CLEAN
    if op in ("Fill", "BroadcastTo", "Tile"):  # its length counts the rows, so it has an axis of them
        sizes, value = flows if op == "Fill" else reversed(flows)
        return Rows(sizes.axis, sizes.rank) if isinstance(sizes, ShapeOf) and value is CLEAN else SIZED
    if op == "Pack" and set(flows) <= {SIZED, CLEAN} and flows.count(SIZED) == 1:
        return ShapeOf(flows.index(SIZED), len(flows))
    if op == "ConcatV2" and all(flow is CLEAN for flow in flows[1:]):
        return ShapeOf(first.axis if isinstance(first, ShapeOf) else 0, None)
    if op == "Cast":
        return first
    if op == "StridedSlice" and isinstance(first, ShapeOf) and step.setting("shrink_axis_mask", "i") == 1:
        index = _positive(begins[0], first.rank) if (begins := step.constant(1)) else None
        return SIZED if index in (None, first.axis) else CLEAN
    return SIZED


def _positive(axis: int, rank: int | None) -> int | None:
    return axis if axis >= 0 else None if rank is None else axis + rank


def _others(rows: Rows | None, axes: Sequence[int] | None) -> list[int] | None:
    """These axes, counted from the front, if that of the rows is not among them."""
    if rows is None or axes is None:
        return None
    found = {_positive(axis, rows.rank) for axis in axes}
    return None if None in found or rows.axis in found else sorted(found)  # type: ignore[arg-type]


def _without(rows: Rows | None, axes: Sequence[int] | None) -> Rows | None:
    if rows is None or (gone := _others(rows, axes)) is None:
        return None
    return Rows(rows.axis - sum(axis < rows.axis for axis in gone), rows.rank and rows.rank - len(gone))


def _with_new(rows: Flow | None, axis: int) -> Rows | None:
    if not isinstance(rows, Rows):
        return None
    rank = rows.rank and rows.rank + 1
    place = rows.axis + 1 if axis == -1 else _positive(axis, rank)
    return None if place is None else Rows(rows.axis + (place <= rows.axis), rank)


def _along(rows: Flow | None, axes: Sequence[int] | None) -> Rows | None:
    return rows if isinstance(rows, Rows) and _others(rows, axes) is not None else None


def _by_image(step: Step) -> Rows | None:
    rows = step.only(0)
    return Rows(0, 5 if step.node.op.endswith("3D") else rows.rank or 4) if rows and not rows.axis else None


def _batch_norm(step: Step) -> Rows | None:
    if not step.setting("is_training", "b", True):
        return step.only(0)
    # Layer normalisation puts each row in a channel of its own, with a scale and an offset for each.
    rows, *others = step.flows
    is_by_channel = all(flow in (CLEAN, Rows(0, 1)) for flow in others)
    is_by_channel &= step.setting("data_format", "s") == b"NCHW"
    return rows if isinstance(rows, Rows) and rows.axis == 1 and is_by_channel else None


def _reduce(step: Step) -> Rows | None:
    return (_along if step.setting("keep_dims", "b") else _without)(step.only(0), step.constant(1))


def _reshape(step: Step) -> Rows | None:
    """Rows stay whole only if nothing but axes of size one stand before them, on both sides."""
    rows, target, shape = step.only(0, 1), step.constant(1), step.flows[1]
    if rows is None:
        return None
    source = step.body.origin(step.node.input[0], PASS_THROUGH_OPS | _BATCH_NORMS)
    was_reshaped = step.body.ops.get(source.node) == "Reshape"  # and so has passed this rule
    if rows.axis and not was_reshaped and set((step.recorded_shape(0) or [-1])[: rows.axis]) != {1}:
        return None
    maker = step.body.nodes.get(step.body.origin(step.node.input[1]).node)
    if target is None and maker is not None and maker.op == "Pack":
        target = [tensors.scalar(step.body, item) for item in data_inputs(maker)]
    if isinstance(shape, ShapeOf):
        axis, rank = shape.axis, shape.rank
    elif target is None:
        axis, rank = 0, None
    else:
        free = -1 if shape is CLEAN or None not in target else None
        axis, rank = target.index(free) if free in target else len(target), len(target)
    is_in_order = not axis or (target is not None and axis < len(target) and set(target[:axis]) == {1})
    return Rows(axis, rank) if is_in_order else None


def _strided_slice(step: Step) -> Rows | None:
    rows, begins, strides = step.only(0), step.constant(1), step.constant(3)
    if rows is None or strides is None:
        return None
    begin, end, ellipsis, new, shrink = (
        step.setting(f"{name}_mask", "i") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    rank = rows.rank and rows.rank + new.bit_count() - shrink.bit_count()
    source = result = 0
    for place in range(len(strides)):
        if ellipsis >> place & 1:
            later = len(strides) - place - 1 - (new >> place + 1).bit_count()
            if rows.rank is None and later:
                return None
            span = (rows.rank or rows.axis + 1) - later - source
            if source + span > rows.axis:
                break
            source, result = source + span, result + span
        elif new >> place & 1:
            result += 1
        elif source == rows.axis:
            starts = begin >> place & 1 or (begins is not None and begins[place] == 0)
            is_whole = starts and end >> place & 1 and strides[place] == 1 and not shrink >> place & 1
            return Rows(result, rank) if is_whole else None
        else:
            source, result = source + 1, result + (not shrink >> place & 1)
    return Rows(result + rows.axis - source, rank)


def _keeps_rows(
    slot: int, stride: int, unchanged: list[int], *shape_slots: int
) -> Callable[[Step], Rows | None]:
    """An op whose constant input `slot` says, for each axis, what to do with it."""

    def rule(step: Step) -> Rows | None:
        rows, values = step.only(0, *shape_slots), step.constant(slot)
        return rows if rows and values and values[rows.axis * stride :][:stride] == unchanged else None

    return rule


def _axes(step: Step, name: str) -> list[int] | None:
    return list(getattr(step.setting(name, "list", None), "i", ())) or None


def _broadcast_to(step: Step) -> Rows | None:
    rows, shape = step.only(0, 1), step.flows[1]
    if rows and rows.rank and isinstance(shape, ShapeOf) and shape.rank:
        return Rows(shape.axis, shape.rank) if shape.rank - shape.axis == rows.rank - rows.axis else None
    return rows


def _transpose(step: Step) -> Rows | None:
    rows, order = step.only(0), step.constant(1)
    return Rows(order.index(rows.axis), len(order)) if rows and order and rows.axis in order else None


def _matmul(step: Step) -> Rows | None:
    rows = step.only(0)
    return Rows(0, 2) if rows and rows.axis == int(step.setting("transpose_a", "b")) else None


def _batch_matmul(step: Step) -> Rows | None:
    if (rows := step.only(0)) and not step.setting("adj_x", "b"):
        return _along(rows, [-1])
    return _along(_broadcast(step), [-1, -2])


def _einsum(step: Step) -> Rows | None:
    operands, _, result = step.setting("equation", "s").decode().replace("...", ".").partition("->")
    terms = list(zip(operands.split(","), step.flows, strict=False))
    letters = {
        term[flow.axis : flow.axis + 1] if isinstance(flow, Rows) and "." not in term[: flow.axis] else ""
        for term, flow in terms
        if flow is not CLEAN
    }
    letter = letters.pop()
    if letters or not letter or letter not in result or "." in result[: result.index(letter)]:
        return None
    return Rows(result.index(letter), None if "." in result else len(result))


def _gather(step: Step) -> Rows | None:
    axis = step.constant(2) if step.node.op == "GatherV2" else [0]
    if step.setting("batch_dims", "i") > 0:
        return (
            Rows(0, None)
            if all(isinstance(flow, Rows) and not flow.axis for flow in step.flows[:2])
            else None
        )
    table, ids = step.rank(0), step.rank(1)
    rank = table + ids - 1 if table and ids is not None else None  # a handle is recorded as a scalar
    if rows := step.only(1):
        return Rows(rows.axis, rank) if axis == [0] else None
    rows = step.only(0)
    others = _others(rows, axis)
    return Rows(rows.axis, rank) if rows and others and others[0] > rows.axis else None


def _parse_examples(step: Step) -> Rows | None:
    is_dense = not any(
        step.setting(name, "list", None) and step.node.attr[name].list.type for name in _NOT_DENSE
    )
    # A list of free length is padded to the longest of the batch.
    is_fixed = all(dim.size >= 0 for shape in step.node.attr["dense_shapes"].list.shape for dim in shape.dim)
    return Rows(0, None) if step.only(0) and is_dense and is_fixed else None


def _of_elements(step: Step) -> Flow | None:
    """A list, or a TensorArray's flow, is marked as its elements are."""
    return joined([step.flows[0], *step.flows[2:]]) if step.flows[1] is CLEAN else None


_NOT_DENSE = ("sparse_types", "ragged_value_types")
_RULES: dict[str, Callable[[Step], Flow | None]] = {
    **dict.fromkeys(("Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "ArgMax", "ArgMin"), _reduce),
    **dict.fromkeys(_BATCH_NORMS, _batch_norm),
    **dict.fromkeys(("Softmax", "LogSoftmax", "TopKV2"), lambda step: _along(step.only(0), [-1])),
    **dict.fromkeys(("Cumsum", "Cumprod", "ReverseV2"), lambda step: _along(step.only(0), step.constant(1))),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _batch_matmul),
    **dict.fromkeys(("Gather", "GatherV2", "ResourceGather"), _gather),
    **dict.fromkeys(("Pad", "PadV2", "MirrorPad"), _keeps_rows(1, 2, [0, 0])),
    **dict.fromkeys(("ParseExample", "ParseExampleV2"), _parse_examples),
    **dict.fromkeys(("Switch", "RefSwitch"), lambda step: step.only(0)),
    **dict.fromkeys(
        ("TensorListGetItem", "TensorListSetItem", "TensorArrayReadV3", "TensorArrayWriteV3"), _of_elements
    ),
    "BroadcastTo": _broadcast_to,
    "Concat": lambda step: _along(joined(step.flows[1:]), step.constant(0)),
    "ConcatV2": lambda step: _along(joined(step.flows[:-1]), step.constant(-1)),
    "Conv2DBackpropInput": lambda step: Rows(0, 4) if (rows := step.only(2, 0)) and not rows.axis else None,
    "Einsum": _einsum,
    "ExpandDims": lambda step: _with_new(step.only(0), axis[0]) if (axis := step.constant(1)) else None,
    "MatMul": _matmul,
    "OneHot": lambda step: _with_new(step.only(0), step.setting("axis", "i", -1)),
    "Pack": lambda step: _with_new(joined(step.flows), step.setting("axis", "i")),
    "Reshape": _reshape,
    "Slice": _keeps_rows(2, 1, [-1]),
    "Split": lambda step: _along(step.only(1), step.constant(0)),
    "SplitV": lambda step: _along(step.only(0), step.constant(2)),
    # With no axes named, it would drop that of the rows when there is only one row.
    "Squeeze": lambda step: _without(step.only(0), _axes(step, "squeeze_dims")),
    "StridedSlice": _strided_slice,
    "TensorArrayGatherV3": lambda step: _with_new(step.only(2), 0),
    "TensorArrayScatterV3": lambda step: _without(step.only(2), [0]),
    "TensorArraySizeV3": lambda step: CLEAN if step.only(1) else None,
    "TensorListFromTensor": lambda step: _without(step.only(0), [0]),
    "TensorListLength": lambda step: CLEAN if step.only(0) else None,
    "TensorListStack": lambda step: _with_new(step.only(0), 0),
    "Tile": _keeps_rows(1, 1, [1]),
    "Transpose": _transpose,
    "Unpack": lambda step: _without(step.only(0), [step.setting("axis", "i")]),
}

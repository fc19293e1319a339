"""What flows out of one op, given what flows into it. Calls, branches and loops are in `tracing`."""

from __future__ import annotations

import re
from dataclasses import replace

from sigserve.analysis.rows.arithmetic import INDEX_TYPES, MOST_ITEMS, computed_items
from sigserve.analysis.rows.layouts import LAYOUT_RULES
from sigserve.analysis.rows.marks import (
    ACROSS_ROWS,
    BY_ROW_COUNT,
    NO_RULE,
    NO_SHAPE,
    Content,
    Flow,
    Items,
    Kind,
    Step,
    Unproven,
    blame,
    varies,
)
from sigserve.analysis.rows.op_rules import computing_rule
from sigserve.analysis.rows.sizes import Size, Sizes, product, row_axes
from sigserve.model import dtypes, shapes, tensors
from sigserve.model.graph import VARIABLE_OPS, attr

_COPYING = re.compile(
    r"(Ref)?(Identity|Enter|Exit|NextIteration)|StopGradient|PreventGradient|Snapshot|EnsureShape"
    r"|CheckNumerics(V2)?|PlaceholderWithDefault|ReadVariableOp"
)
_MEASURING = {"Shape", "ShapeN", "VariableShape", "Size", "Rank", "TensorListLength", "TensorArraySizeV3"}
_BLIND_TO_VALUES = _MEASURING | {"ZerosLike", "OnesLike"}
# Like the ops that only move elements about, these give the same floats on every engine.
_WITHOUT_ROUNDING = re.compile(
    r"Cast|Select(V2)?|Max(imum|Pool.*)?|Min(imum)?|Relu6?|Abs|Neg|ClipByValue|Floor|Ceil|Round|Rint|TopKV2"
    r"|ReverseV2|OneHot|Parse.*Example.*|Decode(CSV|Raw)|StringToNumber|LookupTableFind(V2)?"
)
_EXACT_KINDS = ("int", "bool", "string")
# What a node that no op definition allows makes a rule raise.
MALFORMED = (LookupError, ValueError, TypeError, ArithmeticError)
_EXTREMES = {"Less": ("Max", "Min"), "Greater": ("Min", "Max")}


def through(step: Step, types: list[int] | None) -> list[Flow]:
    """A flow for each output. `types` has their `DT_` numbers, if the op is known."""
    op, flows = step.node.op, step.flows
    if op == "IdentityN":
        return list(flows)
    if _COPYING.fullmatch(op) and flows:
        is_shapeless = flows[0].kind is Kind.FIXED and flows[0].shape is None
        return [_fixed(step, 0) if is_shapeless else flows[0]]
    if op == "ShapeN":
        return [_measured(step, flow) for flow in flows]
    if op in _MEASURING and flows:
        return [_measured(step, flows[-1])]
    outputs = _outputs(step, len(types or [0]))
    return [_with_content(step, flow, number) for flow, number in zip(outputs, types or [0], strict=True)]


def _outputs(step: Step, count: int) -> list[Flow]:
    op, flows = step.node.op, step.flows
    if mixed := next((flow for flow in flows if flow.kind is Kind.MIXED), None):
        return [Flow(Kind.MIXED, summary=_summary(step), cause=mixed.cause)] * count
    if op in ("TensorListReserve", "TensorArrayV3") and flows and flows[-1].kind is Kind.FIXED:
        length = flows[-1].items[0] if flows[-1].items else None
        handle = [Flow(Kind.FIXED)] * (count - 1)
        return [*handle, Flow(Kind.EMPTY, (length or step.unknown(),))]
    if op.startswith("StackPop"):  # it gives what was pushed elsewhere
        return [Flow(Kind.MIXED, content=Content.COMPUTED, cause=blame(step.node, NO_RULE))] * count
    results, why = _shapes(step, count)
    # An input that depends on the rows, and that the rule did not read, may mix them.
    unread = [f for slot, f in enumerate(flows) if f.kind is not Kind.FIXED and slot not in step.slots_read]
    is_fixed = not unread and all(flow.kind in (Kind.FIXED, Kind.EMPTY) for flow in flows)
    is_of_sizes = all(flow.kind in (Kind.FIXED, Kind.SIZED) for flow in flows)
    if unread and not why:
        why = BY_ROW_COUNT if unread[0].kind is Kind.SIZED else ACROSS_ROWS
    outputs = []
    for output, shape in enumerate(results):
        axes = row_axes(shape or ())
        if is_fixed:
            outputs.append(_fixed(step, output, shape))
        elif is_of_sizes and shape is not None and not axes:
            outputs.append(_of_sizes(shape, _items(step, output, shape)))
        elif shape and len(axes) == 1 and shape[axes[0]].is_axis_of_rows and not why:
            outputs.append(Flow(Kind.ROWS, _with_stored_sizes(step, output, shape)))
        else:
            cause = blame(step.node, why or (ACROSS_ROWS if shape else NO_RULE))
            outputs.append(Flow(Kind.MIXED, summary=_summary(step), cause=cause))
    return outputs


def _shapes(step: Step, count: int) -> tuple[list[Sizes | None], str]:
    """The shape of each output as far as a rule tells, and why none does."""
    rule = LAYOUT_RULES.get(step.node.op) or computing_rule(step.node.op)
    unknown: list[Sizes | None] = [None] * count
    if rule is None:
        return unknown, NO_RULE
    try:
        found = rule(step)
    except Unproven as error:
        return unknown, str(error)
    except MALFORMED:
        return unknown, NO_SHAPE
    if isinstance(found, list):
        return (found + unknown)[:count], ""
    return [found] * count, ""


def _items(step: Step, output: int, shape: Sizes) -> Items | None:
    try:
        items = computed_items(step, output)
    except (Unproven, *MALFORMED):
        return None
    return items if len(items) == product(shape).number else None


def _of_sizes(shape: Sizes, items: Items | None) -> Flow:
    return Flow(Kind.SIZED if items is None or varies(items) else Kind.FIXED, shape, items)


def _fixed(step: Step, output: int, shape: Sizes | None = None) -> Flow:
    if shape is None and (shape := _stored_shape(step, output)) is None:
        return Flow(Kind.FIXED)
    count = product(shape).number
    if count is None or count > MOST_ITEMS:
        return Flow(Kind.FIXED, shape)
    stored = step.setting("value", "tensor", None) if step.node.op == "Const" else None
    if stored is not None and stored.dtype in INDEX_TYPES and (values := tensors.plain_values(stored)):
        return Flow(Kind.FIXED, shape, tuple(map(Size, values)))
    items = _items(step, output, shape) or tuple(step.unknown() for _ in range(count))
    return Flow(Kind.FIXED, shape, items)


def _with_stored_sizes(step: Step, output: int, shape: Sizes) -> Sizes:
    """The file may know a size that no rule works out, such as the side of a convolution's result."""
    stored = _stored_shape(step, output)
    if stored is None or len(stored) != len(shape):
        return shape
    return tuple(
        recorded if size.unknowns and not size.counts_rows and not recorded.unknowns else size
        for size, recorded in zip(shape, stored, strict=True)
    )


def _stored_shape(step: Step, output: int) -> Sizes | None:
    """What the file says. The handle of a variable stands for its value."""
    node, recorded = step.node, attr(step.node, "_output_shapes")
    if node.op == "Const" and "value" in node.attr:
        stored = node.attr["value"].tensor.tensor_shape
    elif node.op in VARIABLE_OPS and "shape" in node.attr:
        stored = node.attr["shape"].shape
    elif recorded is not None and output < len(recorded.list.shape) and not _gives_a_handle(step):
        stored = recorded.list.shape[output]
    else:
        return None
    shape = shapes.from_proto(stored)
    return None if shape is None else tuple(Size(size) if size >= 0 else step.unknown() for size in shape)


def _gives_a_handle(step: Step) -> bool:
    """The shape that is recorded for a handle or a list is that of a scalar, whatever it holds."""
    is_list = "TensorList" in step.node.op or step.node.op.startswith("TensorArray")
    return is_list or step.setting("T", "type") in (dtypes.RESOURCE.number, dtypes.VARIANT.number)


def _measured(step: Step, flow: Flow) -> Flow:
    op = step.node.op
    if flow.kind is Kind.MIXED:
        return Flow(Kind.MIXED, content=min(flow.content, Content.EXACT), cause=flow.cause)
    if flow.shape is None:
        kind = Kind.FIXED if flow.kind is Kind.FIXED else Kind.SIZED
        return Flow(kind) if op.startswith(("Shape", "Variable")) else Flow(kind, ())
    if op.startswith(("Shape", "Variable")):
        return _of_sizes((Size(len(flow.shape)),), tuple(size.length for size in flow.shape))
    if op in ("Size", "Rank"):
        return _of_sizes((), (product(flow.shape) if op == "Size" else Size(len(flow.shape)),))
    return Flow(Kind.FIXED, (), (step.unknown(),))  # a list never has an element for each row


def _with_content(step: Step, flow: Flow, type_number: int) -> Flow:
    op = step.node.op
    content = max((each.content for each in step.flows), default=Content.NONE)
    if content is Content.NONE or (op in _BLIND_TO_VALUES and flow.kind is not Kind.MIXED):
        return flow
    if op in _BLIND_TO_VALUES or op == "Sign" or dtypes.from_number(type_number).kind in _EXACT_KINDS:
        content = Content.EXACT
    elif op == "Range" or not (op in LAYOUT_RULES or _WITHOUT_ROUNDING.fullmatch(op)):
        content = Content.COMPUTED
    return replace(flow, content=content)


def _summary(step: Step) -> str:
    """Follows the usual ways to assert something of every row, such as `all(x > 0)` and `max(x) < 10`."""
    op = step.node.op
    varying = {slot: flow for slot, flow in enumerate(step.flows) if flow.kind is not Kind.FIXED}
    summaries = {flow.summary for flow in varying.values()}
    if op == "LogicalAnd":
        return "All" if summaries == {"All"} else ""
    if len(varying) != 1:
        return ""
    ((slot, flow),) = varying.items()
    if op in ("All", "Max", "Min") and slot == 0:
        return op if flow.kind is Kind.ROWS or flow.summary == op else ""
    if op in ("Cast", "Squeeze", "Reshape"):
        return flow.summary
    extremes = _EXTREMES.get(op.removesuffix("Equal"))
    return "All" if extremes and flow.summary == extremes[slot] else ""

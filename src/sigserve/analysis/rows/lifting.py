"""Rewrite a graph that was built for a fixed number of rows, so that it takes any number.

The inputs are given a free first axis, and the rows are followed from there. Wherever they meet a constant
that has the old number built in, that constant is replaced by one that is computed from the rows. Whether the
result keeps rows apart is for `tracing` to say, and whether it computes the same, for a trial.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence

from sigserve.analysis.rows.marks import Flow, Kind, Step, Unproven
from sigserve.analysis.rows.op_rules import computing_rule, elementwise
from sigserve.analysis.rows.sizes import ROW_COUNT, Size, Sizes, product, row_axes
from sigserve.analysis.rows.tracing import Frame, RowFlow, row_flow
from sigserve.model import dtypes, tensors
from sigserve.model.dtypes import INT32, DType
from sigserve.model.graph import WHILE_OPS, Body, Graph, Tensor, attr
from sigserve.model.model import Model
from sigserve.model.rewriting import Builder, Value
from sigserve.protos.core import NodeDef

_PREFIX = "any_batch"
_MOST_EDITS = 5000
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_HOLD_SHAPES = {"Const", "VarHandleOp", "Variable", "VariableV2", "ReadVariableOp", "Placeholder"}
_SHAPE_ATTRIBUTES = ("_output_shapes", "output_shapes", "element_shape", "element_shape_except0")
_ELEMENT_SHAPE_SLOTS = {
    "EmptyTensorList": 0,
    "TensorListReserve": 0,
    "TensorListFromTensor": 1,
    "TensorListStack": 1,
    "TensorListGetItem": 2,
    "TensorListGather": 2,
    "TensorListScatterV2": 2,
}


class _Edited(Exception):
    """The graph was changed, so what is known of the later nodes is out of date."""


def forget_sizes(graph: Graph, names: Collection[str]) -> None:
    """Leave only the ranks of the shapes that are recorded for these nodes, and for their functions."""
    for body, node in graph.within(names):
        if node.op in _HOLD_SHAPES:
            continue
        keys = (*_SHAPE_ATTRIBUTES, "shape") if node.op == "EnsureShape" else _SHAPE_ATTRIBUTES
        for value in (node.attr[key] for key in keys if key in node.attr):
            for shape in [value.shape] if value.HasField("shape") else value.list.shape:
                for dim in shape.dim:
                    dim.size = -1
        slot = _ELEMENT_SHAPE_SLOTS.get(node.op)
        sizes = None if slot is None else tensors.constant(body, node.input[slot])
        if slot is not None and sizes and sizes != [-1]:
            builder = Builder(graph, body, _PREFIX)
            dtype = _input_type(graph, node, slot)
            node.input[slot] = builder.constant(dtype, [-1, *sizes[1:]], [len(sizes)]).reference
    for function in map(graph.functions.__getitem__, graph.functions_under(names)):
        function.attr.pop("_input_shapes", None)
        for argument in function.arg_attr.values():
            argument.attr.pop("_output_shapes", None)


def lift(model: Model, key: str, size: int, ranks: Mapping[str, int]) -> RowFlow:
    """Edit what a signature runs. `ranks` has the fed tensors that hold rows, of which there were `size`."""
    lifter = _Lifter(size, next(iter(ranks)))
    for _ in range(_MOST_EDITS):
        model.changed()
        with contextlib.suppress(_Edited):
            return row_flow(
                model, model.signatures[key], ranks, before_each=lifter.visit, allows_flat_outputs=True
            )
    model.changed()
    return row_flow(model, model.signatures[key], ranks, allows_flat_outputs=True)


def _input_type(graph: Graph, node: NodeDef, slot: int) -> DType:
    definition = tensors.definition_of(graph, node)
    assert definition
    return dtypes.from_number(tensors.argument_types(node, definition, definition.input_arg)[slot])


def _rows_of(flow: Flow) -> int | None:
    """The axis along which the rows lie."""
    axes = row_axes(flow.shape) if flow.kind is Kind.ROWS and flow.shape else []
    return axes[0] if axes else None


class _Site:
    """A node that is about to be edited."""

    def __init__(self, frame: Frame, step: Step) -> None:
        self.node, self.flows, self._graph = step.node, step.flows, frame.graph
        self.body: Body = frame.body
        self.builder = Builder(frame.graph, frame.body, _PREFIX)
        self._earlier_nodes = len(frame.body.nodes)

    def operand(self, slot: int) -> Value:
        return Value(self.node.input[slot], _input_type(self._graph, self.node, slot), self.builder)

    def tensor(self, name: str) -> Value:
        return Value(name, tensors.dtype_of(self._graph, Tensor.parse(name)), self.builder)

    def length(self, value: Value, axis: int) -> Value:
        return self.builder.pick(self.builder.op("Shape", value, out_type=INT32), axis)

    def replace(self, slot: int, value: Value) -> None:
        wanted = _input_type(self._graph, self.node, slot)
        if value.dtype is not wanted:
            value = self.builder.op("Cast", value, DstT=wanted)
        if self.body.function is None and self.body.with_op({"Enter", "Switch"}):
            self._anchor_constants(self.node.input[slot])
        self.node.input[slot] = value.reference
        raise _Edited

    def _anchor_constants(self, beside: str) -> None:
        """In a loop or a branch of TensorFlow 1, a constant must wait for something that is in there too."""
        name = Tensor.parse(beside).node
        if self.body.ops.get(name) in ("Switch", "Placeholder"):
            name = Tensor.parse(self.builder.op("Identity", self.tensor(beside)).reference).node
        for node in list(self.body.nodes.values())[self._earlier_nodes :]:
            if node.op == "Const":
                node.input.append(f"^{name}")


class _Lifter:
    """Looks at each node before the rows are followed through it, and raises `_Edited` if it changes one."""

    def __init__(self, size: int, first_input: str) -> None:
        self._size, self._first_input = size, first_input
        self._seen: set[tuple[str, str, int]] = set()
        self._edits: dict[str, Callable[[Frame, Step], None]] = {
            "Reshape": self._reshape,
            "Slice": self._slice,
            "StridedSlice": self._strided_slice,
            "BroadcastTo": self._broadcast,
            **dict.fromkeys(_BATCH_NORMS, self._layer_norm),
            **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), self._transposed_convolution),
            **dict.fromkeys(("Concat", "ConcatV2", "Pack", "AddN", "Select"), self._same_shapes),
            **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), self._broadcasting),
            **dict.fromkeys((*WHILE_OPS, "Enter"), self._loop),
        }

    def visit(self, frame: Frame, step: Step) -> None:
        op = step.node.op
        edit = (
            self._broadcasting if computing_rule(op) is elementwise and op != "AddN" else self._edits.get(op)
        )
        if edit and not any(flow.kind is Kind.MIXED for flow in step.flows):
            with contextlib.suppress(Unproven):  # then the tracing says what is in the way
                edit(frame, step)

    def _is_new(self, step: Step, slot: int) -> bool:
        """Each operand is edited at most once, and none of the nodes that were added."""
        key = (step.place, step.node.name, slot)
        is_new = key not in self._seen and not step.node.name.startswith(f"{_PREFIX}/")
        self._seen.add(key)
        return is_new

    def _as_built(self, size: Size) -> int | None:
        """The length that an axis had."""
        share = size.length.divided_by(ROW_COUNT)
        if share is None:
            return size.number
        return None if share.number is None else share.number * self._size

    def _reshape(self, frame: Frame, step: Step) -> None:
        axis = _rows_of(step.flows[0])
        if axis is None or step.flows[1].kind is not Kind.FIXED:
            return
        shape, target = step.shape(0), step.sizes(1)
        place = self._place_of_rows(shape, axis, target)
        if any(_normalises_rows(use.node) for use in frame.body.uses(step.node.name)) and len(target) == 4:
            place = 1
        if place is None or target[place].number == -1 or not self._is_new(step, 1):
            return
        site = _Site(frame, step)
        builder, stored = site.builder, site.operand(1)
        sizes: list[Value | int] = [
            builder.op("Cast", builder.pick(stored, index), DstT=INT32)
            if each.number is None
            else each.number
            for index, each in enumerate(target)
        ]
        has_open_size = any(each.number == -1 for each in target)
        is_unfolded = self._as_built(shape[axis]) is None and target[place].number == self._size
        if has_open_size and is_unfolded and not frame.body.function:
            # As from (rows * steps, units) back to (rows, -1, units), where the steps are open too.
            sizes[place] = site.length(site.tensor(self._first_input), 0)
        elif has_open_size:
            # The rows' axis grows as the one that they come from, whose length was `before`.
            before, after = self._as_built(shape[axis]), target[place].number
            if before is None or after is None or (before % after and after % before):
                return
            rows = site.length(site.operand(0), axis)
            if before != after:
                op, factor = ("Mul", after // before) if after > before else ("FloorDiv", before // after)
                rows = builder.op(op, rows, factor)
            sizes[place] = rows
        else:
            sizes[place] = -1
        site.replace(
            1, builder.op("Pack", sizes) if any(isinstance(s, Value) for s in sizes) else _vector(site, sizes)
        )

    def _place_of_rows(self, shape: Sizes, axis: int, target: Sizes) -> int | None:
        """The axis of a reshaped tensor that has the rows: the one with as many elements before it."""
        ahead = product([*shape[:axis], shape[axis].rounds or Size(1)])
        counts = [product(target[:index]) for index in range(len(target))]
        same = [index for index, count in enumerate(counts) if count == ahead]
        exact = [index for index in same if target[index].number == self._size]
        if self._size > 1:  # every length is a multiple of 1
            exact += [index for index in same if (target[index].number or 0) % self._size == 0]
        if exact:
            return exact[0]
        if ahead == Size(1):
            return 0 if target else None
        # The rows are merged with the axes before them, as when (time, rows) is made flat.
        merged = [
            index for index in range(len(target)) if ahead.divided_by(counts[index]) not in (None, Size(1))
        ]
        return merged[-1] if merged else None

    def _with_rows(self, frame: Frame, step: Step, slot: int, place: int, source: int, axis: int) -> None:
        """Put the length of an axis of operand `source` at `place` among the sizes of operand `slot`."""
        sizes: list[Value | int] = list(step.numbers(slot))
        if sizes[place] == self._as_built(step.shape(source)[axis]) and self._is_new(step, slot):
            site = _Site(frame, step)
            sizes[place] = site.length(site.operand(source), axis)
            site.replace(slot, site.builder.op("Pack", sizes))

    def _transposed_convolution(self, frame: Frame, step: Step) -> None:
        if _rows_of(step.flows[2]) == 0:
            self._with_rows(frame, step, 0, 0, 2, 0)

    def _layer_norm(self, frame: Frame, step: Step) -> None:
        if _normalises_rows(step.node) and _rows_of(step.flows[0]) == 1:
            for slot in (1, 2):  # a scale and an offset for each row
                if step.flows[slot].kind is Kind.FIXED and self._is_new(step, slot):
                    site = _Site(frame, step)
                    _repeat(site, slot, 1, 0, site.length(site.operand(0), 1))

    def _broadcast(self, frame: Frame, step: Step) -> None:
        if (axis := _rows_of(step.flows[0])) is not None:
            self._with_rows(frame, step, 1, axis - len(step.shape(0)), 0, axis)

    def _slice(self, frame: Frame, step: Step) -> None:
        axis = _rows_of(step.flows[0])
        if axis is None:
            return
        sizes = step.numbers(2)
        is_whole = step.numbers(1)[axis] == 0 and sizes[axis] == self._as_built(step.shape(0)[axis])
        if is_whole and self._is_new(step, 2):
            sizes[axis] = -1
            site = _Site(frame, step)
            site.replace(2, _vector(site, sizes))

    def _strided_slice(self, frame: Frame, step: Step) -> None:
        """`x[0:size]` is all the rows."""
        masks = ("end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
        if _rows_of(step.flows[0]) != 0 or any(step.setting(mask, "i") & 1 for mask in masks):
            return
        if [step.numbers(slot)[0] for slot in (1, 2, 3)] == [0, self._as_built(step.shape(0)[0]), 1]:
            step.node.attr["begin_mask"].i |= 1
            step.node.attr["end_mask"].i |= 1
            raise _Edited

    def _broadcasting(self, frame: Frame, step: Step) -> None:
        self._same_shapes(frame, step, broadcasts=step.node.op != "BatchMatMul")

    def _same_shapes(self, frame: Frame, step: Step, broadcasts: bool = False) -> None:
        """A constant that meets the rows, such as a state of zeros, is repeated for each."""
        sources = [slot for slot, flow in enumerate(step.flows) if _rows_of(flow) is not None]
        if not sources:
            return
        # The condition of a Select may be a vector that picks whole rows, so it comes last.
        source = sources[-1 if step.node.op == "Select" else 0]
        shape = step.shape(source)
        axis = row_axes(shape)[0] - len(shape)
        before = self._as_built(shape[axis])
        is_along_rows = step.node.op.startswith("Concat") and step.concat_operands()[0][0] % len(
            shape
        ) == axis % len(shape)
        if (
            is_along_rows
            or (broadcasts and before == 1)
            or (step.node.op.startswith("BatchMatMul") and axis > -3)
        ):
            return
        for slot, flow in enumerate(step.flows):
            own = flow.shape if flow.kind is Kind.FIXED and flow.shape else ()
            if len(own) >= -axis and own[axis].number == before and self._is_new(step, slot):
                site = _Site(frame, step)
                rows = site.length(site.operand(source), axis % len(shape))
                _repeat(site, slot, len(own), axis, rows)

    def _loop(self, frame: Frame, step: Step) -> None:
        """A state that enters a loop as a constant will have the rows after the first turn."""
        if frame.body.function or step.setting("is_constant", "b"):
            return
        for slot, flow in enumerate(step.flows):
            shape = flow.shape if flow.kind is Kind.FIXED and flow.shape else ()
            if (
                len(shape) < 2
                or shape[0].number != self._size
                or not _is_carried(frame.graph, step.node, slot)
            ):
                continue
            if _input_type(frame.graph, step.node, slot).kind == "float" and self._is_new(step, slot):
                site = _Site(frame, step)
                _repeat(site, slot, len(shape), 0, site.length(site.tensor(self._first_input), 0))


def _normalises_rows(node: NodeDef) -> bool:
    """Keras 2 does layer normalisation as a batch normalisation with a channel for each row."""
    layout, is_training = attr(node, "data_format"), attr(node, "is_training")
    is_by_channel = node.op in _BATCH_NORMS and layout is not None and layout.s == b"NCHW"
    return is_by_channel and (is_training is None or is_training.b)


def _differs_by_row(site: _Site, slot: int, axis: int) -> bool:
    """Whether the operand is a constant that is seen to hold something else for each row."""
    values = tensors.constant(site.body, site.node.input[slot])
    sizes = [size.number or 1 for size in site.flows[slot].shape or ()]
    if not values or len(values) != math.prod(sizes):
        return False
    after = math.prod(sizes[axis:][1:])
    return any(value != values[at - (at // after % sizes[axis]) * after] for at, value in enumerate(values))


def _is_carried(graph: Graph, loop: NodeDef, slot: int) -> bool:
    if loop.op not in WHILE_OPS:
        return True
    body = graph.body(loop.attr["body"].func.name)
    assert body.function
    declared = body.function.signature
    return (
        body.origin(body.function.ret[declared.output_arg[slot].name]).node != declared.input_arg[slot].name
    )


def _vector(site: _Site, sizes: Sequence[Value | int]) -> Value:
    return site.builder.constant(INT32, sizes, [len(sizes)])


def _repeat(site: _Site, slot: int, rank: int, axis: int, rows: Value) -> None:
    """The share of the first row stands for all. If the shares differ, the trial shows it."""
    if _differs_by_row(site, slot, axis):
        return
    builder = site.builder
    sizes, multiples = [-1] * rank, list[Value | int]([1] * rank)
    sizes[axis], multiples[axis] = 1, rows
    first = builder.op("Slice", site.operand(slot), [0] * rank, sizes)
    site.replace(slot, builder.op("Tile", first, multiples))

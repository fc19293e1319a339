"""The rules of `entry_rules` for sparse tensors, whose indices begin with each entry's row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from sigserve.analysis.rows.arithmetic import INDEX_TYPES
from sigserve.analysis.rows.entries import (
    ONE_EACH,
    Operands,
    part_flow,
    require,
    rows_flow,
    sparse_flows,
    values_flow,
)
from sigserve.analysis.rows.marks import Entries, Flow, Kind, Part, Role
from sigserve.analysis.rows.sizes import ONE, REST, ROW_COUNT, ZERO, Size, product
from sigserve.model.tensors import listed_types

Rule = Callable[[Operands], Sequence[Flow | None]]
"""It gives a flow for each output that it knows more of than `steps.through` does."""


def _parsed(given: Operands) -> list[Flow | None]:
    """The outputs are the sparse indices, values and shapes, the dense values, and the ragged parts."""
    require(given.row(0) == ())
    given.fixed(*range(1, len(given.step.flows)))
    sparse_count, dense_count, ragged_count = (
        len(listed_types(given.step.node, name)) for name in ("sparse_types", "Tdense", "ragged_value_types")
    )
    sparse = [sparse_flows(given.new_entries(index)) for index in range(sparse_count)]
    ragged = [given.new_entries(sparse_count + index) for index in range(ragged_count)]
    return [
        *(flows[part] for part in range(3) for flows in sparse),
        *[None] * dense_count,
        *map(values_flow, ragged),
        *(part_flow(Role.SPLITS, entries) for entries in ragged),
    ]


def _split_text(given: Operands) -> list[Flow]:
    require(given.row(0) == ())
    given.fixed(1)
    return sparse_flows(given.new_entries())


def _crossed(given: Operands) -> list[Flow]:
    """The inputs are the indices, values and shapes of the sparse columns, and then the dense ones."""
    count = given.step.setting("N", "i")
    for slot in range(count):
        given.values(count + slot, given.part(slot, Role.INDICES).entries)
        require(given.items(2 * count + slot)[0] == ROW_COUNT)
    for slot in range(3 * count, len(given.step.flows)):
        given.row(slot)
    return sparse_flows(given.new_entries())


def _where(given: Operands) -> list[Flow]:
    if given.has_role(0, Role.VALUES):
        source = given.part(0, Role.VALUES).entries
    elif row := given.row(0):
        return [part_flow(Role.INDICES, given.new_entries(), sizes=(ROW_COUNT, *row))]
    else:
        source = ONE_EACH
    require(given.values(0, source) == ())
    # Two nodes that read one mask choose the same entries, as for the ids and the weights of a column.
    chosen = Entries(f"{given.step.place}/{given.step.node.input[0]} is true")
    return [part_flow(Role.PICKS, chosen, source=source, sizes=(ONE,))]


def _unique(given: Operands) -> list[Flow]:
    """The distinct values belong to no row. Only picking them by the second output gives them one again."""
    entries, distinct = given.part(0, Role.VALUES).entries, given.new_entries()
    require(given.values(0, entries) == ())
    return [values_flow(distinct), part_flow(Role.PICKS, entries, source=distinct)]


def _gathered(given: Operands) -> list[Flow]:
    picks = given.part(1, Role.PICKS)
    require(not picks.sizes and not given.step.setting("batch_dims", "i"))
    require(given.step.node.op == "Gather" or given.step.numbers(2) == [0])
    if given.has_role(0, Role.VALUES) or given.step.flows[0].kind is Kind.ROWS:
        return [values_flow(picks.entries, given.values(0, picks.source))]
    whole = given.part(0, Role.INDICES, Role.ROW_NUMBERS)
    require(whole.entries == picks.source)
    return [Flow(Kind.MIXED, part=replace(whole, entries=picks.entries))]


def _gathered_by_indices(given: Operands) -> list[Flow]:
    indices, row = given.part(1, Role.INDICES), given.row(0)
    require(len(indices.sizes) <= 1 + len(row))
    return [values_flow(indices.entries, row[len(indices.sizes) - 1 :])]


def _first_column(given: Operands) -> list[Flow]:
    """`indices[:, 0]`"""
    indices, step = given.part(0, Role.INDICES), given.step
    masks = [step.setting(f"{name}_mask", "i") for name in ("ellipsis", "new_axis", "shrink_axis")]
    takes_all_entries = step.setting("begin_mask", "i") & step.setting("end_mask", "i") & 1
    require(masks == [0, 0, 2] and takes_all_entries)
    require(step.numbers(1)[1:] == [0] and step.numbers(3) == [1, 1])
    return [part_flow(Role.ROW_NUMBERS, indices.entries)]


def _cast(given: Operands) -> list[Flow]:
    require(given.step.setting("DstT", "type") in INDEX_TYPES)
    return [Flow(Kind.MIXED, part=given.part(0, Role.INDICES, Role.ROW_NUMBERS, Role.SPLITS, Role.PICKS))]


def _reshaped(given: Operands) -> list[Flow]:
    """Between a vector and a matrix of one column."""
    part, op = given.part(0, Role.PICKS, Role.ROW_NUMBERS), given.step.node.op
    sizes: tuple[Size, ...] = part.sizes
    if op == "Reshape":
        require(given.items(1) == (REST,))
        sizes = ()
    elif op == "Squeeze":
        require(sizes and list(given.step.node.attr["squeeze_dims"].list.i) in ([1], [-1]))
        sizes = ()
    elif op == "ExpandDims":
        require(not sizes and given.step.numbers(1) in ([1], [-1]))
        sizes = (ONE,)
    else:  # a Tile
        require(set(given.items(1)) == {ONE})
    return [Flow(Kind.MIXED, part=replace(part, sizes=sizes))]


def _range(given: Operands) -> list[Flow]:
    require([given.items(slot) for slot in range(3)] == [(ZERO,), (ROW_COUNT,), (ONE,)])
    return [part_flow(Role.ROW_NUMBERS, ONE_EACH)]


def _stacked(given: Operands) -> list[Flow]:
    """A bucketized column writes its own indices: it stacks the rows' numbers on zeros, and transposes."""
    require(len(given.step.flows) == 2 and given.step.setting("axis", "i") == 0)
    require(given.part(0, Role.ROW_NUMBERS) == Part(Role.ROW_NUMBERS, ONE_EACH) and given.row(1) == ())
    return [part_flow(Role.TRANSPOSED_INDICES, ONE_EACH)]


def _transposed(given: Operands) -> list[Flow]:
    entries = given.part(0, Role.TRANSPOSED_INDICES).entries
    require(given.step.numbers(1) == [1, 0])
    return [part_flow(Role.INDICES, entries, sizes=(ROW_COUNT, given.step.unknown()))]


def _indices_within(given: Operands, slot: int, shape_slot: int) -> tuple[Part, tuple[Size, ...]]:
    """Indices and their dense shape. In the width of another tensor, a row might fit only in company."""
    indices, shape = given.part(slot, Role.INDICES), given.items(shape_slot)
    require(shape[0] == ROW_COUNT)
    for size, own in zip(shape[1:], indices.sizes[1:], strict=True):
        require(size == own or not size.varies)
    return indices, shape


def _sparse_reshape(given: Operands) -> list[Flow]:
    """Only to the shape that it has."""
    indices, shape = _indices_within(given, 0, 1)
    target = given.items(2)
    require(target == shape or (len(shape) == 2 and target == (ROW_COUNT, REST)))
    return [Flow(Kind.MIXED, part=indices), Flow(Kind.SIZED, (Size(len(shape)),), shape)]


def _filled(given: Operands) -> list[Flow]:
    indices, _ = _indices_within(given, 0, 2)
    given.values(1, indices.entries)
    given.fixed(3)
    entries = Entries(f"{indices.entries.name}, filled", is_full=True)
    return [part_flow(Role.INDICES, entries, sizes=indices.sizes), values_flow(entries), rows_flow()]


def _to_dense(given: Operands) -> list[Flow]:
    indices, shape = _indices_within(given, 0, 1)
    if given.step.flows[2].kind is not Kind.FIXED or given.step.flows[2].shape != ():
        given.values(2, indices.entries)
    padding = given.number(3)
    if not product(shape[1:]).varies:
        return [rows_flow(*shape[1:])]
    require(len(shape) == 2)
    return [part_flow(Role.PADDED, indices.entries, padding=padding)]


def _one_hot(given: Operands) -> list[Flow]:
    """A negative index gives zeros."""
    padded, depth = given.part(0, Role.PADDED), given.step.fixed_sizes(1)
    given.fixed(2)
    require(padded.padding is not None and padded.padding < 0 and given.number(3) == 0)
    require(given.step.setting("axis", "i", -1) == -1)
    return [part_flow(Role.PADDED, padded.entries, sizes=padded.sizes + depth, padding=0)]


def _summed(given: Operands) -> list[Flow]:
    padded = given.part(0, Role.PADDED)
    require(padded.padding == 0 and given.step.numbers(1) in ([1], [-1 - len(padded.sizes)]))
    kept = (ONE,) if given.step.setting("keep_dims", "b") else ()
    return [rows_flow(*kept, *padded.sizes)]


def _by_segment(given: Operands) -> list[Flow]:
    """Without an entry in each row, the result could lack the last rows."""
    step = given.step
    is_sparse = step.node.op.startswith("Sparse")
    slot = 2 if is_sparse else 1
    numbers = given.part(slot, Role.ROW_NUMBERS)
    require(not numbers.sizes)
    if len(step.flows) > slot + 1:
        require(given.items(slot + 1) == (ROW_COUNT,))
    else:
        require(numbers.entries.is_full)
    if not is_sparse:
        return [rows_flow(*given.values(0, numbers.entries))]
    if step.flows[0].kind is Kind.FIXED:
        given.values(1, numbers.entries)
        return [rows_flow(*step.shape(0)[1:])]
    picks = given.part(1, Role.PICKS)
    require(picks.entries == numbers.entries and not picks.sizes)
    return [rows_flow(*given.values(0, picks.source))]


_SEGMENT_OPS = [
    *(f"SparseSegment{how}{more}" for how in ("Sum", "Mean", "SqrtN") for more in ("", "WithNumSegments")),
    *(f"Segment{how}" for how in ("Sum", "Mean", "Max", "Min")),
    *(f"UnsortedSegment{how}" for how in ("Sum", "Max", "Min")),
]
RULES: dict[str, Rule] = {
    **dict.fromkeys(("ParseExample", "ParseExampleV2"), _parsed),
    **dict.fromkeys(("StringSplit", "StringSplitV2"), _split_text),
    **dict.fromkeys(("Gather", "GatherV2"), _gathered),
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims", "Tile"), _reshaped),
    **dict.fromkeys(_SEGMENT_OPS, _by_segment),
    "Cast": _cast,
    "GatherNd": _gathered_by_indices,
    "OneHot": _one_hot,
    "Pack": _stacked,
    "Range": _range,
    "SparseCross": _crossed,
    "SparseFillEmptyRows": _filled,
    "SparseReshape": _sparse_reshape,
    "SparseToDense": _to_dense,
    "StridedSlice": _first_column,
    "Sum": _summed,
    "Transpose": _transposed,
    "Unique": _unique,
    "Where": _where,
}

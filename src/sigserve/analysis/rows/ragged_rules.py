"""The rules of `entry_rules` for ragged tensors, and for the counting that gives their splits."""

from __future__ import annotations

from sigserve.analysis.rows.entries import ONE_EACH, Operands, part_flow, require, rows_flow, values_flow
from sigserve.analysis.rows.marks import Flow, Kind, Role
from sigserve.analysis.rows.sizes import REST, ROW_COUNT, ZERO, Size
from sigserve.analysis.rows.sparse_rules import Rule


def _at_least(given: Operands) -> list[Flow]:
    """`bincount` takes `minimum(n, maximum(n, the largest value + 1))` bins, which is n."""
    slot = 0 if given.step.flows[0].items else 1
    require(given.step.flows[slot].shape == ())
    return [part_flow(Role.AT_LEAST, ONE_EACH, sizes=given.items(slot))]


def _at_most(given: Operands) -> list[Flow]:
    slot = 0 if given.step.flows[0].items else 1
    (size,) = given.items(slot)
    require(given.part(1 - slot, Role.AT_LEAST).sizes == (size,))
    return [Flow(Kind.SIZED if size.varies else Kind.FIXED, (), (size,))]


def _counted(given: Operands) -> list[Flow]:
    numbers = given.part(0, Role.ROW_NUMBERS)
    require(not numbers.sizes and given.items(1) == (ROW_COUNT,))
    require(given.step.flows[2].shape == (ZERO,) and not given.step.setting("binary_output", "b"))
    return [part_flow(Role.LENGTHS, numbers.entries)]


def _counted_in_rows(given: Operands) -> list[Flow]:
    """The inputs are the splits, the values, the number of bins and the weights."""
    require(given.values(1, given.part(0, Role.SPLITS).entries) == ())
    require(given.step.flows[3].shape == (ZERO,))
    return [rows_flow(*given.step.fixed_sizes(2))]


def _accumulated(given: Operands) -> list[Flow]:
    step = given.step
    require(step.numbers(1) in ([0], [-1]))
    require(not step.setting("exclusive", "b") and not step.setting("reverse", "b"))
    return [part_flow(Role.ENDS, given.part(0, Role.LENGTHS).entries)]


def _from_zero(given: Operands) -> list[Flow]:
    require(len(given.step.flows) == 3 and given.items(0) == (ZERO,))
    return [part_flow(Role.SPLITS, given.part(1, Role.ENDS).entries)]


def _ngrams(given: Operands) -> list[Flow]:
    given.values(0, given.part(1, Role.SPLITS).entries)
    entries = given.new_entries()
    return [values_flow(entries), part_flow(Role.SPLITS, entries)]


def _to_tensor(given: Operands) -> list[Flow]:
    """The inputs are the shape, the values, the padding, and the tensors that say where rows begin."""
    partitions = list(given.step.node.attr["row_partition_types"].list.s)
    if partitions == [b"ROW_SPLITS"]:
        entries = given.part(3, Role.SPLITS).entries
    else:
        require(partitions == [b"FIRST_DIM_SIZE", b"VALUE_ROWIDS"] and given.items(3) == (ROW_COUNT,))
        entries = given.part(4, Role.ROW_NUMBERS).entries
    tail, padding = given.values(1, entries), given.number(2)
    shape: tuple[Size, ...] = given.step.sizes(0)
    if shape == (REST,):  # it stands for any rank
        shape = (REST,) * (2 + len(tail))
    require(shape[0] in (REST, ROW_COUNT))
    require(all(size in (REST, own) for size, own in zip(shape[2:], tail, strict=True)))
    if shape[1] == REST:
        return [part_flow(Role.PADDED, entries, sizes=tail, padding=padding)]
    require(shape[1].number is not None)  # one that is not known may be -1
    return [rows_flow(shape[1], *tail)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Bincount", "DenseBincount"), _counted),
    "ConcatV2": _from_zero,
    "Cumsum": _accumulated,
    "Maximum": _at_least,
    "Minimum": _at_most,
    "RaggedBincount": _counted_in_rows,
    "RaggedTensorToTensor": _to_tensor,
    "StringNGrams": _ngrams,
}

"""What each variable of a loop is for, as far as the loop's body shows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from sigserve.engines.conversion.structure.blocks import Block, Loop
from sigserve.engines.conversion.structure.pruning import prune
from sigserve.model.graph import Tensor, attr
from sigserve.model.tensors import plain_values

# For each op that writes to a list, which of its inputs is the list. The index and the item are 1 and 2.
_WRITES = {"TensorListSetItem": 0, "TensorArrayWriteV3": 3, "TensorArrayWriteV2": 3, "TensorArrayWrite": 3}


class Write(NamedTuple):
    """The one write that a body makes to a list."""

    handle: Tensor
    position: Tensor
    item: Tensor
    may_resize: bool


def is_unchanged(loop: Loop, place: int) -> bool:
    result = loop.body.results[place]
    return result is not None and loop.body.origin(result) == Tensor(loop.variables[place])


def counts_up(loop: Loop, place: int, outer_value: Callable[[Tensor], Any]) -> bool:
    """Whether each step adds 1 to it. `outer_value` gives the number in a constant around the body."""
    body, result = loop.body, loop.body.results[place]
    step = result and body.ops.get(body.origin(result).node)
    if not step or step.node.op not in ("Add", "AddV2"):
        return False
    first, second = map(body.origin, step.inputs)
    return first == Tensor(loop.variables[place]) and number_in(body, second, outer_value) == 1


def number_in(body: Block, tensor: Tensor, outer_value: Callable[[Tensor], Any]) -> Any:
    """That of a constant scalar; None for anything else."""
    step = body.ops.get(tensor.node)
    if step is None:
        return outer_value(tensor)
    if step.node.op != "Const" or step.node.attr["value"].tensor.tensor_shape.dim:
        return None
    return (plain_values(step.node.attr["value"].tensor) or [None])[0]


def only_write(loop: Loop, place: int) -> Write | None:
    """None unless the loop writes to this list once in each step, and never reads it."""
    body, result, variable = loop.body, loop.body.results[place], loop.variables[place]
    step = result and body.ops.get(body.origin(result).node)
    if not step or step.node.op not in _WRITES:
        return None
    if body.origin(step.inputs[_WRITES[step.node.op]]) != Tensor(variable):
        return None
    handle, position = map(body.origin, step.inputs[:2])
    resizing = attr(step.node, "resize_if_index_out_of_bounds")
    write = Write(handle, position, step.inputs[2], bool(resizing and resizing.b))
    reads = prune(loop.test, {0})[1] | with_results(body, {place: write.item})[1]
    return None if variable in reads else write


def with_results(body: Block, changes: dict[int, Tensor | None]) -> tuple[Block, dict[str, set[int]]]:
    """The body with some other results, and what it then reads from around it."""
    results = [changes.get(place, result) for place, result in enumerate(body.results)]
    return prune(replace(body, results=results), range(len(results)))

"""Blocks and their steps. A step may read any earlier step of its own block, or of a block around it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from sigserve.model.graph import Tensor
from sigserve.protos.core import NodeDef

COPY_OPS = frozenset(
    {"Identity", "IdentityN", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy"}
    | {"PlaceholderWithDefault", "GuaranteeConst", "DebugIdentityV2", "Print"}
)


@dataclass(frozen=True, eq=False)
class Step:
    """Its outputs are the tensors with its name."""

    name: str
    inputs: Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class Op(Step):
    """One node. Only the op and the attributes of `node` count."""

    node: NodeDef
    wanted: Collection[int] = ()
    """The outputs that are read. Pruning finds them."""
    function: Function | None = None
    """What a dataset is mapped with."""


@dataclass(frozen=True, eq=False)
class Function:
    """A block that reads nothing but its arguments."""

    arguments: Sequence[str]
    block: Block


@dataclass(frozen=True, eq=False)
class Branch(Step):
    """Its input picks a block by number, with false as 0. A call has no input, and one block."""

    blocks: Sequence[Block]


@dataclass(frozen=True, eq=False)
class Loop(Step):
    """Its inputs are the first values of its variables, and its outputs the last."""

    variables: Sequence[str]
    """The names by which `test` and `body` read them."""
    test: Block
    body: Block


@dataclass(frozen=True, eq=False)
class Block:
    """Steps in an order in which they can run."""

    steps: Sequence[Step]
    results: Sequence[Tensor | None]
    """None for a result that nothing needs."""

    @cached_property
    def ops(self) -> dict[str, Op]:
        return {step.name: step for step in self.steps if isinstance(step, Op)}

    def origin(self, tensor: Tensor) -> Tensor:
        """The tensor that this one is merely a copy of, as far as this block shows."""
        while (step := self.ops.get(tensor.node)) and step.node.op in COPY_OPS:
            tensor = step.inputs[tensor.output]
        return tensor


def copy_of(name: str, *tensors: Tensor) -> Op:
    return Op(name, tensors, NodeDef(op="IdentityN"))

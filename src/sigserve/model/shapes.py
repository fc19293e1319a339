"""Shapes as tuples: -1 is an unknown size, and None an unknown rank."""

from __future__ import annotations

from collections.abc import Sequence

from sigserve.protos.core import TensorShapeProto

Shape = tuple[int, ...] | None


def from_proto(proto: TensorShapeProto) -> Shape:
    return None if proto.unknown_rank else tuple(max(dim.size, -1) for dim in proto.dim)


def to_proto(shape: Sequence[int] | None) -> TensorShapeProto:
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": size} for size in shape])


def compatible(first: Shape, second: Shape) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a == b or -1 in (a, b) for a, b in zip(first, second, strict=True)
    )


def describe(shape: Sequence[int] | None) -> str:
    return "(any shape)" if shape is None else f"({', '.join(map(str, shape))})"


def stock_text(shape: Sequence[int]) -> str:
    """As the stock server prints a shape: `[1,2]`."""
    return f"[{','.join(map(str, shape))}]"

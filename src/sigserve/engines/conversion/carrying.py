"""Carry values out of a branch or around a loop, which take nothing but plain tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sigserve.engines.conversion.rewrites.lists import items_or_zeros
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, TensorList, Value, symbol, tf


@dataclass(frozen=True)
class Form:
    """What all the values that may come to one place have in common."""

    dtype: Any
    shape: Any
    """For a list, that of its items."""
    is_list: bool = False
    has_items: bool = False
    can_grow: bool = False
    may_be_hollow: bool = False

    @classmethod
    def of(cls, value: Value) -> Form:
        if isinstance(value, TensorList):
            has_items = value.items is not None
            return cls(value.dtype, value.item_shape, True, has_items, value.can_grow, value.may_be_hollow)
        if not (isinstance(value, Constant) or tf.is_tensor(value)):
            raise Blocked("it chooses between tables")
        return cls(value.dtype, value.shape)

    def widened(self, value: Value) -> Form:
        """The form that also fits `value`."""
        other = Form.of(value)
        if (self.is_list, self.dtype) != (other.is_list, other.dtype):
            raise Blocked("one of its values is now of one kind and now of another")
        if self.has_items != other.has_items:
            written = self if self.has_items else other
            return replace(
                written, may_be_hollow=written.may_be_hollow or not written.shape.is_fully_defined()
            )
        shape = self.shape.most_specific_compatible_shape(other.shape)
        return replace(self, shape=shape, may_be_hollow=self.may_be_hollow or other.may_be_hollow)

    def specs(self) -> list[Any]:
        """A TensorSpec for each tensor that carries it."""
        if not self.is_list:
            return [tf.TensorSpec(self.shape, self.dtype)]
        items = tf.TensorSpec(tf.TensorShape([None]).concatenate(self.shape), self.dtype)
        return [tf.TensorSpec([], tf.int32), *([items] if self.has_items else [])]

    def packed(self, value: Value) -> list[Symbol]:
        if not self.is_list:
            return [symbol(value)]
        return [symbol(value.size), *([items_or_zeros(value, self.shape)] if self.has_items else [])]

    def unpacked(self, tensors: Iterator[Symbol]) -> Value:
        if not self.is_list:
            return next(tensors)
        size = next(tensors)
        items = next(tensors) if self.has_items else None
        return TensorList(self.dtype, size, self.shape, items, None, self.can_grow, self.may_be_hollow)


def pack(forms: Sequence[Form], values: Sequence[Value]) -> list[Symbol]:
    return [tensor for form, value in zip(forms, values, strict=True) for tensor in form.packed(value)]


def unpack(forms: Sequence[Form], tensors: Sequence[Symbol]) -> list[Value]:
    remaining = iter(tensors)
    return [form.unpacked(remaining) for form in forms]


def specs_of(forms: Sequence[Form]) -> list[Any]:
    return [spec for form in forms for spec in form.specs()]

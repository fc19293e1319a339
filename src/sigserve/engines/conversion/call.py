"""One op with its inputs, as a rewrite sees it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.outcome import BEYOND_ANY_AXIS, CHECK, Difference, original_name
from sigserve.engines.conversion.structure.blocks import Op
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, Value, known, symbol, tf
from sigserve.protos.core import AttrValue
from sigserve.protos.op_registry import op_definitions

Rewrite = Callable[["Call"], Value]
"""It returns the op's output, a list of its outputs, or None to leave the op as it is."""
RunFunction = Callable[[Sequence[Value], "Notes"], list[Value]]
"""It builds the function that an op names, for these arguments."""
Rewrites = Mapping[str, Rewrite]
_MOST_GROWN_VALUES = 2**16  # folding must not make a large file of a small one


class Notes:
    """What building one block leaves besides its results."""

    def __init__(self, differences: dict[Difference, None]) -> None:
        self.differences = differences
        self.checks: list[Symbol] = []
        """Each is 0, and cannot be computed if its condition does not hold."""
        self.counters: list[Symbol] = []
        """These count the steps of a loop, and so are never negative."""

    def inner(self) -> Notes:
        """Those of a branch or a loop's body."""
        return Notes(self.differences)

    def require(self, condition: Value, name: str) -> None:
        """Make the model fail unless all of `condition` holds, by way of an index out of range."""
        fixed = known(condition)
        if fixed is None or not fixed.all():
            # A converter would turn "not below" into "at least", which a NaN is not either.
            broken = tf.reduce_sum(1 - tf.cast(symbol(condition), tf.int32))
            self.checks.append(tf.gather(tf.constant([0]), broken, name=f"{CHECK}{name}"))

    def never_negative(self, indices: Symbol) -> Symbol:
        """ONNX counts a negative index from the end, where TensorFlow takes it to be out of range."""
        fixed = known(indices)
        if any(indices is counter for counter in self.counters) or (fixed is not None and (fixed >= 0).all()):
            return indices
        wide = indices if indices.dtype == tf.int64 else tf.cast(indices, tf.int32)
        return tf.where(wide < 0, tf.constant(BEYOND_ANY_AXIS, wide.dtype), wide)

    def after_checks(self, tensor: Symbol) -> Symbol:
        """The same values, but needing the checks. A runtime may skip what no output needs."""
        if not self.checks:
            return tensor
        self.checks = [sum(self.checks[1:], self.checks[0])]
        return tf.gather(tf.expand_dims(tensor, 0), self.checks[0])


class Call:
    """`values` are its inputs as they are, and `inputs` has a Symbol in place of each Constant."""

    def __init__(self, step: Op, values: Sequence[Value], notes: Notes, run_function: RunFunction) -> None:
        self.run_function = run_function
        self.name, self.op, self.wanted, self._node = step.name, step.node.op, step.wanted, step.node
        self._step, self.values, self.notes = step, values, notes

    @cached_property
    def inputs(self) -> list[Value]:
        return list(map(symbol, self.values))

    def attr(self, name: str) -> Any:
        if name in self._node.attr:
            return _plain(self._node.attr[name])
        defaults = {each.name: each.default_value for each in op_definitions()[self.op].attr}
        return _plain(defaults[name]) if name in defaults else None

    def constant(self, slot: int) -> Array:
        value = known(self.values[slot])
        if value is None:
            raise Blocked(f"its input {slot} is computed from the model's inputs, and must be a constant")
        return value

    def differs(self, text: str, *, is_silent: bool, stock_error: str = "") -> None:
        difference = Difference(self.op, original_name(self.name), text, is_silent, stock_error)
        self.notes.differences[difference] = None

    def with_values(self, values: Sequence[Value]) -> Call:
        return Call(self._step, values, self.notes, self.run_function)

    def copy(self, inputs: Sequence[Symbol] | None = None, **types: Any) -> list[Symbol]:
        """The op itself under its own name, perhaps with other inputs and the attributes for their types."""
        inputs = self.inputs if inputs is None else inputs
        if not all(map(tf.is_tensor, inputs)):
            raise Blocked("it takes a list, a table or complex numbers")
        attributes = {key: value for key, value in self._node.attr.items() if not key.startswith("_")}
        attributes |= {key: AttrValue(type=dtype.as_datatype_enum) for key, dtype in types.items()}
        graph = tf.compat.v1.get_default_graph()
        with graph.name_scope(None):
            return list(
                graph._create_op_internal(self.op, list(inputs), name=self.name, attrs=attributes).outputs
            )

    def computed(self) -> list[Constant]:
        """Run the op now. Its inputs must be constants."""
        with tf.init_scope():
            outputs = tf.nest.flatten(getattr(tf.raw_ops, self.op)(**self._arguments()))
            return [Constant(self.name, output.numpy(), output.dtype) for output in outputs]

    def folded(self) -> list[Constant] | None:
        """Its outputs, if they are constants and not much larger than its inputs."""
        definition = op_definitions().get(self.op)
        is_constant = self.values and all(isinstance(value, Constant) for value in self.values)
        if not is_constant or definition is None or definition.is_stateful or not definition.output_arg:
            return None
        if self.op.startswith(("TensorList", "EmptyTensorList")):
            return None
        try:
            folded = self.computed()
        except (tf.errors.OpError, AttributeError, KeyError, TypeError, ValueError):
            return None  # it may be in a branch that is never taken
        room = max(_MOST_GROWN_VALUES, sum(value.array.size for value in self.values))
        return folded if sum(output.array.size for output in folded) <= room else None

    def _arguments(self) -> dict[str, Any]:
        definition = op_definitions()[self.op]
        names = inspect.signature(getattr(tf.raw_ops, self.op)).parameters
        arguments = {each.name: self.attr(each.name) for each in definition.attr if each.name in names}
        tensors = [tf.constant(value.array, value.dtype) for value in self.values]
        for name, argument in zip(names, definition.input_arg, strict=False):
            if argument.number_attr:
                count = self.attr(argument.number_attr)
                arguments[name], tensors = tensors[:count], tensors[count:]
            else:
                arguments[name] = tensors.pop(0)
        return arguments


def of_inputs(function: Callable[..., Value]) -> Rewrite:
    """The rewrite for an op that is a function of its inputs alone."""
    return lambda call: function(*call.inputs)


def _plain(value: AttrValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "type":
        return tf.as_dtype(value.type).base_dtype
    if kind == "shape":
        return tf.TensorShape(value.shape)
    if kind == "list":
        return [item for _, items in value.list.ListFields() for item in items]
    if kind == "s":
        return value.s.decode(errors="replace")
    return kind and getattr(value, kind)

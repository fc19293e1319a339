"""Build a signature for TF Lite, and hand it to TensorFlow's converter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sigserve.engines.conversion.building import Builder
from sigserve.engines.conversion.outcome import Blocker, Converted, Unconvertible
from sigserve.engines.conversion.tflite_parts.rewrites import LAST_RESORTS
from sigserve.engines.conversion.tflite_parts.target import TFLiteTarget
from sigserve.engines.conversion.values import Constant, Symbol, tf
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow import runtime
from sigserve.model.graph import node_name
from sigserve.text import one_line, shorten

_LACKING = "is neither a custom op nor a flex op"
Configure = Callable[[Any], None] | None


def assemble(frozen: Frozen, configure: Configure) -> Converted[bytes]:
    try:
        return _attempt(frozen, configure, TFLiteTarget())
    except Unconvertible as error:
        refused = {blocker.op for blocker in error.blockers} & LAST_RESORTS.keys()
        if not refused:
            raise
    return _attempt(frozen, configure, TFLiteTarget(refused))


def _attempt(frozen: Frozen, configure: Configure, target: TFLiteTarget) -> Converted[bytes]:
    builder = Builder(target)
    if sum(value.nbytes for value in frozen.large_weights.values()) + frozen.graph.ByteSize() >= 2**31:
        raise Unconvertible(target.title, reason="its weights pass 2 GB, which only ONNX can hold.")
    ends: list[list[Symbol]] = []

    def build() -> None:
        weights = {
            name: Constant(name, value, tf.as_dtype(value.dtype))
            for name, value in frozen.large_weights.items()
        }
        inputs, results = builder.build(frozen, weights)
        names = map(node_name, frozen.outputs)
        ends.extend(
            [inputs, [tf.identity(result, name) for result, name in zip(results, names, strict=True)]]
        )

    # The TensorFlow 1 converter would fix the batch size at 1.
    function = tf.compat.v1.wrap_function(build, []).prune(*ends)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    if configure:
        configure(converter)
    try:
        with runtime.quiet_start():
            return Converted(bytes(converter.convert()), builder.differences)
    except Exception as error:  # the converter has no one base for its errors
        if blockers := _blockers(error, builder):
            raise Unconvertible(target.title, blockers) from error
        reason = one_line(shorten(str(error).strip().partition("\n")[0]))
        raise Unconvertible(target.title, reason=f"TensorFlow's converter failed with: {reason}") from error


def _blockers(error: Exception, builder: Builder) -> list[Blocker]:
    found = []
    for complaint in getattr(error, "errors", ()):
        op = complaint.operator.name.rpartition(".")[2]
        # The name of a node within a function is followed by that of the function.
        node = next((call.name.partition("@")[0] for call in complaint.location.call), "")
        text = complaint.error_message.partition("\n")[0]
        if op:
            found.append(builder.blocker(node, op, "" if _LACKING in text else one_line(shorten(text))))
    return list(dict.fromkeys(found))

"""Loops, branches and lookups as ONNX has them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from sigserve.engines.conversion.onnx_parts import fusing, rewrites
from sigserve.engines.conversion.onnx_parts.native import Natives, outer_name, rename
from sigserve.engines.conversion.onnx_parts.translating import translate
from sigserve.engines.conversion.target import Repeated, Repetition, Side, new_graph, placeholder
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, tf

ML_DOMAIN = "ai.onnx.ml"


class OnnxTarget:
    """Collects the native nodes of one model."""

    title = "ONNX"

    def __init__(self, opset: int) -> None:
        self._opset, self.natives = opset, Natives()
        self.rewrites = rewrites.rewrites_for(self.natives, self.positions)
        self._numbers = itertools.count()

    def loop(self, repetition: Repetition) -> Repeated:
        if fused := fusing.fuse(repetition, self.natives):
            return fused
        specs = [
            tf.TensorSpec(shape, tensor.dtype)
            for shape, tensor in zip(repetition.state_shapes, repetition.state, strict=True)
        ]
        with new_graph().as_default() as graph:
            # The number of steps is carried along too, since a Loop does not say how many it took.
            arguments = [placeholder(tf.int64, []), placeholder(tf.bool, []), placeholder(tf.int32, [])]
            arguments += [placeholder(spec.dtype, spec.shape) for spec in specs]
            state, emitted = repetition.step(arguments[2], arguments[3:])
            steps = arguments[2] + 1
            results = _own([repetition.test(steps, state), steps, *state, *emitted])
        zero = tf.constant(0)
        inputs = [repetition.test(zero, repetition.state), zero, *repetition.state]
        body = self._body(graph, arguments, results, len(inputs))
        stacked = [
            tf.TensorSpec(tf.TensorShape([None]).concatenate(s.shape), s.dtype) for s in repetition.emitted
        ]
        outputs = self.natives.add(
            "Loop", [None, *inputs, *graph.external_captures], [zero, *specs, *stacked], body=body
        )
        return Repeated(outputs[0], outputs[1 : 1 + len(specs)], outputs[1 + len(specs) :])

    def branch(self, predicate: Symbol, then: Side, otherwise: Side) -> list[Symbol]:
        inputs, bodies, sides = [predicate], {}, []
        for name, side in (("then_branch", then), ("else_branch", otherwise)):
            with new_graph().as_default() as graph:
                sides.append(_own(side()))
            bodies[name] = self._body(graph, [], sides[-1], len(inputs))
            inputs += graph.external_captures
        specs = [
            tf.TensorSpec(first.shape.most_specific_compatible_shape(second.shape), first.dtype)
            for first, second in zip(*sides, strict=True)
        ]
        return self.natives.add("If", inputs, specs, **bodies)

    def _body(
        self, graph: Any, arguments: Sequence[Symbol], results: Sequence[Symbol], first_outer: int
    ) -> Any:
        """What the graph reads from around it becomes the marker's inputs from `first_outer` on."""
        captures = graph.internal_captures
        body = translate([*arguments, *captures], results, self._opset, self.natives)
        del body.input[len(arguments) :]
        # No tensor may have the name of one in a graph around it.
        suffix = f"#{next(self._numbers)}"
        own = [value.name for value in (*body.input, *body.initializer)]
        own += [name for node in body.node for name in node.output if name]
        outer = {tensor.name: outer_name(first_outer + place) for place, tensor in enumerate(captures)}
        rename(body, {name: name + suffix for name in own} | outer)
        return body

    def narrowed(self, floats: Symbol, half: Any) -> Symbol:
        number = TensorProto.FLOAT16 if half == tf.float16 else TensorProto.BFLOAT16
        return self.natives.like(tf.TensorSpec(floats.shape, half), "Cast", [floats], to=number)

    def positions(self, keys: Constant, wanted: Symbol) -> Symbol:
        if keys.dtype == tf.string:
            listed = {"keys_strings": keys.array.tolist()}
            try:
                for key in listed["keys_strings"]:
                    key.decode()
            except UnicodeDecodeError as error:
                raise Blocked("a key of its table is not UTF-8, which the strings of ONNX must be") from error
        else:
            listed, wanted = {"keys_int64s": keys.array.tolist()}, tf.cast(wanted, tf.int64)
        count = len(keys.array)
        spec = tf.TensorSpec(wanted.shape, tf.int64)
        places = np.arange(count).tolist()
        return self.natives.like(
            spec,
            "LabelEncoder",
            [wanted],
            domain=ML_DOMAIN,
            values_int64s=places,
            default_int64=count,
            **listed,
        )


def _own(tensors: Sequence[Symbol]) -> list[Symbol]:
    """Each result of a body must come from a node of its own within it."""
    return [tf.identity(tensor) for tensor in tensors]

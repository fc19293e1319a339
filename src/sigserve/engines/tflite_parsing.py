"""Run a TensorFlow Lite file that parses tf.Example: TensorFlow does the parsing, and LiteRT the rest."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow import runtime
from sigserve.errors import InputError
from sigserve.formats import tflite_parsers
from sigserve.formats.tflite import tensor_name
from sigserve.formats.tflite_parsers import Parser
from sigserve.model import dtypes
from sigserve.system import installation
from sigserve.text import shorten

Values = dict[int, Array]
"""By the index of their tensors."""


class Stage(NamedTuple):
    """Ops for LiteRT to run. They have a signature of their own, whose keys are the tensors' indices."""

    key: str
    inputs: list[int]

    def run(self, interpreter: Any, values: Values) -> Values:
        call = interpreter.get_signature_runner(self.key)
        results = call(**{str(index): values[index] for index in self.inputs})
        return {int(index): np.array(value) for index, value in results.items()}


class Program:
    """What callers know as one graph, as a series of stages and parsers."""

    def __init__(self, model: Any, number: int) -> None:
        """This rewrites the model, so that its graph of that number has no parser."""
        graph = self._graph = model.subgraphs[number]
        self._model = model
        self.inputs, self.outputs = self._by_name(graph.inputs), self._by_name(graph.outputs)
        self._constants: Values = {}
        self._steps: list[Stage | Parser] = []
        parsers = tflite_parsers.parsers_in(model, graph)
        self._operators = [each for each in graph.operators if not tflite_parsers.is_parser(model, each)]
        self._given = {*self.inputs.values(), *(index for parser in parsers for index in parser.outputs)}
        self._computed = {int(index) for each in self._operators for index in each.outputs}
        for parser in parsers:
            if wanted := self._left_to_compute([parser.serialized, *parser.defaults]):
                model.subgraphs.append(None)
                self._add_stage(len(model.subgraphs) - 1, self._upstream(wanted), wanted)
            self._steps.append(parser)
        self._add_stage(number, self._operators, self._left_to_compute(self.outputs.values()))

    def _by_name(self, indices: Iterable[int]) -> dict[str, int]:
        return {tensor_name(self._graph.tensors[index].name.decode()): int(index) for index in indices}

    def _left_to_compute(self, indices: Iterable[int]) -> list[int]:
        """Those of the tensors that take an op. The constants among the others are read now."""
        wanted = set(indices)
        for index in wanted - self._computed - self._given:
            self._constants[index] = _constant(self._model, self._graph.tensors[index])
        return sorted(wanted & self._computed)

    def _upstream(self, indices: list[int]) -> list[Any]:
        needed, operators = set(indices), []
        for operator in reversed(self._operators):
            # An op with no outputs is there for its effect, such as filling a table.
            if len(operator.outputs) == 0 or needed.intersection(operator.outputs):
                operators.append(operator)
                needed.update(operator.inputs)
        return operators[::-1]

    def _add_stage(self, number: int, operators: list[Any], outputs: list[int]) -> None:
        inputs = sorted(self._given.intersection(int(index) for each in operators for index in each.inputs))
        graph = self._model.subgraphs[number] = copy.copy(self._graph)
        graph.operators, graph.inputs, graph.outputs = operators, inputs, outputs
        if outputs:
            signature = schema.SignatureDefT()
            signature.signatureKey, signature.subgraphIndex = str(number), number
            signature.inputs, signature.outputs = _tensor_maps(inputs), _tensor_maps(outputs)
            self._model.signatureDefs.append(signature)
            self._steps.append(Stage(signature.signatureKey, inputs))

    def run(self, interpreter: Any, feeds: Mapping[str, Array], fetches: tuple[str, ...]) -> list[Array]:
        values = self._constants | {self.inputs[name]: value for name, value in feeds.items()}
        for step in self._steps:
            values |= step.run(interpreter, values) if isinstance(step, Stage) else _parse(step, values)
        return [values[self.outputs[name]] for name in fetches]


def without_parsers(content: bytes) -> tuple[bytes, list[Program]]:
    """A file that LiteRT can load, and how to run each graph of the original with it."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    if any(buffer.offset > 1 for buffer in model.buffers):  # packing it again would lose those
        raise ValueError("it parses tf.Example records, and keeps its weights outside the flatbuffer")
    numbers = sorted({0, *(signature.subgraphIndex for signature in model.signatureDefs or ())})
    model.signatureDefs = []
    programs = [Program(model, number) for number in numbers]
    installation.require_tensorflow("A TF Lite file that parses tf.Example records")
    runtime.tensorflow()  # now, and not on the first request
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output()), programs


def _tensor_maps(indices: list[int]) -> list[Any]:
    maps = []
    for index in indices:
        entry = schema.TensorMapT()
        entry.name, entry.tensorIndex = str(index), index
        maps.append(entry)
    return maps


def _constant(model: Any, tensor: Any) -> Array:
    dtype, shape = tflite_parsers.dtype_of(tensor.type), tflite_parsers.shape_of(tensor)
    if dtype is dtypes.STRING:
        return arrays.strings(tflite_parsers.stored_strings(model, tensor), shape)
    return np.frombuffer(tflite_parsers.stored_bytes(model, tensor), arrays.numpy_type(dtype)).reshape(shape)


def _refusal(message: str) -> InputError:
    """TensorFlow's own words, without the name of the function that it ran the op in."""
    return InputError(shorten(re.sub(r"^\{\{function_node \S+\}\} ", "", message), 1000))


def _parse(parser: Parser, values: Values) -> Values:
    tf = runtime.tensorflow()
    strings = functools.partial(tf.constant, dtype=tf.string)
    defaults = zip(parser.defaults, parser.dense_types, strict=True)
    try:
        groups = tf.raw_ops.ParseExampleV2(
            serialized=strings(values[parser.serialized]),
            names=strings([]),
            sparse_keys=strings(parser.sparse_keys),
            dense_keys=strings(parser.dense_keys),
            ragged_keys=strings(parser.ragged_keys),
            dense_defaults=[tf.constant(values[index], dtype.name) for index, dtype in defaults],
            num_sparse=len(parser.sparse_keys),
            sparse_types=[dtype.name for dtype in parser.sparse_types],
            ragged_value_types=[dtype.name for dtype in parser.ragged_types],
            ragged_split_types=[dtype.name for dtype in parser.split_types],
            dense_shapes=[[None if size < 0 else size for size in shape] for shape in parser.dense_shapes],
        )
    except tf.errors.OpError as error:
        raise _refusal(error.message) from error
    except UnicodeDecodeError as error:  # TensorFlow's message quotes the record, which need not be text
        raise _refusal(error.object.decode(errors="backslashreplace")) from error
    results = [tensor for group in groups for tensor in group]
    # A scalar string comes as bytes, of which NumPy would make an array that drops trailing zeros.
    return {
        index: np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype)
        for index, tensor in zip(parser.outputs, results, strict=True)
    }

"""Run a TensorFlow Lite file."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow import runtime
from sigserve.errors import InputError, ModelError
from sigserve.formats.tflite import tensor_name
from sigserve.formats.tflite_parsers import has_parsers
from sigserve.model.model import Model
from sigserve.text import quoted

if TYPE_CHECKING:
    from sigserve.engines.tflite_parsing import Program

# LiteRT ends the process if one of these ops gets a tensor with no values.
_RECURRENT = re.compile(r"WHILE|.*(LSTM|RNN)")


class TFLiteRunner:
    """One interpreter, which takes one call at a time."""

    def __init__(self, model: Model) -> None:
        self._lock = threading.Lock()  # an interpreter holds one call's tensors
        self._programs: list[Program] = []
        try:
            with runtime.native_logs_off():
                from ai_edge_litert.interpreter import Interpreter
                from ai_edge_litert.schema_py_generated import BuiltinOperator
                from ai_edge_litert.schema_py_generated import Model as FlatModel

                from sigserve.engines.tflite_parsing import without_parsers

            content = model.location.file.read_bytes()
            flat = FlatModel.GetRootAs(content, 0)
            codes = map(flat.OperatorCodes, range(flat.OperatorCodesLength()))
            used = {max(code.BuiltinCode(), code.DeprecatedBuiltinCode()) for code in codes}
            self._takes_empty = not any(
                number in used for name, number in vars(BuiltinOperator).items() if _RECURRENT.fullmatch(name)
            )
            if has_parsers(flat):
                content, self._programs = without_parsers(content)
            with runtime.native_logs_off():
                self._interpreter = Interpreter(model_content=content)
                self._interpreter.allocate_tensors()
            keys = self._interpreter.get_signature_list()
            self._signatures = [self._interpreter.get_signature_runner(key) for key in keys]
        except (ValueError, RuntimeError, OSError) as error:
            raise ModelError(f"LiteRT cannot load {model.location}: {error}") from error
        # Inputs and outputs come last, since another tensor may have the same name.
        details = [
            *self._interpreter.get_tensor_details(),
            *self._interpreter.get_input_details(),
            *self._interpreter.get_output_details(),
        ]
        self._indices = {_tensor_name(tensor): tensor["index"] for tensor in details}

    def run(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None = None
    ) -> list[Array]:
        if not self._takes_empty and not all(value.size for value in feeds.values()):
            raise InputError(
                "An input is empty, and LiteRT needs values for the model's loops or recurrent layers."
            )
        try:
            with self._lock:
                if self._programs:
                    results = self._by_program(feeds, fetches)
                else:
                    results = self._by_signature(feeds, fetches) or self._by_tensor(feeds, fetches)
        except (ValueError, RuntimeError, KeyError) as error:
            raise InputError(f"LiteRT cannot run the model on these inputs: {_readable(error)}") from error
        return [
            arrays.strings(value.ravel().tolist(), value.shape) if value.dtype.kind == "S" else value
            for value in results
        ]

    def _by_program(self, feeds: Mapping[str, Array], fetches: tuple[str, ...]) -> list[Array]:
        for program in self._programs:
            if program.inputs.keys() == feeds.keys() and program.outputs.keys() >= set(fetches):
                return program.run(self._interpreter, feeds, fetches)
        raise ValueError(f"no graph in the file takes {quoted(feeds)} and gives {quoted(fetches)}")

    def _by_signature(self, feeds: Mapping[str, Array], fetches: tuple[str, ...]) -> list[Array] | None:
        for signature in self._signatures:
            inputs = {_tensor_name(tensor): key for key, tensor in signature.get_input_details().items()}
            outputs = {_tensor_name(tensor): key for key, tensor in signature.get_output_details().items()}
            if inputs.keys() == feeds.keys() and outputs.keys() >= set(fetches):
                results = signature(**{inputs[name]: value for name, value in feeds.items()})
                return [np.array(results[outputs[name]]) for name in fetches]
        return None

    def _by_tensor(self, feeds: Mapping[str, Array], fetches: tuple[str, ...]) -> list[Array]:
        interpreter = self._interpreter
        for name, value in feeds.items():
            interpreter.resize_tensor_input(self._indices[name], np.array(value.shape, np.int32))
        interpreter.allocate_tensors()
        for name, value in feeds.items():
            interpreter.set_tensor(self._indices[name], value)
        interpreter.invoke()
        return [interpreter.get_tensor(self._indices[name]) for name in fetches]

    def close(self) -> None:
        self._signatures.clear()


def _readable(error: Exception) -> str:
    """LiteRT runs its lines together, and may give them twice."""
    message = re.sub(r"(?<=[^\s.])(?=Node number \d)", ". ", str(error))
    lines = re.split(r"(?<=failed to invoke\.)", message)
    return " ".join(dict.fromkeys(line.strip() for line in lines if line.strip()))


def _tensor_name(details: Mapping[str, Any]) -> str:
    return tensor_name(details["name"])

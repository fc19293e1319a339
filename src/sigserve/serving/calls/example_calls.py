"""Classify, Regress and MultiInference: the calls that take tf.Examples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message

from sigserve.codecs import arrays, values
from sigserve.codecs.arrays import Array
from sigserve.codecs.files.request_files import serialized_examples
from sigserve.codecs.json import json_long_output, json_output
from sigserve.errors import Code, InputError
from sigserve.formats.session_bundle import SESSION_BUNDLE
from sigserve.model import dtypes
from sigserve.model.shapes import stock_text
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, REGRESS, Signature, describe_specs
from sigserve.protos import serving
from sigserve.protos.core import Example
from sigserve.serving.calls.predict_calls import Call, predict
from sigserve.serving.settings import Settings
from sigserve.serving.versions.servable import Servable

_Request = serving.ClassificationRequest | serving.RegressionRequest
_NOUNS = {CLASSIFY: "classification", REGRESS: "regression"}


def _on_message(method: str, servable: Servable, request: _Request, settings: Settings) -> Call:
    records = serialized_examples(request.input)
    return on_records(servable, request.model_spec.signature_name, method, records, settings)


def on_records(servable: Servable, name: str, method: str, records: list[bytes], settings: Settings) -> Call:
    """A call of the signature `name` with serialized examples."""
    key = name or DEFAULT_KEY
    signature = servable.signature(key)
    if signature is None:
        raise InputError(f"No signature was found with the name: {key}")
    tensors = _output_tensors(signature, method, settings)
    _require_some(records)
    response_type = serving.ClassificationResponse if method == CLASSIFY else serving.RegressionResponse
    count = len(records)

    def answer(results: list[Array]) -> Message:
        response = response_type(model_spec=servable.spec(key))
        _fill(response.result, method, dict(zip(tensors, results, strict=True)), count)
        return response

    return Call(_feeds(servable, signature, records), tuple(tensors.values()), answer)


def as_json(signature: Signature, method: str, results: list[Array], rows: int) -> bytes:
    """The REST answer, from the results of such a call."""
    outputs = dict(zip(_roles(signature, method), results, strict=True))
    is_long = json_long_output.is_long(results)
    dumps = json_long_output.dumps if is_long else json_output.dumps
    if method == REGRESS:
        return dumps({"results": np.ascontiguousarray(_regressions(outputs["outputs"], rows))})
    listed = _classifications(outputs, rows)
    return dumps({"results": listed if is_long else list(listed)})


def each_as_json(
    signature: Signature, method: str, results: list[Array], rows: int, count: int
) -> list[bytes]:
    """The same for `count` short requests that were joined, each of so many `rows`."""
    outputs, total = dict(zip(_roles(signature, method), results, strict=True)), rows * count
    listed: Any
    if method == REGRESS:
        listed = np.ascontiguousarray(_regressions(outputs["outputs"], total))
    else:
        listed = list(_classifications(outputs, total))
    return [json_output.dumps({"results": listed[start : start + rows]}) for start in range(0, total, rows)]


def multi_inference(servable: Servable, request: serving.MultiInferenceRequest, settings: Settings) -> Call:
    tasks: dict[str, tuple[str, dict[str, str]]] = {}
    for task in request.tasks:
        key = task.model_spec.signature_name or DEFAULT_KEY
        if not task.model_spec.name:
            raise InputError("Found ModelSpec with an empty model name.")
        if task.model_spec.name != request.tasks[0].model_spec.name:
            raise InputError("All ModelSpecs in a MultiInferenceRequest must access the same model name.")
        if key in tasks:
            raise InputError(f"Duplicate evaluation of signature: {key}")
        if (signature := servable.signature(key)) is None:
            raise InputError(f"Requested signature not found in model graph: {key}")
        if task.method_name not in _NOUNS:
            raise InputError(f"Unsupported signature method_name: {task.method_name}", Code.UNIMPLEMENTED)
        tasks[key] = task.method_name, _output_tensors(signature, task.method_name, settings)
    records = serialized_examples(request.input)
    _require_some(records)
    feeds = {}
    for key in sorted(tasks):
        feeds.update(_feeds(servable, servable.signatures[key], records))
    fetches = tuple(sorted({tensor for _, tensors in tasks.values() for tensor in tensors.values()}))

    def answer(results: list[Array]) -> Message:
        response = serving.MultiInferenceResponse()
        computed = dict(zip(fetches, results, strict=True))
        for key, (method, tensors) in tasks.items():
            result = getattr(response.results.add(model_spec=servable.spec(key)), f"{_NOUNS[method]}_result")
            _fill(result, method, {role: computed[tensor] for role, tensor in tensors.items()}, len(records))
        return response

    return Call(feeds, fetches, answer)


def _output_tensors(signature: Signature, method: str, settings: Settings) -> dict[str, str]:
    noun, outputs = _NOUNS[method], signature.outputs
    if settings.checks_method_name and signature.method != method:
        raise InputError(f"Expected {noun} signature method_name to be {method}. Was: {signature.method}")
    if len(signature.inputs) != 1:
        raise InputError("Expected one input Tensor.")
    if method == REGRESS and len(outputs) != 1:
        raise InputError("Expected one output Tensor.")
    if len(outputs) not in (1, 2):
        raise InputError(f"Expected one or two output Tensors, found {len(outputs)}")
    roles = _roles(signature, method)
    if roles and "inputs" in signature.dense_inputs:
        return {role: outputs[role].tensor for role in roles}
    described = f"inputs {describe_specs(signature.inputs)}; outputs {describe_specs(outputs)}"
    if "inputs" not in signature.dense_inputs:
        raise InputError(f"No {noun} inputs found in SignatureDef: {described}")
    if method == REGRESS:
        raise InputError(f"No regression outputs found in SignatureDef: {described}")
    raise InputError(
        'Expected classification signature outputs to contain at least one of "classes" or '
        f'"scores". Signature was: {described}'
    )


def _roles(signature: Signature, method: str) -> list[str]:
    possible = ("outputs",) if method == REGRESS else ("classes", "scores")
    return [role for role in possible if role in signature.dense_outputs]


def _require_some(records: list[bytes]) -> None:
    if not records:
        raise InputError("Input is empty.")


def _feeds(servable: Servable, signature: Signature, records: list[bytes]) -> dict[str, Array]:
    spec = signature.inputs["inputs"]
    if spec.dtype is dtypes.STRING:
        return {spec.tensor: arrays.strings(records, [len(records)])}
    problem = InputError(f"Expects arg[0] to be {spec.dtype.stock_name} but string is provided")
    if servable.model.source_format != SESSION_BUNDLE.name:
        raise problem
    # A bundle may bind its input to a plain tensor. An example with one feature can only mean one row of it.
    features = [list(Example.FromString(record).features.feature.values()) for record in records]
    if any(len(listed) != 1 for listed in features):
        problem.advise(
            "This signature takes plain numbers. Give each example exactly one feature, which holds its row."
        )
        raise problem
    rows = values.cast(
        "inputs", [[*only.float_list.value, *only.int64_list.value] for (only,) in features], spec.dtype
    )
    inner = (-1,) if spec.shape is None else spec.shape[1:]
    try:
        return {spec.tensor: np.reshape(rows, (len(records), *inner))}
    except ValueError as error:
        raise InputError(values.shape_complaint("inputs", spec, rows.shape)) from error


def _fill(result: Any, method: str, outputs: Mapping[str, Array], rows: int) -> None:
    """`result` is a ClassificationResult or a RegressionResult, as `method` says."""
    result.SetInParent()
    if method == REGRESS:
        for value in _regressions(outputs["outputs"], rows).tolist():
            result.regressions.add(value=value)
        return
    for row in _classifications(outputs, rows):
        classes = result.classifications.add().classes
        for label, score in row:
            classes.add(label=label, score=float(score))


def _classifications(outputs: Mapping[str, Array], rows: int) -> Iterator[list[tuple[str, np.float32]]]:
    """For each example, its labels and their scores."""
    _check_classification(outputs, rows)
    shape = next(iter(outputs.values())).shape
    labels = outputs["classes"] if "classes" in outputs else np.broadcast_to(arrays.strings([b""], ()), shape)
    scores = outputs["scores"] if "scores" in outputs else np.broadcast_to(np.float32(0), shape)
    for row_labels, row_scores in zip(labels, scores, strict=True):
        # By index, since NumPy ends an iteration by making an error, which takes longer than a few classes.
        yield [
            (label.decode(errors="backslashreplace"), row_scores[index])
            for index, label in enumerate(row_labels.tolist())
        ]


def _regressions(output: Array, rows: int) -> Array:
    if output.ndim != 1 and output.shape[1:] != (1,):
        raise InputError(
            "Expected output Tensor shape to be either [batch_size] or [batch_size, "
            f"1] but got {stock_text(output.shape)}"
        )
    if len(output) != rows:
        raise InputError(f"Input batch size did not match output batch size: {rows} vs. {len(output)}")
    if (dtype := arrays.dtype_of(output)) is not dtypes.FLOAT32:
        raise InputError(f"Expected output Tensor of DT_FLOAT.  Got: {dtype.enum_name}")
    return output.ravel()


def _check_classification(outputs: Mapping[str, Array], rows: int) -> None:
    for role, output in outputs.items():
        wanted = dtypes.STRING if role == "classes" else dtypes.FLOAT32
        if output.ndim != 2:
            raise InputError(
                f"Expected Tensor shape: [batch_size num_classes] but got {stock_text(output.shape)}"
            )
        if (dtype := arrays.dtype_of(output)) is not wanted:
            raise InputError(f"Expected {role} Tensor of {wanted.enum_name}. Got: {dtype.enum_name}")
        if len(output) != rows:
            raise InputError(f"Expected {role} output batch size of {rows}. Got: {len(output)}")
    widths = [output.shape[1] for output in outputs.values()]
    if len(set(widths)) > 1:
        raise InputError(
            f"Tensors class and score should match in dim_size(1). Got {widths[0]} vs. {widths[1]}"
        )


BUILDERS: dict[str, Callable[..., Call]] = {
    "Predict": predict,
    "Classify": functools.partial(_on_message, CLASSIFY),
    "Regress": functools.partial(_on_message, REGRESS),
    "MultiInference": multi_inference,
}
"""By API, the function that makes a call from a version, a request message and the settings."""

"""The gRPC service of the Open Inference Protocol, with extensions: repository, configuration, statistics.

Reflection hands this description to clients, so fields have the protocol's own names. Those that the server
neither reads nor writes are left out.
"""

from sigserve.protos.declare import Field, Schema

_DATA_TYPES = (
    *("INVALID", "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64"),
    *("FP16", "FP32", "FP64", "STRING", "BF16"),
)
_PARAMETERS = "InferParameter{} parameters"
_MODEL = ["string name", "string version"]
_TENSOR = ["string name", "string datatype", "int64[] shape"]
_COMPUTE = [f"StatisticDuration compute_{stage}" for stage in ("input", "infer", "output")]
_CALL = ["string model_name", "string model_version", "string id", _PARAMETERS]

# A field is `type name`, with `[]` for a list and `{}` for a map from strings. Its place is its number, and
# an empty one skips a number.
_PARTS = {
    "InferParameter": [
        "bool bool_param",
        "int64 int64_param",
        "string string_param",
        "double double_param",
        "uint64 uint64_param",
    ],
    "ModelRepositoryParameter": [
        "bool bool_param",
        "int64 int64_param",
        "string string_param",
        "bytes bytes_param",
    ],
    "InferTensorContents": [
        "bool[] bool_contents",
        "int32[] int_contents",
        "int64[] int64_contents",
        "uint32[] uint_contents",
        "uint64[] uint64_contents",
        "float[] fp32_contents",
        "double[] fp64_contents",
        "bytes[] bytes_contents",
    ],
    "TensorMetadata": _TENSOR,
    "InferTensor": [*_TENSOR, _PARAMETERS, "InferTensorContents contents"],
    "InferRequestedOutputTensor": ["string name", _PARAMETERS],
    "ModelIndex": [*_MODEL, "string state", "string reason"],
    "ModelInput": ["string name", "DataType data_type", "", "int64[] dims"],
    "ModelOutput": ["string name", "DataType data_type", "int64[] dims"],
    "ModelConfig": ["string name", "string platform", "", "", "ModelInput[] input", "ModelOutput[] output"],
    "ModelStreamInferResponse": ["string error_message", "ModelInferResponse infer_response"],
    "StatisticDuration": ["uint64 count", "uint64 ns"],
    "InferStatistics": [
        *(f"StatisticDuration {name}" for name in ("success", "fail", "queue")),
        *_COMPUTE,
        *(f"StatisticDuration cache_{outcome}" for outcome in ("hit", "miss")),
    ],
    "InferBatchStatistics": ["uint64 batch_size", *_COMPUTE],
    "ModelStatistics": [
        *_MODEL,
        "uint64 last_inference",
        "uint64 inference_count",
        "uint64 execution_count",
        "InferStatistics inference_stats",
        "InferBatchStatistics[] batch_stats",
    ],
}
# The fields of each method's request and response.
_METHODS: dict[str, tuple[list[str], list[str]]] = {
    "ServerLive": ([], ["bool live"]),
    "ServerReady": ([], ["bool ready"]),
    "ServerMetadata": ([], ["string name", "string version", "string[] extensions"]),
    "ModelReady": (_MODEL, ["bool ready"]),
    "ModelMetadata": (
        _MODEL,
        [
            "string name",
            "string[] versions",
            "string platform",
            "TensorMetadata[] inputs",
            "TensorMetadata[] outputs",
        ],
    ),
    "ModelConfig": (_MODEL, ["ModelConfig config"]),
    "ModelInfer": (
        [
            *_CALL,
            "InferTensor[] inputs",
            "InferRequestedOutputTensor[] outputs",
            "bytes[] raw_input_contents",
        ],
        [*_CALL, "InferTensor[] outputs", "bytes[] raw_output_contents"],
    ),
    "ModelStatistics": (_MODEL, ["ModelStatistics[] model_stats"]),
    "RepositoryIndex": (["", "bool ready"], ["ModelIndex[] models"]),
    "RepositoryModelLoad": (["", "string model_name", "ModelRepositoryParameter{} parameters"], []),
    "RepositoryModelUnload": (["", "string model_name"], []),
}


def _fields(written: list[str], one_of: str = "") -> list[Field]:
    fields = []
    for number, text in enumerate(written, 1):
        if text:
            kind, name = text.split()
            repeated, is_map = kind.endswith("[]"), kind.endswith("{}")
            fields.append(Field(name, number, kind.rstrip("[]{}"), repeated, is_map, one_of))
    return fields


def _schema() -> Schema:
    schema = Schema("open_inference.proto", "inference")
    schema.add_enum("DataType", {f"TYPE_{name}": number for number, name in enumerate(_DATA_TYPES)})
    for name, written in _PARTS.items():
        one_of = "parameter_choice" if name.endswith("Parameter") else ""
        schema.add_message(name, _fields(written, one_of))
    for method, (request, response) in _METHODS.items():
        schema.add_message(f"{method}Request", _fields(request))
        schema.add_message(f"{method}Response", _fields(response))
    unary = {method: method for method in _METHODS}
    schema.add_service("GRPCInferenceService", unary, {"ModelStreamInfer": "ModelInfer"})
    return schema


_messages = _schema().classes()
globals().update(_messages)
SERVICE = _messages["ModelInferRequest"].DESCRIPTOR.file.services_by_name["GRPCInferenceService"]

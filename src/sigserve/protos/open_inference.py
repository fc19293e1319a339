"""The messages of the Open Inference Protocol, and of the repository and configuration extensions.

A map is declared as the list of entries that it is on the wire. Fields that are not read are left out.
"""

from sigserve.protos.declare import Field, declare

SERVICE = "inference.GRPCInferenceService"


def _fields(*written: str) -> list[Field]:
    """Each is `type name`, with `[]` for a list, and numbered by its place. An empty one skips a number."""
    parts = [(number, each.split()) for number, each in enumerate(written, 1) if each]
    return [
        Field(name, number, kind.removesuffix("[]"), kind.endswith("[]")) for number, (kind, name) in parts
    ]


MESSAGES = declare(
    Truth=_fields("bool value"),
    ModelName=_fields("string name", "string version"),
    ServerMetadata=_fields("string name", "string version", "string[] extensions"),
    TensorMetadata=_fields("string name", "string datatype", "int64[] shape"),
    ModelMetadata=_fields(
        "string name",
        "string[] versions",
        "string platform",
        "TensorMetadata[] inputs",
        "TensorMetadata[] outputs",
    ),
    Value=_fields("bool flag", "int64 number", "string text"),
    Parameter=_fields("string key", "Value value"),
    Contents=_fields(
        *(
            f"{kind}[] {kind}s"
            for kind in ["bool", "int32", "int64", "uint32", "uint64", "float", "double", "bytes"]
        )
    ),
    Tensor=_fields(
        "string name", "string datatype", "int64[] shape", "Parameter[] parameters", "Contents contents"
    ),
    WantedOutput=_fields("string name", "Parameter[] parameters"),
    InferRequest=_fields(
        *("string model_name", "string model_version", "string id", "Parameter[] parameters"),
        *("Tensor[] inputs", "WantedOutput[] outputs", "bytes[] raw"),
    ),
    InferResponse=_fields(
        "string model_name", "string model_version", "string id", "", "Tensor[] outputs", "bytes[] raw"
    ),
    IndexRequest=_fields("", "bool ready"),
    IndexEntry=_fields("string name", "string version", "string state", "string reason"),
    Index=_fields("IndexEntry[] models"),
    LoadRequest=_fields("", "string model_name", "Parameter[] parameters"),
    ConfigInput=_fields("string name", "int32 data_type", "", "int64[] dims"),
    ConfigOutput=_fields("string name", "int32 data_type", "int64[] dims"),
    Config=_fields("string name", "string platform", "", "", "ConfigInput[] input", "ConfigOutput[] output"),
    ConfigResponse=_fields("Config config"),
)

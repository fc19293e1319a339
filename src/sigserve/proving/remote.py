"""A model on a running server, reached by REST or gRPC."""

from __future__ import annotations

import json
import re
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from google.protobuf import json_format
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BoolValue

from sigserve.codecs import composite, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_document, json_output, json_tensor
from sigserve.errors import Code, InputError, ModelError
from sigserve.formats.saved_model import SAVED_MODEL
from sigserve.model.model import Location, Model
from sigserve.model.signature import Signature
from sigserve.protos import open_inference, serving
from sigserve.protos.core import MetaGraphDef
from sigserve.proving.credentials import Credentials
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.text import shorten

_TIMEOUT = 120
_REST_URL = re.compile(
    r"(?P<root>https?://[^/]+(/.*)?)/v1/models/(?P<name>[^/:]+)(/(versions|labels)/(?P<version>[^/:]+))?"
)
_GRPC_URL = re.compile(
    r"grpcs?://(?P<address>[^/]+)/(?P<name>[^/]+)(/versions/(?P<version>\d{1,18})|/labels/(?P<label>[^/]+))?"
)


def is_url(place: object) -> bool:
    return isinstance(place, str) and place.startswith(("http://", "https://", "grpc://", "grpcs://"))


def uses_tls(url: str) -> bool:
    return url.startswith(("https://", "grpcs://"))


def connect(url: str, credentials: Credentials | None = None) -> RestModel | GrpcModel:
    url = url.removesuffix("/").removesuffix(":predict")
    credentials = credentials or Credentials()
    if (credentials.ca or credentials.cert) and not uses_tls(url):
        raise InputError(f"Certificates are given, and {url} has no TLS. Write https:// or grpcs://.")
    try:
        urlsplit(url).port  # noqa: B018  # reading it is what checks it
    except ValueError as error:
        raise InputError(f"{url} has no valid host and port: {error}.") from error
    if found := _REST_URL.fullmatch(url):
        return RestModel(url, found, credentials)
    if found := _GRPC_URL.fullmatch(url):
        return GrpcModel(url, found, credentials)
    raise InputError(f"{url} names no model. Write http://HOST:PORT/v1/models/NAME or grpc://HOST:PORT/NAME.")


def _graphless(url: str, signatures: serving.SignatureDefMap) -> Model:
    """A model with signatures and nothing else, which is all that a server tells."""
    graph = MetaGraphDef(signature_def=signatures.signature_def)
    # A server's recipe names no tensors. It is no part of the model, unless it is baked in.
    recipe = graph.signature_def.get(RECIPE_KEY)
    if recipe and not any(info.name for info in recipe.inputs.values()):
        del graph.signature_def[RECIPE_KEY]
    return Model(Location(Path(url), Path(url)), SAVED_MODEL, [graph], graph)


class RestModel:
    """A model behind the REST API of TensorFlow Serving."""

    def __init__(self, url: str, parts: re.Match[str], credentials: Credentials) -> None:
        self._url = url
        self._headers = credentials.headers
        self._tls = credentials.tls_context() if uses_tls(url) else None
        version = f"/versions/{parts['version']}" if parts["version"] else ""
        self._statistics_url = f"{parts['root']}/v2/models/{parts['name']}{version}/stats"
        try:
            described = self._fetch(f"{url}/metadata", None)["metadata"]["signature_def"]
            self.model = _graphless(
                url, json_format.ParseDict(described, serving.SignatureDefMap(), ignore_unknown_fields=True)
            )
        except (LookupError, TypeError, json_format.ParseError) as error:
            raise ModelError(f"{url}/metadata does not answer as a model server does.") from error

    def has_state(self) -> bool:
        """sigserve says so in the model's OpenAPI document, which a stock server does not have."""
        try:
            described = self._fetch(f"{self._url}/openapi.json", None)
        except ModelError as error:
            if error.code is Code.UNAVAILABLE:
                raise
            return False
        return isinstance(described, dict) and bool(described.get("x-has-state"))

    def statistics(self) -> open_inference.ModelStatisticsResponse | None:
        """None from a server without Triton's statistics extension."""
        try:
            found = self._fetch(self._statistics_url, None)
            response = open_inference.ModelStatisticsResponse()
            return json_format.ParseDict(found, response, ignore_unknown_fields=True)
        except (ModelError, TypeError, json_format.ParseError):
            return None

    def _fetch(self, url: str, body: bytes | None) -> Any:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)  # a token must not follow a redirect
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT, context=self._tls) as response:
                return json_document.parse(response.read())
        except urllib.error.HTTPError as error:
            text = error.read().decode(errors="replace")
            try:
                text = str(json.loads(text)["error"])
            except (ValueError, LookupError, TypeError):
                text = shorten(text)
            kind = InputError if body else ModelError
            raise kind(f"{self._url} answers {error.code}: {text}") from error
        except Exception as error:  # sockets, TLS and http.client share no base class
            raise ModelError(
                f"{self._url} cannot be reached: {getattr(error, 'reason', error)}.", Code.UNAVAILABLE
            ) from error

    def request(self, signature: Signature, inputs: Mapping[str, Array]) -> bytes:
        """The body of a prediction."""
        columns = {key: json_output.jsonable(value) for key, value in inputs.items()}
        return json_output.dumps({"signature_name": signature.key, "inputs": columns})

    def call(self, signature: Signature, inputs: Mapping[str, Array]) -> dict[str, Array]:
        answer = self._fetch(f"{self._url}:predict", self.request(signature, inputs))
        outputs = {}
        try:
            named = answer["outputs"]
            if len(signature.outputs) == 1:  # a single output comes without its key
                named = dict.fromkeys(signature.outputs, named)
            for key, spec in signature.outputs.items():
                if spec.parts:
                    outputs.update(composite.to_parts(key, spec, named[key], json_tensor.to_array))
                else:
                    outputs[key] = json_tensor.to_array(named[key], spec.dtype)
        except (LookupError, TypeError) as error:
            raise ModelError(f"{self._url} does not return the outputs that its metadata lists.") from error
        return outputs

    def close(self) -> None:
        """Each call has a connection of its own."""


class GrpcModel:
    """A model behind the gRPC API of TensorFlow Serving."""

    def __init__(self, url: str, parts: re.Match[str], credentials: Credentials) -> None:
        import grpc

        self._url = url
        self._headers = tuple(credentials.headers.items())
        options = [("grpc.max_receive_message_length", -1)]
        if uses_tls(url):
            credentials.tls_context()  # which says what is wrong with a file, as grpcio does not
            files = (credentials.ca, credentials.key or credentials.cert, credentials.cert)
            tls = grpc.ssl_channel_credentials(*(Path(each).read_bytes() if each else None for each in files))
            self._channel = grpc.secure_channel(parts["address"], tls, options)
        else:
            self._channel = grpc.insecure_channel(parts["address"], options)
        self._version = parts["version"] or parts["label"]
        self._spec = serving.ModelSpec(name=parts["name"], version_label=parts["label"])
        if parts["version"]:
            self._spec.version.value = int(parts["version"])
        self.model = _graphless(url, serving.SignatureDefMap.FromString(self._metadata("signature_def")))

    def has_state(self) -> bool:
        """sigserve says so in a metadata field of its own, which a stock server refuses."""
        try:
            return BoolValue.FromString(self._metadata("has_state")).value
        except InputError:
            return False

    def _metadata(self, field: str) -> bytes:
        request = serving.GetModelMetadataRequest(model_spec=self._spec, metadata_field=[field])
        response = serving.GetModelMetadataResponse.FromString(self._send("GetModelMetadata", request))
        return response.metadata[field].value

    def statistics(self) -> open_inference.ModelStatisticsResponse | None:
        """None from a server without Triton's statistics extension."""
        request = open_inference.ModelStatisticsRequest(name=self._spec.name, version=self._version)
        try:
            data = self._send("ModelStatistics", request, open_inference.SERVICE.full_name)
        except (InputError, ModelError):
            return None
        return open_inference.ModelStatisticsResponse.FromString(data)

    def _send(
        self, method: str, request: Message, service: str = serving.PREDICTION_SERVICE.full_name
    ) -> bytes:
        import grpc

        try:
            call: Any = self._channel.unary_unary(f"/{service}/{method}")
            return bytes(call(request.SerializeToString(), timeout=_TIMEOUT, metadata=self._headers))
        except grpc.RpcError as error:
            kind = InputError if error.code() is grpc.StatusCode.INVALID_ARGUMENT else ModelError
            raise kind(f"{self._url} answers {error.code().name}: {error.details()}") from error

    def _message(self, signature: Signature, inputs: Mapping[str, Array]) -> Message:
        request = serving.PredictRequest(model_spec=self._spec)
        request.model_spec.signature_name = signature.key
        for key, value in inputs.items():
            tensor_proto.encode(value, request.inputs[key])
        return request

    def request(self, signature: Signature, inputs: Mapping[str, Array]) -> bytes:
        """The message of a prediction."""
        return self._message(signature, inputs).SerializeToString()

    def call(self, signature: Signature, inputs: Mapping[str, Array]) -> dict[str, Array]:
        response = serving.PredictResponse.FromString(self._send("Predict", self._message(signature, inputs)))
        return {key: tensor_proto.decode(value) for key, value in response.outputs.items()}

    def close(self) -> None:
        self._channel.close()

"""The client of TensorFlow Serving's gRPC API."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.wrappers_pb2 import BoolValue, StringValue

from sigserve.codecs import arrays, tensor_proto
from sigserve.codecs import open_inference as tensor_codec
from sigserve.codecs.arrays import Array
from sigserve.engines.remote import profile
from sigserve.engines.remote.address import Address, uses_tls
from sigserve.engines.remote.connection import TLS_ADVICE, Connection, Parameters
from sigserve.engines.remote.options import ClientOptions
from sigserve.engines.remote.profile import Profile
from sigserve.engines.remote.retries import Fate, Unavailable
from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.model.signature import Signature
from sigserve.protos import open_inference, serving

Response = TypeVar("Response", bound=Message)
_PREDICTION = serving.PREDICTION_SERVICE.full_name
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config_disable_resolution", 1),  # a retry policy from DNS knows nothing of state
]
# gRPC has one code for all that is unavailable, so only its words tell whether a call was sent.
_UNSENT = re.compile(r"failed to connect to all addresses|DNS resolution failed|errors resolving", re.I)
_LOST = re.compile(
    r"socket|connection|recvmsg|sendmsg|stream|goaway|end of tcp|cancelling|ping|endpoint", re.I
)
_OUR_OVERLOAD = "The server is overloaded:"


class GrpcConnection(Connection):
    """One channel carries all calls."""

    def __init__(self, address: Address, options: ClientOptions, replays: bool) -> None:
        super().__init__(address, options, replays)
        target = f"dns:///{urlsplit(address.root).netloc}"  # or a host named unix would be a file
        if uses_tls(address.root):
            given = self.credentials
            given.tls_context()  # which says what is wrong with a file, as grpcio does not
            files = (given.ca, given.key or given.cert, given.cert)
            tls = grpc.ssl_channel_credentials(*(Path(each).read_bytes() if each else None for each in files))
            self._channel = grpc.secure_channel(target, tls, _CHANNEL_OPTIONS)
        else:
            self._channel = grpc.insecure_channel(target, _CHANNEL_OPTIONS)

    def _spec(self) -> serving.ModelSpec:
        spec = serving.ModelSpec(name=unquote(self.address.name))
        if self.address.label:
            spec.version_label = self.address.label
        if self.address.version is not None:
            spec.version.value = self.address.version
        return spec

    def _metadata(self) -> tuple[serving.SignatureDefMap, int | None]:
        response = self._field("signature_def")
        version = response.model_spec.version.value if response.model_spec.HasField("version") else None
        return self._parsed(serving.SignatureDefMap, response.metadata["signature_def"].value), version

    def _profile(self) -> Profile:
        """A stock server refuses these fields, and an earlier release of sigserve the first."""
        try:
            packed = self._field("sigserve").metadata["sigserve"].value
            return profile.from_json(json.loads(self._parsed(StringValue, packed).value))
        except (InputError, ValueError):
            pass
        try:
            fields = self._field("has_state").metadata
        except InputError:
            return Profile()
        if "has_state" not in fields:
            return Profile()
        return Profile(has_state=self._parsed(BoolValue, fields["has_state"].value).value)

    def _field(self, name: str) -> serving.GetModelMetadataResponse:
        request = serving.GetModelMetadataRequest(model_spec=self._spec(), metadata_field=[name])
        data = self._send(f"/{_PREDICTION}/GetModelMetadata", request.SerializeToString())
        return self._parsed(serving.GetModelMetadataResponse, data)

    @property
    def _version_or_label(self) -> str:
        return (self.address.label or "") if self.address.version is None else str(self.address.version)

    def infer(
        self, signature: Signature, inputs: Mapping[str, Array], parameters: Parameters
    ) -> dict[str, Array]:
        request = open_inference.ModelInferRequest(
            model_name=self._spec().name, model_version=self._version_or_label
        )
        for name, given in {**parameters, "signature_name": signature.key}.items():
            if isinstance(given, bool):
                request.parameters[name].bool_param = given
            else:
                request.parameters[name].string_param = given
        for key, value in inputs.items():
            datatype = tensor_codec.datatype(arrays.dtype_of(value))
            request.inputs.add(name=key, datatype=datatype, shape=value.shape)
            request.raw_input_contents.append(tensor_codec.to_raw(value))
        data = self._send(f"/{open_inference.SERVICE.full_name}/ModelInfer", request.SerializeToString())
        response, outputs = self._parsed(open_inference.ModelInferResponse, data), {}
        try:
            for each, raw in zip(response.outputs, response.raw_output_contents, strict=True):
                head = tensor_codec.header(each.name, each.datatype, list(each.shape))
                outputs[head.name] = tensor_codec.from_raw(head, raw)
        except (ValueError, InputError) as error:
            raise self._wrong_outputs() from error
        return outputs

    def statistics(self) -> open_inference.ModelStatisticsResponse | None:
        request = open_inference.ModelStatisticsRequest(
            name=self._spec().name, version=self._version_or_label
        )
        try:
            data = self._send(
                f"/{open_inference.SERVICE.full_name}/ModelStatistics", request.SerializeToString()
            )
            return self._parsed(open_inference.ModelStatisticsResponse, data)
        except SigserveError:
            return None

    def request(self, signature: Signature, inputs: Mapping[str, Array]) -> bytes:
        request = serving.PredictRequest(model_spec=self._spec())
        request.model_spec.signature_name = signature.key
        for key, value in inputs.items():
            tensor_proto.encode(value, request.inputs[key])
        return request.SerializeToString()

    def _predict(self, signature: Signature, request: bytes, options: Mapping[str, str]) -> dict[str, Array]:
        data = self._send(f"/{_PREDICTION}/Predict", request, **options)
        response = self._parsed(serving.PredictResponse, data)
        try:
            return {key: tensor_proto.decode(value) for key, value in response.outputs.items()}
        except InputError as error:
            raise self._wrong_outputs() from error

    def _parsed(self, kind: type[Response], data: bytes) -> Response:
        try:
            return kind.FromString(data)
        except DecodeError as error:
            raise self._no_model_server() from error

    def _send(self, method: str, request: bytes, **options: str) -> bytes:
        if self._closed.is_set():
            raise ModelError(f"The connection to {self.address} is closed. Load the model again.")
        try:
            call: Any = self._channel.unary_unary(method)
            return bytes(
                call(request, timeout=self.options.timeout, metadata=tuple((self._headers | options).items()))
            )
        except grpc.RpcError as error:
            raise self._failure(error) from None

    def _failure(self, error: Any) -> SigserveError:
        code, details = Code(error.code().value[0]), error.details() or ""
        if code is Code.DEADLINE_EXCEEDED and details == "Deadline Exceeded":
            return self._too_slow()
        if code is Code.RESOURCE_EXHAUSTED and "larger than max" in details:
            return self._refusal(code.name, Code.INVALID_ARGUMENT, details)  # fewer rows may fit
        if code is not Code.UNAVAILABLE:
            return self._refusal(code.name, code, details)
        message = f"{self.address} answers {code.name}: {self._said(details)}"
        pushback = dict(error.trailing_metadata() or ()).get("grpc-retry-pushback-ms", "")
        if pushback.isdecimal():
            return Unavailable(message, Fate.REFUSED, int(pushback) / 1000)
        if _OUR_OVERLOAD in details:
            return Unavailable(message, Fate.REFUSED)
        if not (_UNSENT.search(details) or _LOST.search(details)):
            return Unavailable(message, Fate.TURNED_AWAY)
        message = f"{self.address} cannot be reached: {self._said(details).rstrip('.')}."
        if not self._was_reached and "refused" not in details:
            has_tls = uses_tls(self.address.root)
            message += f" {TLS_ADVICE}" if has_tls else " If that port has TLS, write grpcs://."
        return Unavailable(message, Fate.UNSENT if _UNSENT.search(details) else Fate.LOST)

    def close(self) -> None:
        super().close()
        self._channel.close()

"""The client of TensorFlow Serving's REST API. It follows no redirect, so a token goes to one host only."""

from __future__ import annotations

import base64
import contextlib
import email.utils
import http.client
import json
import ssl
import time
import urllib.request
from collections import deque
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

from google.protobuf import json_format

from sigserve.codecs import arrays, composite
from sigserve.codecs import open_inference as tensor_codec
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_document, json_output, json_tensor
from sigserve.engines.remote import profile
from sigserve.engines.remote.address import Address, uses_tls
from sigserve.engines.remote.connection import TLS_ADVICE, Connection, Parameters, is_loopback
from sigserve.engines.remote.options import ClientOptions
from sigserve.engines.remote.profile import Profile
from sigserve.engines.remote.retries import Fate, Unavailable
from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.model.signature import Signature
from sigserve.protos import open_inference, serving

_CODES = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    413: Code.INVALID_ARGUMENT,
    504: Code.DEADLINE_EXCEEDED,
}
_LONGEST_IDLE = 1.0  # servers close idle connections after a few seconds, and a call on one would be lost
_LARGEST_ANSWER = 2**31
_PIECE = 2**20


class RestConnection(Connection):
    """Keeps its sockets open between calls."""

    def __init__(self, address: Address, options: ClientOptions, replays: bool) -> None:
        super().__init__(address, options, replays)
        self._server = urlsplit(address.root)
        self._proxy = _proxy_for(self._server)
        self._tls = self.credentials.tls_context() if uses_tls(address.root) else None
        self._idle: deque[tuple[http.client.HTTPConnection, float]] = deque()

    def _metadata(self) -> tuple[serving.SignatureDefMap, int | None]:
        found = self._fetch(f"{self.address.path}/metadata")
        try:
            described, signatures = found["metadata"]["signature_def"], serving.SignatureDefMap()
            json_format.ParseDict(described, signatures, ignore_unknown_fields=True)
            version = found.get("model_spec", {}).get("version")
            return signatures, None if version is None else int(version)
        except (LookupError, TypeError, AttributeError, ValueError, json_format.ParseError) as error:
            raise self._no_model_server() from error

    def _profile(self) -> Profile:
        try:
            document = self._fetch(f"{self.address.path}/openapi.json")
        except ModelError as error:
            if error.code is Code.UNAVAILABLE:
                raise
            return Profile()
        if not isinstance(document, dict):
            return Profile()
        if "x-sigserve" in document:
            return profile.from_json(document["x-sigserve"])
        return Profile(has_state=document.get("x-has-state"))  # an earlier release

    @property
    def _v2_path(self) -> str:
        return self.address.path.replace("/v1/", "/v2/", 1).replace("/labels/", "/versions/")

    def infer(
        self, signature: Signature, inputs: Mapping[str, Array], parameters: Parameters
    ) -> dict[str, Array]:
        tensors = [
            {
                "name": key,
                "datatype": tensor_codec.datatype(arrays.dtype_of(value)),
                "shape": value.shape,
                "data": json_output.jsonable(value.ravel()),
            }
            for key, value in inputs.items()
        ]
        request = {"parameters": {**parameters, "signature_name": signature.key}, "inputs": tensors}
        answer = self._fetch(f"{self._v2_path}/infer", json_output.dumps(request))
        outputs = {}
        try:
            for each in answer["outputs"]:
                head = tensor_codec.header(each["name"], each["datatype"], each["shape"])
                outputs[head.name] = tensor_codec.from_values(head, each["data"])
        except (LookupError, TypeError, InputError) as error:
            raise self._wrong_outputs() from error
        return outputs

    def statistics(self) -> open_inference.ModelStatisticsResponse | None:
        try:
            found, response = self._fetch(f"{self._v2_path}/stats"), open_inference.ModelStatisticsResponse()
            return json_format.ParseDict(found, response, ignore_unknown_fields=True)
        except (ModelError, TypeError, json_format.ParseError):
            return None

    def request(self, signature: Signature, inputs: Mapping[str, Array]) -> bytes:
        columns = {key: json_output.jsonable(value) for key, value in inputs.items()}
        return json_output.dumps({"signature_name": signature.key, "inputs": columns})

    def _predict(self, signature: Signature, request: bytes, options: Mapping[str, str]) -> dict[str, Array]:
        query = f"?{urlencode(options)}" if options else ""
        answer = self._fetch(f"{self.address.path}:predict{query}", request)
        outputs = {}
        try:
            named = answer["outputs"]
            if len(signature.outputs) == 1:  # a single output comes without its key
                named = dict.fromkeys(signature.outputs, named)
            for key, spec in signature.outputs.items():
                if spec.parts:
                    outputs.update(composite.to_parts(key, spec, named[key], json_tensor.to_array))
                else:
                    outputs[key] = _with_rank(json_tensor.to_array(named[key], spec.dtype), spec.shape)
        except (LookupError, TypeError, InputError) as error:
            raise self._wrong_outputs() from error
        return outputs

    def _fetch(self, path: str, body: bytes | None = None) -> Any:
        link = self._link()
        try:
            response, content = self._exchange(link, path, body)
        except BaseException as error:
            link.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise self._broken(error, Fate.LOST) from None
            raise
        if link.sock and not self._closed.is_set():
            self._idle.append((link, time.monotonic()))
        else:
            link.close()
        if response.status != 200:
            error_found = self._failure(response, content)
            if body is None and isinstance(error_found, InputError):
                raise ModelError(error_found.message)
            raise error_found
        try:
            return json_document.parse(content)
        except InputError:
            raise self._no_model_server() from None

    def _link(self) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            while True:
                link, since = self._idle.pop()
                if time.monotonic() - since < _LONGEST_IDLE:
                    return link
                link.close()
        peer = self._proxy or self._server
        if self._tls:
            port = peer.port or (80 if self._proxy else 443)
            link = http.client.HTTPSConnection(peer.hostname or "", port, context=self._tls)
            if self._proxy:
                link.set_tunnel(self._server.hostname or "", self._server.port or 443, self._proxy_headers())
        else:
            link = http.client.HTTPConnection(peer.hostname or "", peer.port or 80)
        link.timeout = self.options.timeout
        try:
            link.connect()
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            link.close()
            raise self._broken(error, Fate.UNSENT) from None
        return link

    def _proxy_headers(self) -> dict[str, str]:
        if not (self._proxy and self._proxy.username):
            return {}
        login = unquote(f"{self._proxy.username}:{self._proxy.password or ''}")
        return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}

    def _exchange(
        self, link: http.client.HTTPConnection, path: str, body: bytes | None
    ) -> tuple[http.client.HTTPResponse, bytes]:
        deadline = time.monotonic() + self.options.timeout
        headers = {"Content-Type": "application/json", **self._headers}
        target = quote(self._server.path + path, safe="/:%?=&")
        if self._proxy and not self._tls:
            target, headers = f"http://{self._server.netloc}{target}", headers | self._proxy_headers()
        # A server that refuses a body for its size may answer and close before all of it is sent.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            link.request("GET" if body is None else "POST", target, body, headers)
        content = bytearray()
        with link.getresponse() as response:
            while piece := response.read1(_PIECE):
                content += piece
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(content) > _LARGEST_ANSWER:
                    raise ModelError(f"{self.address} answers with more than 2 GiB. Send fewer rows.")
            if response.length:
                raise ConnectionError("the answer was cut short")
        return response, bytes(content)

    def _broken(self, error: Exception, fate: Fate) -> ModelError:
        if isinstance(error, TimeoutError):
            return self._too_slow()
        reason = self._said(getattr(error, "strerror", None) or error).rstrip(".")
        message = f"{self.address} cannot be reached: {reason}."
        if not self._was_reached and (isinstance(error, ssl.SSLError) or (self._tls and fate is Fate.LOST)):
            message += f" {TLS_ADVICE} If it has no TLS, write http://."
        elif not self._was_reached and fate is Fate.LOST:
            message += (
                " If that port has TLS, write https://. If it is for gRPC, write grpc://HOST:PORT/NAME."
            )
        return Unavailable(message, fate)

    def _failure(self, response: http.client.HTTPResponse, content: bytes) -> SigserveError:
        status, text = response.status, content.decode(errors="replace")
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            text = str(json.loads(text)["error"])
        if 300 <= status < 400:
            place = self._said(response.getheader("Location", "").partition("?")[0])
            return ModelError(
                f"{self.address} redirects to {place}. sigserve follows no redirect, so that requests and "
                "tokens go only where you send them. If you trust that address, give it."
            )
        if status not in (429, 502, 503):
            return self._refusal(status, _CODES.get(status, Code.UNKNOWN), text)
        wait = _seconds_in(response.getheader("Retry-After"))
        fate = Fate.TURNED_AWAY if wait is None else Fate.REFUSED
        message = f"{self.address} answers {status}: {self._said(text)}"
        return Unavailable(message, Fate.LOST if status == 502 else fate, wait or 0)

    def close(self) -> None:
        super().close()
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()


def _with_rank(array: Array, shape: tuple[int, ...] | None) -> Array:
    """JSON cannot show the axes that follow an empty one."""
    if array.size or shape is None:
        return array
    return array.reshape(*array.shape, *(max(size, 0) for size in shape[array.ndim :]))


def _seconds_in(retry_after: str | None) -> float | None:
    """The header holds a number of seconds, or a date."""
    value = (retry_after or "").strip()
    if value.isascii() and value.isdigit():
        return float(value)
    try:
        return max(email.utils.parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _proxy_for(server: SplitResult) -> SplitResult | None:
    """As http_proxy, https_proxy and no_proxy say."""
    proxy = urllib.request.getproxies().get(server.scheme)
    if not proxy or is_loopback(server.hostname or "") or urllib.request.proxy_bypass(server.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")

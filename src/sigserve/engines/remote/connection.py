"""A model on a running server, whatever the protocol: its signatures, and calls that are retried."""

from __future__ import annotations

import contextlib
import copy
import functools
import ipaddress
import itertools
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

from sigserve.codecs.arrays import Array
from sigserve.engines.remote import retries
from sigserve.engines.remote.address import Address, parse, uses_tls
from sigserve.engines.remote.options import REPLAY_HEADER, TOKEN_VARIABLE, ClientOptions
from sigserve.engines.remote.profile import Profile
from sigserve.engines.remote.retries import Fate, Unavailable
from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.formats.saved_model import SAVED_MODEL
from sigserve.model.model import Location, Model
from sigserve.model.signature import Signature
from sigserve.protos import open_inference, serving
from sigserve.protos.core import MetaGraphDef
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.text import count, printable, shorten

log = logging.getLogger("sigserve")
Answer = TypeVar("Answer")
Parameters = Mapping[str, str | bool]
TLS_ADVICE = "For a private authority, pass --tls-ca; for a client certificate, --tls-cert and --tls-key."
_INPUT_CODES = (Code.INVALID_ARGUMENT, Code.OUT_OF_RANGE)


def connect(url: str, options: ClientOptions | None = None, *, replays: bool = False) -> Connection:
    """With `replays`, a sigserve server keeps the calls out of its request log."""
    address, options = parse(url), options or ClientOptions()
    if options.has_certificates and not uses_tls(url):
        raise InputError(f"Certificates are given, and {address} has no TLS. Write https:// or grpcs://.")
    connection: Connection
    if address.is_grpc:
        from sigserve.engines.remote.grpc_client import GrpcConnection

        connection = GrpcConnection(address, options, replays)
    else:
        from sigserve.engines.remote.rest import RestConnection

        connection = RestConnection(address, options, replays)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(connection.close)
        connection.describe()
        on_failure.pop_all()
    return connection


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Connection(ABC):
    """Get one from `connect`. It is safe to call from several threads."""

    signature_defs: serving.SignatureDefMap
    version: int | None
    """The version that the address stood for when it was described."""
    profile = Profile()

    def __init__(self, address: Address, options: ClientOptions, replays: bool) -> None:
        self.address, self.options = address, options
        self.credentials = options.credentials(uses_tls(address.root))
        self._headers = self.credentials.headers | ({REPLAY_HEADER: "1"} if replays else {})
        self._room = threading.BoundedSemaphore(options.concurrency)
        self._closed = threading.Event()
        self._was_reached = self._has_warned = False
        if self.credentials.token and not (uses_tls(address.root) or is_loopback(address.host)):
            log.warning("The token goes to %s unencrypted. If the server has TLS, use it.", address.root)

    def describe(self) -> None:
        self.signature_defs, self.version = self._patiently(self._metadata)
        self.profile = self._patiently(self.pinned()._profile)

    def pinned(self) -> Self:
        """The same connection, for the version that was described. A rollout takes no part in its calls."""
        pinned = copy.copy(self)
        if self.version is not None:
            pinned.address = self.address.at(self.version)
        return pinned

    @functools.cached_property
    def model(self) -> Model:
        """The model's own signatures, and nothing else."""
        graph = MetaGraphDef(signature_def=self.signature_defs.signature_def)
        # A server's recipe names no tensors. It is no part of the model, unless it is baked in.
        recipe = graph.signature_def.get(RECIPE_KEY)
        if recipe and not any(info.name for info in recipe.inputs.values()):
            del graph.signature_def[RECIPE_KEY]
        place = Path(str(self.address))
        return Model(Location(place, place), SAVED_MODEL, [graph], graph)

    def has_state(self) -> bool:
        """Whether it is known that calls change the model's state."""
        return bool(self.profile.has_state)

    def call(
        self, signature: Signature, inputs: Mapping[str, Array], options: Mapping[str, str] | None = None
    ) -> dict[str, Array]:
        """`options` ask for draws. It raises InputError only if the server refuses the request itself."""
        send = functools.partial(self._predict, signature, self.request(signature, inputs), options or {})
        return self._outputs(signature, send)

    def call_in_sequence(
        self, signature: Signature, inputs: Mapping[str, Array], parameters: Parameters
    ) -> dict[str, Array]:
        return self._outputs(signature, functools.partial(self.infer, signature, inputs, parameters))

    def _outputs(self, signature: Signature, send: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        with self._room:  # kept while it waits, so that a busy server gets fewer calls
            outputs = self._patiently(send, self.profile.has_state)
        if not outputs.keys() >= signature.dense_outputs.keys():
            raise self._wrong_outputs()
        return outputs

    def _patiently(self, send: Callable[[], Answer], has_state: bool | None = False) -> Answer:
        for retry in itertools.count():
            try:
                answer = send()
            except Unavailable as error:
                self._wait_or_raise(error, retry, has_state)
            else:
                self._was_reached = True
                break
        return answer

    def _wait_or_raise(self, error: Unavailable, retry: int, has_state: bool | None) -> None:
        if error.fate in (Fate.UNSENT, Fate.LOST) and not self._was_reached:
            raise error  # the address is wrong, most likely
        if not retries.may_repeat(error.fate, has_state):
            state = "has state" if has_state else "may have state"
            error.advise(f"The call may have run and the model {state}, so it is not sent again.")
            raise error
        if error.retry_after > retries.LONGEST_RETRY_AFTER:
            error.advise(f"It asks for a wait of {error.retry_after:,.0f} s. Try again then.")
            raise error
        if retry >= self.options.retries:
            error.advise(f"It was tried {count(retry + 1, 'time')}. To wait longer, raise --retries.")
            raise error
        if not self._has_warned:
            self._has_warned = True
            log.warning("Trying again: %s", error.message)
        if self._closed.wait(retries.seconds_before(retry, error.retry_after)):
            raise error

    def _said(self, text: object) -> str:
        """Text from the other side, which may repeat what it was sent."""
        token = self.credentials.token
        return printable(shorten(str(text).replace(token, "[token]") if token else str(text), 2000))

    def _refusal(self, status: object, code: Code, text: str) -> SigserveError:
        """For a failure that no retry would mend."""
        message = f"{self.address} answers {status}: {self._said(text)}"
        if code in _INPUT_CODES:
            return InputError(message, code)
        error = ModelError(message, code)
        if code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
            error.advise(f"Give the server's token with --token-file, or in {TOKEN_VARIABLE}.")
        if code is Code.NOT_FOUND and self._was_reached and self.address.version is not None:
            error.advise("That version was unloaded, and no other is used in its place. Load it again.")
        return error

    def _too_slow(self) -> ModelError:
        return ModelError(
            f"{self.address} did not answer within {self.options.timeout:g} s. Raise --timeout, or send "
            "fewer rows in a call.",
            Code.DEADLINE_EXCEEDED,
        )

    def _wrong_outputs(self) -> ModelError:
        return ModelError(f"{self.address} does not return the outputs that its metadata lists.")

    def _no_model_server(self) -> ModelError:
        return ModelError(f"{self.address} does not answer as a model server does.")

    def close(self) -> None:
        self._closed.set()

    @abstractmethod
    def request(self, signature: Signature, inputs: Mapping[str, Array]) -> bytes:
        """The body or the message of a prediction."""

    @abstractmethod
    def infer(
        self, signature: Signature, inputs: Mapping[str, Array], parameters: Parameters
    ) -> dict[str, Array]:
        """One call over the Open Inference Protocol, which alone has sequences. It is not retried."""

    @abstractmethod
    def statistics(self) -> open_inference.ModelStatisticsResponse | None:
        """None from a server without Triton's statistics extension."""

    @abstractmethod
    def _metadata(self) -> tuple[serving.SignatureDefMap, int | None]:
        """The signatures, and the version that has them."""

    @abstractmethod
    def _profile(self) -> Profile: ...

    @abstractmethod
    def _predict(
        self, signature: Signature, request: bytes, options: Mapping[str, str]
    ) -> dict[str, Array]: ...

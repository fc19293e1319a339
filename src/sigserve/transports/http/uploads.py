"""An inference whose body is no JSON. Both protocols take one, and each writes its own form of answer."""

from __future__ import annotations

from collections.abc import Awaitable

from sigserve.codecs.arrays import Array
from sigserve.codecs.files import uploads
from sigserve.errors import InputError, SigserveError
from sigserve.model.signature import Signature
from sigserve.probing import draws
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.raw_input import uploaded
from sigserve.serving.versions.servable import Servable
from sigserve.text import quoted
from sigserve.transports.http.messages import Request
from sigserve.transports.http.query import parameters, read_query


def refuse_options(target: bytes) -> None:
    """For a request whose body is JSON, where they would do nothing."""
    if given := [name for name in parameters(target) if name in uploaded.OPTIONS]:
        raise InputError(
            f"The URL has {quoted(given)}, which is for a body that is a file, and this body is not one. "
            'In JSON, the key "signature_name" chooses a signature, and numbers are fed as they are.'
        )


def draw_options(target: bytes) -> dict[str, str]:
    """Those in a URL. Other parameters are passed over, as the stock server does."""
    given = {name: values for name, values in parameters(target).items() if name in draws.OPTIONS}
    return {name: ",".join(values) for name, values in given.items()}


def may_be_upload(http: Request) -> bool:
    return b"content-encoding" in http.headers or not uploads.starts_as_json(http.body)


def is_upload(http: Request, body: bytes, found: Servable | SigserveError) -> bool:
    """`body` is inflated, and `found` is the version that was asked for, or the error of looking for it."""
    takes = found.routing.takes if isinstance(found, Servable) else "tensor"
    return uploads.is_upload(body, _content_type(http), takes)


def infer(request: ModelRequest, http: Request, body: bytes) -> Awaitable[tuple[Signature, dict[str, Array]]]:
    query = {
        name: value for name, (value,) in read_query(http.target, (*uploaded.OPTIONS, *draws.OPTIONS)).items()
    }
    request.ask_for_draws(query)
    return uploaded.infer(request, body, _content_type(http), query)


def _content_type(http: Request) -> str:
    return http.headers.get(b"content-type", b"").decode("latin-1")

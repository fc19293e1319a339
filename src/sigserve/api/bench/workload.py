"""The requests of a benchmark: the user's own, or made up from the signature."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.codecs.files.request_files import Request
from sigserve.engines.remote.connection import Connection
from sigserve.errors import InputError
from sigserve.model import shapes
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, REGRESS, Signature
from sigserve.probing.feeds import fit_calls, made_up
from sigserve.probing.samples import MOST_ELEMENTS, Sampler
from sigserve.protos.serving import PREDICTION_SERVICE
from sigserve.text import count, did_you_mean, quoted
from sigserve.transports.load_generator.caller import Payload

Inputs = dict[str, Array]
MOST_REQUESTS = 10_000
_MADE_UP_REQUESTS = 8
_MADE_UP_ELEMENTS = 200_000  # in all; making up more takes longer than it is worth
_REST_FORMS = {"instances", "inputs", "examples"}


@dataclass(frozen=True)
class Workload:
    """The requests, ready to send."""

    payloads: list[Payload]
    description: str
    example: tuple[str, Inputs] | None
    """A signature's key and the arrays of one request, unless only the server can make them."""


class Workloads:
    """Makes them for one model on one server. `model` has the graph too, if that is at hand."""

    def __init__(self, model: Model, server: Connection, path: str, key: str | None) -> None:
        """`path` is that of the model's URL, and `key` the signature for requests that name none."""
        self._model, self._server, self._path, self._key = model, server, path, key

    def made_up(self, rows: int | None, large: bool) -> Workload:
        signature = self._signature(None)
        if rows:
            _require_rows(signature, rows)
        first = self._made_up_call(signature, 0, rows or 1, large)
        elements = 1 + sum(each.size for each in first.values())
        seeds = range(1, min(_MADE_UP_REQUESTS, _MADE_UP_ELEMENTS // elements))
        calls = [first, *(self._made_up_call(signature, seed, rows or 1, large) for seed in seeds)]
        return Workload(
            [self._payload(signature, call) for call in calls],
            f"{count(len(calls), 'made-up request')} with {_described(first)}",
            (signature.key, first),
        )

    def _made_up_call(self, signature: Signature, seed: int, rows: int, large: bool) -> Inputs:
        """A large batch repeats one row."""
        if (
            rows > 1
            and Sampler(self._model, signature, seed, rows, large).largest_input() > _MADE_UP_ELEMENTS
        ):
            return _with_rows(signature, made_up(self._model, signature, seed, 1, large), rows)
        return made_up(self._model, signature, seed, rows, large)

    def given(self, requests: Sequence[Request], rows: int | None) -> Workload:
        payloads: list[Payload] = []
        for request in requests[:MOST_REQUESTS]:
            if written := None if rows else self._as_written(request):
                payloads.append(written)
            else:
                signature = self._signature(request.signature)
                payloads += [self._payload(signature, call) for call in self._calls(request, rows)]
        description, example = f"{count(len(payloads), 'request')} of yours", None
        if len(requests) > MOST_REQUESTS:
            description = f"the first {description}"
        with contextlib.suppress(InputError):  # it may be for a recipe or a hook
            example = self._signature(requests[0].signature).key, self._calls(requests[0], rows)[0]
            description += f"{', the first' if len(payloads) > 1 else ''} with {_described(example[1])}"
        return Workload(payloads, description, example)

    def _as_written(self, request: Request) -> Payload | None:
        """A REST body is sent in its own form, which is part of what it costs."""
        body = request.body
        if self._server.address.is_grpc or not isinstance(body, Mapping):
            return None
        if len(body.keys() - {"context"}) != 1 or _REST_FORMS.isdisjoint(body):
            return None
        key, verb = request.signature or self._key, "predict"
        if key is None and DEFAULT_KEY not in self._model.signatures:
            key = self._signature(None).key
        if "examples" in body:
            signature = self._signature(key)
            if "examples" in signature.inputs:  # then it is that input's value
                return None
            verb = "regress" if signature.method == REGRESS else "classify"
        try:
            text = json.dumps({**({"signature_name": key} if key else {}), **body}, separators=(",", ":"))
        except TypeError:  # it holds arrays
            return None
        return Payload(f"{self._path}:{verb}", text.encode())

    def _calls(self, request: Request, rows: int | None) -> list[Inputs]:
        signature = self._signature(request.signature)
        calls = fit_calls(self._model, signature, request.body)
        return [_with_rows(signature, call, rows) for call in calls] if rows else calls

    def _payload(self, signature: Signature, inputs: Inputs) -> Payload:
        body = self._server.request(signature, inputs)
        if self._server.address.is_grpc:
            return Payload(f"/{PREDICTION_SERVICE.full_name}/Predict", body)
        return Payload(f"{self._path}:predict", body)

    def _signature(self, named: str | None) -> Signature:
        signatures = self._model.signatures
        key = named or self._key or (next(iter(signatures)) if len(signatures) == 1 else DEFAULT_KEY)
        if key not in signatures:
            raise InputError(
                f"There is no signature {quoted([key])}. There are {quoted(signatures)}; choose one with "
                f"--signature.{did_you_mean(key, signatures)}"
            )
        return signatures[key]


def _require_rows(signature: Signature, rows: int) -> None:
    batched = {key: spec.shape for key, spec in signature.inputs.items() if spec.shape != ()}
    if rows > 1 and not batched:
        raise InputError(f"Signature {quoted([signature.key])} takes no batch. Leave out --batch-size.")
    if batched and all(shape and shape[0] not in (-1, rows) for shape in batched.values()):
        key, shape = next(iter(batched.items()))
        raise InputError(
            f"Input {quoted([key])} has the shape {shapes.describe(shape)}, so it takes no batch of {rows}. "
            "Leave out --batch-size."
        )


def _with_rows(signature: Signature, inputs: Inputs, rows: int) -> Inputs:
    """The request's rows are repeated, or cut short."""
    _require_rows(signature, rows)
    sizes = {len(value) for value in inputs.values() if value.ndim}
    has_fixed = any(spec.shape and spec.shape[0] not in (-1, rows) for spec in signature.inputs.values())
    if not signature.is_dense or has_fixed or len(sizes) > 1 or 0 in sizes:
        raise InputError(
            "--batch-size repeats a request's rows, and these inputs share no first size. Give a --request "
            "that holds the batch, and leave out --batch-size."
        )
    if any(value.ndim and value[0:1].size * rows > MOST_ELEMENTS for value in inputs.values()):
        raise InputError(f"A batch of {rows:,} has over {MOST_ELEMENTS:,} elements. Give a smaller size.")
    return {
        key: value[np.arange(rows) % len(value)] if value.ndim else value for key, value in inputs.items()
    }


def _described(inputs: Inputs) -> str:
    listed = [f"{key} {shapes.describe(value.shape)}" for key, value in inputs.items()]
    more = f" and {len(listed) - 4} more" if len(listed) > 4 else ""
    return (", ".join(listed[:4]) or "no inputs") + more

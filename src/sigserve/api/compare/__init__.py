"""Whether two models, or a model and a running server, take the same requests and give the same answers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sigserve.api.compare.pair import OutputComparison, Pair
from sigserve.api.compare.sides import Local, Side
from sigserve.doctor.overrides import Overrides
from sigserve.engines.remote import address
from sigserve.engines.remote.connection import Connection, connect
from sigserve.engines.remote.options import TOKEN_VARIABLE, ClientOptions
from sigserve.errors import Code, InputError
from sigserve.formats.finding.locate import PathLike
from sigserve.model.changes import changes
from sigserve.model.signature import DEFAULT_KEY
from sigserve.probing import agreement
from sigserve.probing.requests import gather
from sigserve.probing.shares import Shares
from sigserve.text import quoted

__all__ = ["Comparison", "OutputComparison", "compare"]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What `compare` found. These are the fields of `compare --json`."""

    same: bool
    """No signature changed in a way that breaks callers, some output was compared, and all agree."""
    breaking_changes: tuple[str, ...]
    other_changes: tuple[str, ...]
    outputs: tuple[OutputComparison, ...]
    requests: Shares = field(default_factory=Shares)
    """Of the requests that both answered: those that differ, and whose top label or top five changed."""
    failed: int = 0
    """The requests that only one of the two answered."""
    rejected: int = 0
    """Those that neither answered."""


def compare(
    first: PathLike,
    second: PathLike,
    overrides: Overrides | None = None,
    *,
    requests: Iterable[Any] = (),
    count: int = 3,
    rtol: float = agreement.RTOL,
    atol: float = agreement.ATOL,
    allow_state_changes: bool = False,
    stateless: bool = False,
    client: ClientOptions | None = None,
    first_token_file: PathLike | None = None,
    second_token_file: PathLike | None = None,
) -> Comparison:
    """Compare two paths, or URLs such as `http://host:8501/v1/models/m` and `grpc://host:8500/m`.

    `requests` are inputs, or files, folders or patterns of JSON requests or PredictionLog records. With none,
    `count` are made up for each signature. `overrides` apply to the first model, and `client` to each server.
    Its token is never sent to two hosts: those take `first_token_file` and `second_token_file`.
    Changes are those from the first to the second.
    A served model with state is called only with `allow_state_changes`, since its callers share that state.
    `stateless` says that a server which does not tell has none, so that its varying answers are random.
    """
    overrides = overrides or Overrides()
    if address.is_url(first) and overrides != _for_second(overrides):
        raise InputError(
            f"Overrides apply to the first model, and {first} is a server. Give the model's path first."
        )
    given, client = gather(requests), client or ClientOptions()
    clients = _client_for_each((first, second), client, (first_token_file, second_token_file))
    with contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(contextlib.closing(_open(first, overrides, clients[0]))),
            stack.enter_context(contextlib.closing(_open(second, _for_second(overrides), clients[1]))),
        ]
        has_state = any(side.has_state() for side in sides)
        servers = [side for side in sides if isinstance(side, Connection)]
        if has_state and servers and not allow_state_changes:
            raise InputError(
                f"The model has state, so requests to {servers[0].address} would change the answers that its "
                "real callers get. Nothing was sent. Compare a local copy, or pass --allow-state-changes if "
                "nobody else uses that server.",
                Code.FAILED_PRECONDITION,
            )
        for server in servers:
            if has_state:  # a stock server does not know, and a retry could run a call twice
                server.profile = replace(server.profile, has_state=True)
            elif stateless:
                server.profile = replace(server.profile, has_state=False)
        may_overlap = servers and all(server.profile.has_state is False for server in servers)
        workers = client.concurrency if may_overlap else 1
        old, new = (side.model.signatures for side in sides)
        changed = list(changes(old, new))
        shared = [key for key in old if key in new]
        if stray := {request.signature or DEFAULT_KEY for request in given} - set(shared):
            raise InputError(
                f"A request is for the signature {quoted(sorted(stray))}, "
                f"and the two models share {quoted(shared)}."
            )
        outputs, pairs = [], []
        for key in shared:
            own_requests = [request for request in given if (request.signature or DEFAULT_KEY) == key]
            pairs.append(Pair(sides, key, rtol, atol, has_state))
            outputs += pairs[-1].compare(own_requests, 0 if given else count, workers)
    breaking = tuple(text for breaks, text in changed if breaks)
    return Comparison(
        same=bool(outputs) and not breaking and all(output.same for output in outputs),
        breaking_changes=breaking,
        other_changes=tuple(text for breaks, text in changed if not breaks),
        outputs=tuple(outputs),
        requests=sum((pair.tally.requests for pair in pairs), Shares()),
        failed=sum(pair.failed for pair in pairs),
        rejected=sum(pair.rejected for pair in pairs),
    )


def _for_second(overrides: Overrides) -> Overrides:
    """Only what does not name a part of the first model."""
    return Overrides(op_libraries=overrides.op_libraries, strict=overrides.strict)


def _client_for_each(
    places: Sequence[PathLike], shared: ClientOptions, token_files: Sequence[PathLike | None]
) -> list[ClientOptions]:
    """Nothing shows which of two hosts a shared token is meant for, so neither gets it."""
    hosts = sorted({address.parse(str(place)).host for place in places if address.is_url(place)})
    if len(hosts) > 1:
        if any(token_files):  # they take the place of the environment's token
            has_token = bool(shared.token or shared.token_file)
        else:
            has_token = bool(shared.credentials(uses_tls=False).token)
        if has_token:
            raise InputError(
                f"One token, of --token-file or {TOKEN_VARIABLE}, would go to both {hosts[0]} and "
                f"{hosts[1]}. Nothing was sent. In its place, pass --first-token-file, --second-token-file "
                f"or both. If neither server needs a token, unset {TOKEN_VARIABLE}."
            )
        shared = replace(shared, token="")
    any_has_tls = any(address.uses_tls(str(place)) for place in places)
    clients = []
    for side, place, token_file in zip(("first", "second"), places, token_files, strict=True):
        if token_file and not address.is_url(place):
            raise InputError(f"--{side}-token-file is for a server's address, and {place} is a path.")
        client = replace(shared, token=None, token_file=token_file) if token_file else shared
        if any_has_tls and not address.uses_tls(str(place)):  # the certificates are for the other
            client = replace(client, tls_ca=None, tls_cert=None, tls_key=None)
        clients.append(client)
    return clients


def _open(place: PathLike, overrides: Overrides, client: ClientOptions) -> Side:
    if not address.is_url(place):
        return Local(place, overrides)
    return connect(str(place), client, replays=True).pinned()

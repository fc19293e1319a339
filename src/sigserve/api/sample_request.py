"""A request that a model answers, as `show` and `serve` suggest it."""

from __future__ import annotations

import itertools
import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from sigserve.errors import InputError
from sigserve.model.model import Model
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, REGRESS
from sigserve.probing.samples import MOST_ELEMENTS, Sampler

_LONGEST_INLINE_BODY = 4000


@dataclass(frozen=True, kw_only=True)
class SampleRequest:
    """The URL path and the JSON body of a REST request."""

    path: str
    body: Mapping[str, Any]


def sample_request(model: Model, name: str, *, only_for_curl: bool = False) -> SampleRequest | None:
    """With `only_for_curl`, a body that `curl_command` would not show is left empty, and costs no time."""
    working = [s for key, s in model.signatures.items() if s.inputs and key not in model.broken_signatures]
    for signature in sorted(working, key=lambda s: s.key != DEFAULT_KEY):
        try:
            sampler = Sampler(model, signature)
            may_skip = only_for_curl and signature.method not in (CLASSIFY, REGRESS)
            is_unshown = may_skip and _LONGEST_INLINE_BODY < sampler.largest_input() <= MOST_ELEMENTS
            verb, body = ("predict", {}) if is_unshown else sampler.request()
        except InputError:
            continue
        return SampleRequest(path=f"/v1/models/{quote(name, safe='')}:{verb}", body=body)
    return None


def curl_command(request: SampleRequest, origin: str, show_arguments: list[str]) -> str:
    """A shell line. A body too long to read is piped in from `sigserve show --request`."""
    pieces = json.JSONEncoder(separators=(",", ":")).iterencode(request.body)
    body = "".join(itertools.islice(pieces, _LONGEST_INLINE_BODY + 1))  # a photo has 150,000 pieces
    url = shlex.quote(origin + request.path)
    if request.body and len(body) <= _LONGEST_INLINE_BODY:
        return f"curl -d {shlex.quote(body)} {url}"
    return f"{shlex.join(['sigserve', 'show', *show_arguments, '--request'])} | curl -d @- {url}"

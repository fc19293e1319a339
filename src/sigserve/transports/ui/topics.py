"""What the page may ask about one version. These routes serve the page alone, and change with it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from sigserve.doctor.inference.naming import keys_for
from sigserve.doctor.overrides import as_flags
from sigserve.errors import InputError
from sigserve.model.graph import Tensor
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.text import quoted
from sigserve.transports.ui.dossier import Dossier
from sigserve.transports.ui.trying import forms, snippets


class Question(NamedTuple):
    query: dict[str, list[str]]
    body: bytes
    grpc_port: int | None
    has_tls: bool

    def __call__(self, name: str) -> str:
        return self.query.get(name, [""])[-1]


def _level(dossier: Dossier, ask: Question) -> Any:
    return dossier.atlas.level(ask("function"), ask("group"), ask("node"), bool(ask("all")))


def _fix_command(dossier: Dossier, ask: Question) -> Any:
    default = dossier.diagnosis.model.signatures.get(DEFAULT_KEY)

    def keyed(side: str) -> dict[str, str]:
        """A tensor that the default signature has keeps its key, so that clients need not change."""
        specs = {} if default is None else default.inputs if side == "input" else default.outputs
        chosen = [dossier.atlas.choosable(name) for name in dict.fromkeys(ask.query.get(side, []))]
        kept = {key: t for key, spec in specs.items() if (t := Tensor.parse(spec.tensor)) in chosen}
        others = [tensor for tensor in chosen if tensor not in kept.values()]
        named = kept | keys_for(dossier.atlas.graph, others, side, kept)
        return {key: str(tensor) for key, tensor in named.items()}

    flags = as_flags(replace(dossier.overrides, inputs=keyed("input"), outputs=keyed("output")))
    return {"command": shlex.join(["sigserve", "fix", str(dossier.path), *flags, "--output", "repaired"])}


def _signature(dossier: Dossier, key: str) -> Signature:
    model = dossier.diagnosis.model
    if key not in model.signatures:
        raise InputError(f"The model has no signature {quoted([key])}. It has {quoted(model.signatures)}.")
    if key in model.broken_signatures:
        raise InputError(f"Signature {quoted([key])} cannot be run: {model.broken_signatures[key]}")
    if not model.signatures[key].inputs:
        raise InputError(f"Signature {quoted([key])} takes no inputs, and can be called by gRPC only.")
    return model.signatures[key]


def _form(dossier: Dossier, ask: Question) -> Any:
    signature = _signature(dossier, ask("signature"))
    is_random = any(
        finding.rule == "random-output" and signature.key in (finding.signatures or [signature.key])
        for finding in dossier.diagnosis.findings
    )
    return {
        "fields": forms.fields(dossier.diagnosis.model, signature, dossier.hooks),
        "is_random": is_random,
        "has_own_outputs": bool(dossier.hooks and dossier.hooks.after),
    }


def _request(dossier: Dossier, ask: Question) -> Any:
    signature = _signature(dossier, ask("signature"))
    try:
        entries = json.loads(ask.body)
    except (ValueError, RecursionError) as error:
        raise InputError("The form did not arrive as JSON. Reload the page.") from error
    filled = forms.read(dossier.diagnosis.model, signature, entries, dossier.hooks)
    target = snippets.Target(
        dossier.name, dossier.version, ask("origin"), ask.grpc_port, ask.has_tls, bool(ask("token"))
    )
    return {
        "path": target.path(filled.verb),
        "body": filled.body,
        "notes": filled.notes,
        "snippets": snippets.write(filled, target),
    }


TOPICS: dict[tuple[bytes, str], Callable[[Dossier, Question], Any]] = {
    (b"GET", "details"): lambda dossier, _: dossier.details,
    (b"GET", "level"): _level,
    (b"GET", "node"): lambda dossier, ask: dossier.atlas.node(ask("function"), ask("node")),
    (b"GET", "search"): lambda dossier, ask: dossier.atlas.search(ask("text")),
    (b"GET", "fix"): _fix_command,
    (b"GET", "form"): _form,
    (b"POST", "request"): _request,
}

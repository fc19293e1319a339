"""What the page may ask about one version. These routes serve the page alone, and change with it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from sigserve.errors import InputError
from sigserve.model.signature import Signature
from sigserve.page import fixing
from sigserve.page.forms import culprits, forms, recipe_form, snippets
from sigserve.page.model_details import ModelDetails
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.text import quoted


class ApiRequest(NamedTuple):
    """A request's body, and how a copied request would reach the gRPC port."""

    body: bytes
    grpc_port: int | None
    has_tls: bool


def _overview(details: ModelDetails) -> dict[str, Any]:
    overview = details.overview
    return overview | {"fix": fixing.as_diagnosed(details) if overview["is_readable"] else None}


def _layers(details: ModelDetails) -> list[dict[str, str]]:
    return [
        {"name": name, "kind": each.kind, "type": each.describe()} for name, each in details.layers.items()
    ]


def _signature(details: ModelDetails, key: str) -> Signature:
    """For a recipe, the signature between its steps."""
    model = details.diagnosis.model
    if key and (recipe := details.routing.choose(key, (), False)):
        return recipe.pipeline.model_signature
    if key not in model.signatures:
        raise InputError(f"The model has no signature {quoted([key])}. It has {quoted(model.signatures)}.")
    if key in model.broken_signatures:
        raise InputError(f"Signature {quoted([key])} cannot be run: {model.broken_signatures[key]}")
    if not model.signatures[key].inputs:
        raise InputError(f"Signature {quoted([key])} takes no inputs, and can be called by gRPC only.")
    return model.signatures[key]


def _raw_recipe(details: ModelDetails, key: str) -> ServedRecipe | None:
    """The recipe, if that is the signature, and it is the first to get what the form holds."""
    recipe = details.routing.choose(key, (), False)
    is_preprocessed = details.hooks and details.hooks.before
    return recipe if recipe and recipe.takes != "tensor" and not is_preprocessed else None


def _form(details: ModelDetails, key: str) -> dict[str, Any]:
    signature = _signature(details, key)
    is_random = any(
        finding.rule == "random-output" and signature.key in (finding.signatures or [signature.key])
        for finding in details.diagnosis.findings
    )
    if recipe := _raw_recipe(details, key):
        fields = recipe_form.fields(recipe)
    else:
        fields = forms.fields(details.diagnosis.model, signature, details.hooks)
    return {
        "fields": fields,
        "is_random": is_random,
        "has_own_outputs": bool(details.hooks and details.hooks.after),
    }


def _filled(details: ModelDetails, request: ApiRequest, key: str) -> forms.FilledForm:
    signature = _signature(details, key)
    try:
        entries = json.loads(request.body)
    except (ValueError, RecursionError) as error:
        raise InputError("The form did not arrive as JSON. Reload the page.") from error
    if recipe := _raw_recipe(details, key):
        return recipe_form.read(recipe, entries)
    return forms.read(details.diagnosis.model, signature, entries, details.hooks, key)


def _trials(details: ModelDetails, request: ApiRequest, key: str) -> culprits.Trials:
    if _raw_recipe(details, key):
        raise InputError("A recipe's own error names the value at fault.")
    return culprits.plan(details.diagnosis.model, _signature(details, key), _filled(details, request, key))


def _request(details: ModelDetails, request: ApiRequest, key: str, origin: str, token: str) -> dict[str, Any]:
    filled = _filled(details, request, key)
    target = snippets.Target(
        details.name, details.version, origin, request.grpc_port, request.has_tls, bool(token)
    )
    return {
        "path": target.path(filled.verb),
        "body": filled.body,
        "notes": filled.notes,
        "snippets": snippets.write(filled, target),
    }


class Route(NamedTuple):
    """`answer` gets the version's details, the `ApiRequest` of a POST, and then the query's parameters.

    An absent parameter is "", and one that is `repeatable` is a list.
    """

    answer: Callable[..., object]
    parameters: tuple[str, ...] = ()
    repeatable: tuple[str, ...] = ()


ROUTES = {
    (b"GET", "details"): Route(_overview),
    (b"GET", "level"): Route(
        lambda details, *query: details.levels.level(*query), ("function", "group", "node", "all")
    ),
    (b"GET", "node"): Route(lambda details, *query: details.levels.node(*query), ("function", "node")),
    (b"GET", "search"): Route(lambda details, text: details.levels.search(text), ("text",)),
    (b"GET", "layers"): Route(_layers),
    (b"GET", "fix"): Route(fixing.with_tensors, repeatable=("input", "output")),
    (b"GET", "form"): Route(_form, ("signature",)),
    (b"POST", "request"): Route(_request, ("signature", "origin", "token")),
    (b"POST", "culprits"): Route(_trials, ("signature",)),
}

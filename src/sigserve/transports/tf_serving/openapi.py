"""The OpenAPI document of one served model, made from its signatures."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sigserve.analysis import purity
from sigserve.codecs.files.uploads import FORM
from sigserve.errors import InputError
from sigserve.model import shapes
from sigserve.model.dtypes import DType
from sigserve.model.features import Content, Feature, string_contents
from sigserve.model.model import Model
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, REGRESS, Signature, TensorSpec
from sigserve.probing.samples import Sampler
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.serving.calls.hooks import Hooks
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.serving.versions.servable import Servable

Schema = dict[str, Any]
_LARGEST_EXAMPLE = 2000
_BYTES = {"$ref": "#/components/schemas/Bytes"}
_UPLOADS = {
    "image": ("image/jpeg", "image/png"),
    "text": ("text/plain", "text/csv"),
    "table": ("text/csv",),
    "tensor": (),
}
_RESULTS = {
    "classify": {
        "type": "array",
        "description": "A label and a score for each class.",
        "items": {
            "type": "array",
            "prefixItems": [{"type": "string"}, {"type": "number"}],
            "minItems": 2,
            "maxItems": 2,
        },
    },
    "regress": {"type": "number"},
}


def document(servable: Servable, url: str, needs_token: bool) -> Schema:
    """`url` is the path that the model was asked for under, so a pinned version or a label stays so."""
    model, hooks = servable.model, servable.hooks
    usable = [s for key, s in servable.offered.items() if s.inputs and key not in model.broken_signatures]
    own = [signature for signature in usable if signature.key in model.signatures]
    paths: Schema = {}
    if usable:
        paths[f"{url}:predict"] = _predict(model, usable, hooks)
        _add_uploads(paths[f"{url}:predict"]["post"], servable.routing.recipe)
        if any(purity.impurity(model, signature) == purity.DRAWS for signature in own):
            _add_sampling(paths[f"{url}:predict"]["post"])
    for verb, results in _RESULTS.items():
        suited = [signature for signature in own if _example_verb(model, signature) == verb]
        if suited and not hooks:
            requests = [_example_request(model, signature) for signature in suited]
            answer = _record({"results": {"type": "array", "items": results}})
            paths[f"{url}:{verb}"] = _post(verb, requests, [answer], _examples(model, suited, verb))
    paths[f"{url}/metadata"] = {
        "get": {
            "operationId": "metadata",
            "summary": "The model's signatures",
            "responses": _responses({"type": "object", "required": ["model_spec", "metadata"]}),
        }
    }
    paths[_statistics_path(url)] = {
        "get": {
            "operationId": "statistics",
            "summary": "The model's requests, the time of their stages, and its batch sizes",
            "responses": _responses(_record({"model_stats": {"type": "array", "items": {"type": "object"}}})),
        }
    }
    text_or_base64 = [{"type": "string"}, _record({"b64": {"type": "string", "contentEncoding": "base64"}})]
    return {
        "openapi": "3.1.0",
        "info": {"title": servable.name, "version": str(servable.version)},
        "x-has-state": purity.holds_state(model),
        "paths": paths,
        "security": [{"token": []}] if needs_token else [],
        "components": {
            "schemas": {"Bytes": _any_of(text_or_base64), "Error": _record({"error": {"type": "string"}})},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _statistics_path(url: str) -> str:
    """The Open Inference Protocol takes a label in place of a version."""
    name, *pinned = url.split("/")[3:]
    return "/".join(["/v2/models", name, *(["versions", pinned[-1]] if pinned else []), "stats"])


def _predict(model: Model, signatures: list[Signature], hooks: Hooks | None) -> Schema:
    """The signature does not say what a hook takes or returns."""
    if hooks and hooks.after:
        answers = [_record({key: {}}) for key in ("outputs", "predictions")]
    else:
        answers = list(map(_predict_response, signatures))
    if hooks and hooks.before:
        return _post("predict", list(map(_any_request, signatures)), answers, {})
    requests = [_predict_request(model, signature) for signature in signatures]
    return _post("predict", requests, answers, _examples(model, signatures, "predict"))


def _add_uploads(operation: Schema, recipe: ServedRecipe | None) -> None:
    """The recipe's steps, and the bodies other than JSON that it takes."""
    if recipe is None or not recipe.is_available:
        operation |= {"description": recipe.complaint} if recipe else {}
        return
    steps = recipe.pipeline.recipe
    told = [*(step.describe() for step in steps.before), "run the model"]
    told += [step.describe() for step in steps.after]
    operation["description"] = f'The steps of signature "{RECIPE_KEY}": {"; ".join(told)}.'
    file = {"type": "string", "format": "binary"}
    bodies = dict.fromkeys(_UPLOADS[recipe.takes], file)
    if bodies:
        bodies[FORM] = _record({"file": {"type": "array", "items": file, "minItems": 1}})
    operation["requestBody"]["content"] |= {kind: {"schema": schema} for kind, schema in bodies.items()}


def _add_sampling(operation: Schema) -> None:
    """The query parameters for a random model, and the answer that `samples` gives."""
    share = {"type": "number", "minimum": 0, "maximum": 1}
    parameters = {
        "samples": ("Draw so many times, and answer with statistics.", {"type": "integer", "minimum": 2}),
        "quantiles": ("With samples, the quantiles to give.", {"type": "array", "items": share}),
        "seed": ("The same seed gives the same draws.", {"type": "integer", "format": "int64", "minimum": 0}),
    }
    operation["parameters"] = [
        {"name": name, "in": "query", "explode": False, "schema": schema}
        | {"description": f"{text} It may also be a key of the JSON body."}
        for name, (text, schema) in parameters.items()
    ]
    statistics = {"type": "object", "propertyNames": {"pattern": "_(mean|stddev|q[0-9.e-]+)$"}}
    forms = {"outputs": statistics, "predictions": {"type": "array", "items": statistics}}
    answer = operation["responses"]["200"]["content"]["application/json"]
    summaries = [{"title": f"samples: {key}", **_record({key: form})} for key, form in forms.items()]
    answer["schema"] = _any_of([answer["schema"], *summaries])


def _post(verb: str, requests: list[Schema], answers: list[Schema], examples: Schema) -> Schema:
    body = {"schema": _any_of(requests), "examples": examples}
    return {
        "post": {
            "operationId": verb,
            "summary": verb.capitalize(),
            "requestBody": {"required": True, "content": {"application/json": body}},
            "responses": _responses(_any_of(answers)),
        }
    }


def _responses(answer: Schema) -> Schema:
    def described(text: str, schema: Schema) -> Schema:
        return {"description": text, "content": {"application/json": {"schema": schema}}}

    return {
        "200": described("The answer", answer),
        "default": described("What went wrong, and what to do", {"$ref": "#/components/schemas/Error"}),
    }


def _any_of(choices: Sequence[Schema]) -> Schema:
    return choices[0] if len(choices) == 1 else {"anyOf": list(choices)}


def _record(required: Mapping[str, Schema], optional: Mapping[str, Schema] | None = None) -> Schema:
    return {"type": "object", "properties": {**(optional or {}), **required}, "required": list(required)}


def _request(signature: Signature, fields: Schema) -> Schema:
    is_default = signature.key == DEFAULT_KEY
    names = [signature.key, ""] if is_default else [signature.key]
    named = {"signature_name": {"type": "string", "enum": names}}
    record = _record(fields, optional=named) if is_default else _record(named | fields)
    return {"title": f"{signature.key}: {next(iter(fields))}", **record}


def _any_request(signature: Signature) -> Schema:
    return _any_of(
        [_request(signature, {"inputs": {}}), _request(signature, {"instances": {"type": "array"}})]
    )


def _predict_request(model: Model, signature: Signature) -> Schema:
    contents = string_contents(model, signature) if signature.key in model.signatures else {}

    def values(by_row: bool) -> Schema:
        each = {key: _value(spec, by_row, contents.get(key)) for key, spec in signature.inputs.items()}
        if len(each) == 1:  # then its name may be left out
            return _any_of([_record(each), *each.values()])
        return _record(each)

    forms = [_request(signature, {"inputs": values(False)})]
    if _has_rows(signature.inputs):
        forms.append(
            _request(signature, {"instances": {"type": "array", "items": values(True), "minItems": 1}})
        )
    return _any_of(forms)


def _predict_response(signature: Signature) -> Schema:
    def values(by_row: bool) -> Schema:
        each = {key: _value(spec, by_row) for key, spec in signature.outputs.items()}
        return next(iter(each.values())) if len(each) == 1 else _record(each)

    forms = {"outputs": values(False)}
    if _has_rows(signature.inputs) and _has_rows(signature.outputs):
        forms["predictions"] = {"type": "array", "items": values(True)}
    return _any_of([{"title": f"{signature.key}: {key}", **_record({key: forms[key]})} for key in forms])


def _has_rows(specs: Mapping[str, TensorSpec]) -> bool:
    return all(spec.shape != () for spec in specs.values())


def _value(spec: TensorSpec, by_row: bool, content: Content | None = None) -> Schema:
    if spec.layout in ("sparse", "composite"):
        # A sparse row has one index fewer than the batch.
        parts = {}
        for name, part in spec.parts.items():
            parts[name] = _nested(part.dtype, None if part.shape is None else (-1,) * len(part.shape))
        return _record(parts)
    shape = spec.shape[1:] if by_row and spec.shape else spec.shape
    description = f"{spec.dtype.name} {shapes.describe(shape)}{_holding(content)}"
    return {**_nested(spec.dtype, shape), "description": description}


def _holding(content: Content | None) -> str:
    if content and content.features:
        return f"; each a serialized tf.Example with {'; '.join(f.describe() for f in content.features)}"
    if content and content.decodes_base64:
        return "; each a file in URL-safe base64"
    return "; each an image file" if content and content.decodes_image else ""


def _nested(dtype: DType, shape: shapes.Shape) -> Schema:
    schema = _element(dtype)
    if shape is None:
        return {"anyOf": [schema, {"type": "array", "items": {}}]}
    for size in reversed(shape):
        schema = {"type": "array", "items": schema}
        if size >= 0:
            schema |= {"minItems": size, "maxItems": size}
    return schema


def _element(dtype: DType) -> Schema:
    if dtype.kind == "int":
        span = 2 ** (8 * dtype.width)
        lowest = 0 if "uint" in dtype.name else -span // 2
        return {"type": "integer", "minimum": lowest, "maximum": lowest + span - 1}
    kinds: dict[str, Schema] = {"float": {"type": "number"}, "bool": {"type": "boolean"}, "string": _BYTES}
    return kinds.get(dtype.kind, {})


def _example_verb(model: Model, signature: Signature) -> str | None:
    content = string_contents(model, signature).get("inputs")
    if content and content.features and len(signature.inputs) == 1:
        if signature.method == CLASSIFY and signature.outputs.keys() <= {"classes", "scores"}:
            return "classify"
        if signature.method == REGRESS and signature.outputs.keys() == {"outputs"}:
            return "regress"
    return None


def _example_request(model: Model, signature: Signature) -> Schema:
    features = string_contents(model, signature)["inputs"].features
    example = _record(
        {feature.name: _feature(feature) for feature in features if feature.required},
        {feature.name: _feature(feature) for feature in features},
    )
    return _request(signature, {"examples": {"type": "array", "items": example, "minItems": 1}})


def _feature(feature: Feature) -> Schema:
    size = -1 if feature.shape is None or -1 in feature.shape else math.prod(feature.shape)
    forms = [_nested(feature.dtype, (size,))]
    if size in (-1, 1):
        forms.append(_element(feature.dtype))
    hint = ". Write each number with a decimal point." if feature.dtype.kind == "float" else ""
    return {**_any_of(forms), "description": feature.describe() + hint}


def _examples(model: Model, signatures: Sequence[Signature], verb: str) -> Schema:
    found = {}
    for signature in signatures:
        if signature.key not in model.signatures or not _is_small(model, signature):
            continue
        sampler = Sampler(model, signature)
        try:
            body = {"inputs": sampler.inputs()} if verb == "predict" else sampler.request()[1]
        except InputError:
            continue
        found[signature.key] = {"value": {"signature_name": signature.key} | body}
    return found


def _is_small(model: Model, signature: Signature) -> bool:
    features = [f for content in string_contents(model, signature).values() for f in content.features]
    held = [*(spec.shape for spec in signature.inputs.values()), *(feature.shape for feature in features)]
    sizes = [math.prod(map(abs, shape or ())) for shape in held]
    return sum(sizes) <= _LARGEST_EXAMPLE and not any(map(_may_be_image, signature.inputs.values()))


def _may_be_image(spec: TensorSpec) -> bool:
    """An input of unknown rank, or with several open sizes, may turn out to be one."""
    if spec.layout != "dense" or spec.dtype.kind == "string":
        return False
    return spec.shape is None or spec.shape.count(-1) > 2 or (len(spec.shape) >= 4 and -1 in spec.shape[1:])

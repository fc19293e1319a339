"""What follows a stock error: what was sent, what the signature takes, and how to mend the request."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote

from sigserve.codecs import values
from sigserve.errors import Code, InputError, SigserveError
from sigserve.model import dtypes, shapes
from sigserve.model.features import string_contents
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, REGRESS, Signature
from sigserve.probing.samples import Sampler
from sigserve.protos.serving import PredictRequest
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.serving.versions.manager import ModelManager
from sigserve.serving.versions.servable import Servable
from sigserve.text import did_you_mean, nearest, quoted, shorten

log = logging.getLogger("sigserve")
LONGEST_SHOWN_REQUEST = 1000
_REQUEST_FAULTS = (Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION, Code.OUT_OF_RANGE, Code.UNIMPLEMENTED)


def explained(error: Exception, advise: Callable[[SigserveError], str] | None) -> SigserveError:
    """The error to answer a request with. What was not foreseen is logged, and the caller told only that."""
    if isinstance(error, MemoryError):
        return SigserveError("The server has too little memory for this request.", Code.RESOURCE_EXHAUSTED)
    if not isinstance(error, SigserveError):
        is_verbose = log.isEnabledFor(logging.DEBUG)
        log.error("A request failed unexpectedly: %s: %s", type(error).__name__, error, exc_info=is_verbose)
        return SigserveError("The server failed unexpectedly. Its log has the details.", Code.INTERNAL)
    if advise and isinstance(error, InputError) and error.code in _REQUEST_FAULTS:
        try:
            error.advise(advise(error))
        except Exception:  # the stock error must get through even if advice cannot be had
            log.debug("No advice could be worked out.", exc_info=True)
    return error


def model_url(name: str) -> str:
    return f"/v1/models/{quote(name, safe='', errors='replace')}"


def on_lookup(manager: ModelManager, name: str) -> str:
    entry = manager.entries.get(name)
    if entry is None or entry.source is None:
        served = [other for other, listed in manager.entries.items() if listed.available]
        if not served:
            return "This server has no model that is available."
        return f"This server has the models {quoted(served, 20)}.{did_you_mean(name, served)}"
    labels = [label for model, label in manager.labels if model == name]
    known = f"Its available versions are {sorted(entry.available)}, and its labels {quoted(labels)}."
    known = " ".join([known, *entry.doubts()])
    for number, version in entry.versions.items():
        if version.error and number in entry.wanted:
            return f"{known} Version {number} did not load: {shorten(version.error.message, 600)}"
    return known


def meant_signature(servable: Servable, key: str) -> str | None:
    keys = list(servable.offered)
    if len(keys) == 1:
        return keys[0]
    return None if key == DEFAULT_KEY else nearest(key, keys)


def on_signature(servable: Servable, key: str) -> str:
    known = f"The model has the signatures {quoted(servable.offered, 20)}."
    if key == RECIPE_KEY and key in servable.offered:
        return f"{known} The recipe answers Predict only."
    if key == RECIPE_KEY:
        return f"{known} It has no recipe: put labels, a tokenizer, a scaler or a recipe.json beside it."
    meant = meant_signature(servable, key)
    return f"{known} Set signature_name to {quoted([meant])}." if meant else known


def on_inputs(
    servable: Servable, signature: Signature, sent: Mapping[str, tuple[str, tuple[int, ...]]], message: str
) -> Iterator[str]:
    """`sent` has the type, where one was stated, and the shape of each input of the request."""
    shown = list(sent.items())[:12]
    described = ", ".join(f"{quoted([key])}: {_describe(kind, shape)}" for key, (kind, shape) in shown)
    yield (
        f"The request has {described or 'no inputs'}. Signature {quoted([signature.key])} takes "
        f"{signature.describe_inputs()}."
    )
    for key, (kind, shape) in shown:
        spec = signature.dense_inputs.get(key)
        is_unknown = spec is None and key not in signature.inputs
        meant = values.meant_key(key, signature) if is_unknown else None
        if meant and meant not in sent:
            yield f"Rename {quoted([key])} to {quoted([meant])}."
        elif spec and kind in dtypes.BY_NAME and kind != spec.dtype.name:
            yield (
                f"Send {quoted([key])} as {spec.dtype.enum_name}: tf.make_tensor_proto(value, "
                f"dtype=tf.{spec.dtype.name})."
            )
        elif spec and kind != "object" and not shapes.compatible(spec.shape, shape):
            yield values.shape_complaint(key, spec, shape)
    yield from _on_contents(servable, signature, message)


def _describe(kind: str, shape: tuple[int, ...]) -> str:
    return f"{kind} {shapes.describe(shape[:12])}".strip()


def _on_contents(servable: Servable, signature: Signature, message: str) -> Iterator[str]:
    for key, content in string_contents(servable.model, signature).items():
        if content.features:
            features = "; ".join(feature.describe() for feature in content.features[:30])
            yield f"Each element of {quoted([key])} is a serialized tf.Example, with the features {features}."
        elif content.decodes_base64:
            yield (
                f"The graph decodes {quoted([key])} itself: send a plain string in URL-safe base64, "
                'not a "b64" object.'
            )
        elif content.decodes_image:
            yield (
                f"Each element of {quoted([key])} is the bytes of one image file: not its pixels, "
                "and base64-encoded only once."
            )
    if "Data types don't match" in message:
        yield "A feature's kind comes from how it is written: 2.0 is a float, and 2 an integer."


def on_examples(servable: Servable, api: str, key: str, error: SigserveError) -> str:
    """Advice on a Classify, Regress or MultiInference request that failed."""
    signature = servable.signatures.get(key or DEFAULT_KEY)
    if signature is None or "signature not found" in error.message:
        return on_signature(servable, key or DEFAULT_KEY)
    sentences = [*_on_method(servable, signature, api), *_on_contents(servable, signature, error.message)]
    return " ".join(sentences)


def on_predict(servable: Servable, request: PredictRequest, error: SigserveError) -> str:
    """Advice on a gRPC Predict request that failed."""
    key = request.model_spec.signature_name or DEFAULT_KEY
    signature = servable.signatures.get(key)
    if signature is None or "signature not found" in error.message:
        return on_signature(servable, key)
    sent = {
        name: (dtypes.from_number(t.dtype).name, tuple(dim.size for dim in t.tensor_shape.dim))
        for name, t in sorted(request.inputs.items())
    }
    return " ".join(on_inputs(servable, signature, sent, error.message))


def _on_method(servable: Servable, signature: Signature, api: str) -> Iterator[str]:
    method = {"Classify": CLASSIFY, "Regress": REGRESS}.get(api)
    takes_examples = "inputs" in signature.inputs and signature.inputs["inputs"].dtype is dtypes.STRING
    if method and (signature.method != method or not takes_examples):
        suited = [
            key
            for key, other in servable.signatures.items()
            if other.method == method and key != signature.key
        ]
        yield (
            f"Signature {quoted([signature.key])} takes {signature.describe_inputs()}, "
            f"and returns {quoted(signature.outputs)}."
        )
        yield f"Predict works on any signature: POST {model_url(servable.name)}:predict."
        if suited:
            yield f"The signatures made for {api} are {quoted(suited)}."


def working_request(servable: Servable, signature: Signature) -> str:
    """A sentence with a request that the signature takes. Empty if none is short enough to show."""
    cached: dict[str, str] = servable.model.derived.setdefault("request", {})
    if signature.key not in cached:
        cached[signature.key] = _working_request(servable, signature)
    return cached[signature.key]


def _working_request(servable: Servable, signature: Signature) -> str:
    for spec in signature.inputs.values():
        shape = spec.shape or ()
        if math.prod(map(abs, shape)) >= LONGEST_SHOWN_REQUEST or len(shape) >= 5:
            return ""
    try:
        verb, body = Sampler(servable.model, signature).request()
    except InputError:
        return ""
    text = json.dumps(body)
    return f"A request of the right form for :{verb} is {text}" if len(text) <= LONGEST_SHOWN_REQUEST else ""

"""Answer an upload: a photo, a sentence, a CSV or a `.npy` file as the body, or a multipart form of them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.options import Unannounced
from sigserve.codecs.files import raw_bodies, uploads
from sigserve.codecs.files.numpy_files import NPY_MAGIC
from sigserve.codecs.files.uploads import Part
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.signature import Signature, TensorSpec
from sigserve.recipes import csv_tables
from sigserve.recipes.conventions import ASSUMED_RESIZE, PIXEL_RANGES, RESIZE_QUESTION
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.step import Step
from sigserve.recipes.steps.images import ChannelsFirst, ReadImage, ScalePixels
from sigserve.recipes.steps.tables import ROW
from sigserve.serving.calls import advice
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.limits import Limits
from sigserve.serving.raw_input import tables
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.serving.scheduling.threads import on_thread
from sigserve.serving.versions.servable import Servable
from sigserve.text import quoted

OPTIONS = ("signature_name", "pixel_range")
"""In the URL, or as fields of a form."""


async def infer(
    request: ModelRequest, body: bytes, content_type: str, query: Mapping[str, str]
) -> tuple[Signature, dict[str, Array]]:
    """The signature that has answered, and its outputs."""
    servable, threads = request.lease(), request.service.codec_threads
    limits = request.service.settings.limits
    size = len(body) if uploads.FORM in content_type.lower() else 0
    parts = await threads.decode(size, functools.partial(uploads.parts_of, body, content_type))
    parts, options = _without_options(parts, query)
    key, pixel_range = options.get("signature_name", ""), options.get("pixel_range")
    if recipe := _recipe_for(servable, parts, key, pixel_range):
        size = 0 if recipe.takes == "image" else len(body)
        given = await threads.decode(size, functools.partial(_raw, recipe, parts, limits))
        return recipe.signature, await request.infer(recipe, given, bool(key))
    key = key or servable.default_key
    if (signature := servable.signature(key)) is None:
        known = advice.on_signature(servable, key)
        raise InputError(f'Serving signature name: "{key}" not found in signature def\n{known}')
    decode = functools.partial(_own_inputs, servable, signature, parts, pixel_range, limits)
    return signature, await request.infer(signature, await on_thread(servable.pool, servable, decode))


def _without_options(parts: Sequence[Part], query: Mapping[str, str]) -> tuple[list[Part], dict[str, str]]:
    options, values = dict(query), []
    for part in parts:
        if part.field not in OPTIONS or part.file_name is not None:
            values.append(part)
        elif part.field in options:
            raise InputError(f"The request gives {quoted([part.field])} twice. Give it once.")
        else:
            options[part.field] = part.as_text()
    if not values:
        raise InputError("The form has no input. Add one, as with `curl -F file=@FILE`.")
    return values, options


def _recipe_for(
    servable: Servable, parts: Sequence[Part], key: str, pixel_range: str | None
) -> ServedRecipe | None:
    """A body that the model's own signature can take stays with it, unless the recipe is named."""
    routing, first = servable.routing, parts[0]
    recipe = routing.choose(key, (), False) if key else routing.recipe
    if recipe is None:
        return None
    if key and pixel_range is not None:
        raise InputError('The request has "pixel_range", and the recipe sets that itself. Leave it out.')
    if key or routing.own is None:
        return recipe
    if pixel_range is not None or (servable.hooks and servable.hooks.before):
        return None
    if routing.takes_all:
        return recipe
    takes_files = any(spec.dtype.name in ("uint8", "string") for spec in routing.own.inputs.values())
    is_whole_body = not first.field and first.is_binary
    if first.data.startswith(NPY_MAGIC) or (is_whole_body and takes_files):
        return None
    if recipe.takes == "tensor" and not recipe.is_available:
        return None
    return recipe


def _raw(recipe: ServedRecipe, parts: Sequence[Part], limits: Limits) -> dict[str, Array]:
    try:
        signature = recipe.signature
    except InputError as error:
        if recipe.takes == "image":
            error.advise(f"For the model's own outputs, add one of these to the URL: {raw_bodies.IN_URL}")
        raise
    key = next(iter(signature.inputs))
    if recipe.takes == "tensor":
        return _by_input(signature, parts, None, limits)
    if recipe.takes == "image":
        return {key: arrays.strings([part.data for part in parts], [len(parts)])}
    if recipe.takes == "text":
        most = limits.strings // len(parts)
        texts = [each for part in parts for each in uploads.sentences_of(part, most, Unannounced(), [])]
        return {key: np.array(texts, object)}
    if len(parts) == 1 and parts[0].data.startswith(NPY_MAGIC):
        return {ROW: raw_bodies.to_array(parts[0].data, None, None, limits.tensor_elements)}
    table = tables.table_of(parts, signature, limits.strings, recipe.pipeline.model_signature.inputs)
    return tables.for_recipe(table, signature)


def _own_inputs(
    servable: Servable, signature: Signature, parts: Sequence[Part], pixel_range: str | None, limits: Limits
) -> dict[str, Array]:
    is_preprocessed = bool(servable.hooks and servable.hooks.before)
    specs = [None] if is_preprocessed else list(signature.inputs.values())
    if pixel_range is not None and not any(
        part.is_binary and raw_bodies.becomes_pixels(part.data, spec) for part in parts for spec in specs
    ):
        raise InputError(
            'The URL has "pixel_range", which is for an image that is fed as numbers. '
            "This body is fed as it is, so leave it out."
        )
    if not is_preprocessed:
        return _by_input(signature, parts, pixel_range, limits, servable.routing.recipe)
    needed = _needed_keys(signature)
    grouped = _grouped(parts, needed[0] if len(needed) == 1 else "inputs", by_field=True)
    return {key: _joined(some, None, None, limits, None) for key, some in grouped.items()}


def _by_input(
    signature: Signature,
    parts: Sequence[Part],
    pixel_range: str | None,
    limits: Limits,
    recipe: ServedRecipe | None = None,
) -> dict[str, Array]:
    """For a signature that takes tensors. If it has several inputs, the fields of a form name them."""
    needed = _needed_keys(signature)
    if all(part.is_csv for part in parts):
        return csv_tables.for_model(tables.table_of(parts, signature, limits.strings), signature)
    are_named = all(part.field in signature.inputs for part in parts)
    if len(needed) != 1 and not are_named:
        raise InputError(
            f"A file is the value of one input, and signature {quoted([signature.key])} takes "
            f"{signature.describe_inputs()}. Send JSON, a form with a field for each input, or use /v2 with "
            "binary tensors."
        )
    if recipe and not (recipe.is_available and recipe.pipeline.model_signature.key == signature.key):
        recipe = None
    grouped = _grouped(parts, next(iter(needed), ""), by_field=are_named)
    return {
        key: _joined(some, signature.inputs[key], pixel_range, limits, recipe)
        for key, some in grouped.items()
    }


def _needed_keys(signature: Signature) -> list[str]:
    return [key for key in signature.inputs if key not in signature.defaults]


def _grouped(parts: Sequence[Part], default_key: str, by_field: bool) -> dict[str, list[Part]]:
    grouped: dict[str, list[Part]] = {}
    for part in parts:
        grouped.setdefault(part.field if by_field and part.field else default_key, []).append(part)
    return grouped


def _joined(
    parts: Sequence[Part],
    spec: TensorSpec | None,
    pixel_range: str | None,
    limits: Limits,
    recipe: ServedRecipe | None,
) -> Array:
    found: list[Array] = []
    room = limits.tensor_elements
    for part in parts:
        found.append(_value(part, spec, pixel_range, limits, recipe))
        room -= found[-1].size
        if room < 0 and len(parts) > 1:
            raise InputError("The uploads together are beyond the limit tensor_elements. Send fewer.")
    if len(found) == 1:
        return found[0]
    if len({(array.shape[1:], array.dtype) for array in found}) > 1 or not all(each.ndim for each in found):
        raise InputError(
            "The uploads do not make one batch: they differ in shape or type. Send one at a time."
        )
    return np.concatenate(found)


def _value(
    part: Part, spec: TensorSpec | None, pixel_range: str | None, limits: Limits, recipe: ServedRecipe | None
) -> Array:
    if spec and spec.dtype is not dtypes.STRING and not part.is_binary:
        raise InputError(f"{part.title} is no image and no .npy file, and the input takes {spec.describe()}.")
    is_photo = raw_bodies.becomes_pixels(part.data, spec)
    if is_photo and spec and recipe and (pipeline := _reading_as_trained(recipe, spec, pixel_range)):
        raw_bodies.require_few_pixels(part.data, limits.tensor_elements)
        (pixels,) = pipeline.before({"image": arrays.strings([part.data], [1])}).values()
        return pixels
    return raw_bodies.to_array(part.data, spec, pixel_range, limits.tensor_elements)


def _reading_as_trained(recipe: ServedRecipe, spec: TensorSpec, pixel_range: str | None) -> Pipeline | None:
    """For the model's own signature: the recipe's way to crop, resize and order colours, if it knows one."""
    reader = recipe.step(ReadImage)
    if reader is None or any(guess.question != RESIZE_QUESTION for guess in recipe.found.guesses):
        return None
    is_assumed = ASSUMED_RESIZE in reader.evidence
    if is_assumed:
        reader = replace(reader, resize="bilinear", upright=True, on_white=True)
    is_plain = reader.resize == "bilinear" and reader.colors != "bgr"
    if is_plain and not (reader.crop or reader.crop_to_fit or reader.shortest_side):
        return None
    steps: list[Step] = [reader]
    if spec.dtype.kind == "float" and pixel_range in raw_bodies.PIXEL_RANGES:
        steps.append(ScalePixels(**vars(PIXEL_RANGES[str(pixel_range)])))
    elif spec.dtype.name != "uint8" or pixel_range not in (None, "0..255"):
        return None
    if layout := recipe.step(ChannelsFirst):
        steps.append(layout)
    pipeline = recipe.pipeline
    return Pipeline(replace(pipeline.recipe, before=tuple(steps), after=()), pipeline.model_signature)

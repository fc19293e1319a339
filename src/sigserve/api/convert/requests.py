"""The user's requests, as calls of the signature that is converted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sigserve.api.convert.job import Job
from sigserve.api.fix.recipe import photo_in, sort_requests
from sigserve.codecs.arrays import Array
from sigserve.codecs.files.request_files import Request
from sigserve.errors import InputError
from sigserve.model.signature import DEFAULT_KEY
from sigserve.probing.feeds import fit_calls
from sigserve.probing.requests import expanded
from sigserve.text import quoted


def sorted_requests(job: Job) -> tuple[list[Request], list[dict[str, Array]]]:
    """The requests for the model's own signatures, and the calls of its recipe."""
    sources = list(expanded(job.requests))
    _require_recipe_for_photos(job, sources)
    return sort_requests(sources, job.model, job.recipe)


def given_calls(job: Job) -> list[dict[str, Array]]:
    """Photos, sentences and raw rows go through the recipe first."""
    model, plan = job.model, job.recipe
    requests, raw = sorted_requests(job)
    # A log may also hold the requests for other signatures.
    own = [each for each in requests if each.signature in (None, DEFAULT_KEY, job.overrides.signature)]
    if requests and not own and not raw:
        named = quoted(sorted({str(request.signature) for request in requests}))
        raise InputError(
            f"The requests are for the signature {named}, which is not the one that is converted. "
            "Choose it with --signature."
        )
    calls = [call for each in own for call in fit_calls(model, model.signatures[DEFAULT_KEY], each.body)]
    if plan and plan.pipeline:
        calls += map(plan.pipeline.before, raw)
    return calls


def _require_recipe_for_photos(job: Job, sources: Sequence[Any]) -> None:
    plan = job.recipe
    if plan and plan.pipeline and plan.outcome.summary.takes == "image":
        return
    if photo := next(filter(photo_in, sources), None):
        remedy = plan.outcome.reason if plan and not plan.pipeline else "Give --pixel-range or --recipe."
        raise InputError(f"{photo} is a photo, and no recipe says how to prepare one. {remedy}")

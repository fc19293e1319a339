"""`convert --to bundle`: a version folder that is served without TensorFlow."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from sigserve._version import __version__
from sigserve.api.convert import report
from sigserve.api.convert.job import Converted, Job
from sigserve.api.convert.requests import sorted_requests
from sigserve.api.fix import is_unchanged
from sigserve.api.fix.target import require_same_model
from sigserve.engines import names, registry
from sigserve.engines.bundle.making.maker import Made, make_program
from sigserve.engines.open import open_runner
from sigserve.engines.selection.planner import converting_helper
from sigserve.engines.selection.portable import Portable
from sigserve.errors import InputError, ModelError, SigserveError
from sigserve.formats import baked_signature
from sigserve.formats.bundle import MANIFEST
from sigserve.formats.bundle.manifest import Build, Manifest, StoredEnds
from sigserve.formats.bundle.model import read_bundle, tensors_of, write_bundle
from sigserve.formats.finding.versions import new_version
from sigserve.model.model import Location, Model
from sigserve.model.signature import DEFAULT_KEY
from sigserve.probing import warmup
from sigserve.probing.feeds import fit_calls
from sigserve.probing.probes import Feeds, fetches_of
from sigserve.proving import trial
from sigserve.proving.proof import Proof
from sigserve.recipes import recipe_file
from sigserve.recipes.discovery.ends import Ends, ends_of
from sigserve.serving.scheduling.batch_settings import PER_MODEL_FILE
from sigserve.system.subprocess_calls import Helper, HelperDied
from sigserve.text import count, quoted

_LIBRARIES = ("tensorflow", "onnxruntime", "ai-edge-litert")


def convert(job: Job) -> Converted:
    model = job.model
    given = _requests(job)
    if not job.force:
        require_same_model(model, job.output)
    repair_proof = _prove_repairs(job, given)
    with new_version(job.output, model.location.version) as version:
        folder = version.folder
        for name in ("models", "samples"):
            (folder / name).mkdir()
        made, left_out = _make_programs(model, given, folder)
        if not made:
            reasons = " ".join(f"Signature {keys}: {reason}" for keys, reason in _by_reason(left_out))
            raise ModelError(
                f"{model.location} cannot become a bundle. {reasons} `sigserve serve` runs it on TensorFlow."
            )
        _remove_unused(folder, made)
        _write_side_files(job, folder)
        write_bundle(folder, model, _manifest(model, made, left_out))
        # As a runtime will: from the files alone, with the replay.
        open_runner(read_bundle(Location(folder, folder / MANIFEST))).close()
    recipe = job.recipe.outcome if job.recipe else None
    if recipe and recipe.result != "left-out":
        recipe = dataclasses.replace(recipe, result="copied", reason="")
    return Converted(
        source=str(model.location),
        to=job.to,
        output=version.folder,
        size=sum(path.stat().st_size for path in version.folder.rglob("*") if path.is_file()),
        findings=tuple(job.diagnosis.findings),
        proofs=tuple(_proof(each, key) for each in made for key in each.program.signatures),
        repair_proof=repair_proof,
        recipe=recipe,
        notes=tuple(_notes(made, left_out)),
    )


def _requests(job: Job) -> dict[str, list[Feeds]]:
    """The user's requests and those of the model's warm-up file, by signature."""
    model = job.model
    found: dict[str, list[Feeds]] = {key: [] for key in model.signatures}
    requests, raw = sorted_requests(job)
    calls = []
    for request in requests:
        key = request.signature or DEFAULT_KEY
        if key not in found:
            raise InputError(
                f"A request names the signature {quoted([key])}, and the model has {quoted(found)}."
            )
        calls += [(key, inputs) for inputs in fit_calls(model, model.signatures[key], request.body)]
    if job.recipe and (pipeline := job.recipe.pipeline):
        calls += [(pipeline.model_signature.key, pipeline.before(inputs)) for inputs in raw]
    for key, inputs in calls:
        specs = model.signatures[key].dense_inputs
        found[key].append({specs[name].tensor: value for name, value in inputs.items()})
    for key, examples in warmup.examples(model).items():
        found[key] += examples
    return found


def _prove_repairs(job: Job, given: dict[str, list[Feeds]]) -> Proof | None:
    """Compare the repaired model with the original, as `fix` does. None if they are one."""
    model = job.model
    if is_unchanged(job.diagnosis) or DEFAULT_KEY not in model.signatures.keys() - model.broken_signatures:
        return None
    signature = model.signatures[DEFAULT_KEY]
    specs = signature.dense_inputs
    calls = [{key: feeds[spec.tensor] for key, spec in specs.items()} for feeds in given[DEFAULT_KEY]]
    with contextlib.closing(open_runner(model)) as runner:
        try:
            calls = calls or [trial.first_accepted(runner, model, signature)[0]]
        except SigserveError:  # the conversion says that it needs a real request
            return None
        return report.prove_repairs(job, runner, calls)


def _make_programs(
    model: Model, given: dict[str, list[Feeds]], folder: Path
) -> tuple[list[Made], dict[str, str]]:
    """Signatures with the same tensors share a program. The default signature's comes first."""
    groups: dict[object, list[str]] = {}
    working = [key for key in model.signatures if key not in model.broken_signatures]
    for key in sorted(working, key=lambda key: key != DEFAULT_KEY):
        signature = model.signatures[key]
        fed = frozenset(spec.tensor for spec in signature.dense_inputs.values())
        groups.setdefault((fed, frozenset(fetches_of(signature))), []).append(key)
    made: list[Made] = []
    left_out = dict(model.broken_signatures)
    with contextlib.closing(converting_helper(yields=False)) as helper:
        portable = Portable(model)
        for number, keys in enumerate(groups.values()):
            requests = [feeds for key in keys for feeds in given[key]]
            outcome = _in_helper(helper, portable, keys[0], requests, folder, str(number))
            if isinstance(outcome, str):
                left_out |= dict.fromkeys(keys, outcome)
            else:
                outcome.program.signatures = keys
                made.append(outcome)
    return made, left_out


def _in_helper(
    helper: Helper, portable: Portable, key: str, requests: Sequence[Feeds], folder: Path, stem: str
) -> Made | str:
    excluded: dict[str, str] = {}
    while True:  # an engine or a kind of request that takes the helper down is left out the next time
        try:
            return helper.call(make_program, portable, key, requests, folder.absolute(), stem, excluded)
        except HelperDied as error:
            if error.stage in ("", names.TENSORFLOW, *excluded):
                return f"The process that converted it {error.reason}."
            excluded[error.stage] = f"Its conversion or trial {error.reason}."


def _remove_unused(folder: Path, made: Sequence[Made]) -> None:
    """The files that were refused, or were not the fastest."""
    used = {build.file for each in made for build in each.program.builds}
    used |= {sample.file for each in made for sample in each.program.samples}
    for path in list(folder.glob("*/*")):
        if path.relative_to(folder).as_posix().removesuffix(".data") not in used:
            path.unlink()


def _write_side_files(job: Job, folder: Path) -> None:
    if job.recipe and job.recipe.pipeline:
        path = folder / baked_signature.RECIPE_PATH
        path.parent.mkdir()
        recipe_file.write_recipe(job.recipe.pipeline.recipe, path)
    if (batching := job.model.location.folder / PER_MODEL_FILE).is_file():
        shutil.copyfile(batching, folder / PER_MODEL_FILE)


def _manifest(model: Model, made: Sequence[Made], left_out: dict[str, str]) -> Manifest:
    versions = [f"sigserve {__version__}"]
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    tensors = {name: tensor for each in made for name, tensor in each.tensors.items()}
    for signature in model.signatures.values():
        tensors |= tensors_of(signature)
    default = model.signatures.get(DEFAULT_KEY)
    ends = dataclasses.asdict(ends_of(model, default) if default else Ends())
    del ends["quantized"]
    return Manifest(
        written_by=", ".join(versions),
        source_format=model.format.name,
        tensors=tensors,
        programs=[each.program for each in made],
        left_out=left_out,
        ends=StoredEnds(**ends),
    )


def _proof(made: Made, key: str) -> Proof:
    program = made.program
    titles = {registry.engine_named(program.builds[tier.build].engine).title: None for tier in program.tiers}
    detail = (
        f"{' and '.join(titles)} gave TensorFlow's answers on {count(made.requests, 'request')}. "
        f"The largest difference on ordinary ones is {made.largest_error:.2g}. "
        f"One request is {program.speed_up:g} times as fast here as on TensorFlow."
    )
    return Proof(signature=key, result="same", detail=detail, largest_difference=made.largest_error)


def _by_reason(left_out: dict[str, str]) -> Iterator[tuple[str, str]]:
    for reason in dict.fromkeys(left_out.values()):
        yield quoted(key for key in left_out if left_out[key] == reason), reason


def _notes(made: Sequence[Made], left_out: dict[str, str]) -> Iterator[str]:
    for keys, reason in _by_reason(left_out):
        yield f"Signature {keys} is left out, and its calls get an error. {reason}"
    for program in (each.program for each in made):
        usual = [build for build in program.builds if build.shapes == program.builds[0].shapes]
        if refused := min(map(_limits, usual), key=len):
            yield (
                f"Signature {quoted(program.signatures)} refuses requests with {' or '.join(refused)}, "
                "where the converted model may differ from TensorFlow."
            )


def _limits(build: Build) -> list[str]:
    limits = [
        (build.largest_float, f"a float beyond {build.largest_float or 0:g}"),
        (build.largest_integer, f"an integer beyond {build.largest_integer or 0:,.0f}"),
        (not build.takes_non_finite, "NaN or infinity"),
    ]
    return [text for applies, text in limits if applies]

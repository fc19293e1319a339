"""Try the GPUs on a model that is converted already: an ONNX file or a bundle. This runs in the helper.

TensorFlow may not be installed. The reference is the model's own engine, on the processor.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence

from sigserve.engines import names
from sigserve.engines.gpu import rewriting
from sigserve.engines.gpu.finding import Gpu
from sigserve.engines.open import open_runner
from sigserve.engines.runner import Runner
from sigserve.engines.selection.gpu_trials import try_gpus
from sigserve.engines.selection.plan import Candidate, Contents, Plan, SignaturePlan
from sigserve.engines.selection.portable import Portable
from sigserve.engines.selection.timing import time_all
from sigserve.engines.selection.verification import Refused, Verifier
from sigserve.errors import SigserveError
from sigserve.model.model import Model, OnnxForm
from sigserve.model.signature import Signature
from sigserve.probing import probes
from sigserve.system.subprocess_calls import announce_stage
from sigserve.text import one_line, shorten


def try_file(
    portable: Portable,
    examples: Mapping[str, Sequence[probes.Feeds]],
    forms: Mapping[str, OnnxForm],
    excluded: Mapping[str, str],
    gpus: Sequence[Gpu],
) -> tuple[Plan, Contents]:
    """As `trials.try_engines`. `forms` has the ONNX file of each signature."""
    model, contents = portable.unpack(), Contents()
    try:
        reference = open_runner(model)
    except SigserveError as error:
        return Plan(note=error.message), contents
    plan = Plan([SignaturePlan(key) for key in examples])
    with contextlib.closing(reference):
        for each in plan.signatures:
            try:
                _try(model, reference, forms[each.key], examples[each.key], each, contents, excluded, gpus)
            except Refused as error:
                each.candidates, each.note = [], str(error)
            for candidate in each.candidates:
                candidate.note = candidate.note.replace("TensorFlow", "the processor")
    return plan, contents


def _try(
    model: Model,
    reference: Runner,
    form: OnnxForm,
    given: Sequence[probes.Feeds],
    plan: SignaturePlan,
    contents: Contents,
    excluded: Mapping[str, str],
    gpus: Sequence[Gpu],
) -> None:
    signature = model.signatures[plan.key]
    fetches = probes.fetches_of(signature)
    example = _accepted(model, signature, reference, given)
    prober = probes.Prober(signature, example)
    verifier = Verifier(reference, fetches, prober, given, form.has_ties)
    plan.has_ties, plan.shapes, plan.verified = form.has_ties, verifier.shapes, verifier.verified_shapes()
    plan.candidates.append(Candidate(model.format.engine or names.GPU_ENGINE))
    convert = functools.partial(rewriting.from_file, form.file, form.inputs, form.outputs)
    admitted = try_gpus(gpus, convert, prober, verifier, plan, contents, excluded, reference)
    announce_stage("")
    time_all(plan.candidates[0], reference, fetches, prober, verifier, admitted)


def _accepted(
    model: Model, signature: Signature, reference: Runner, given: Sequence[probes.Feeds]
) -> probes.Feeds:
    """A real request if there is one, then random values, then the plainest."""
    complaint = ""
    for seed in (0, None):
        try:
            feeds = given[0] if given and not complaint else probes.sampled(model, signature, seed)
            reference.run(feeds, probes.fetches_of(signature))
            return feeds
        except SigserveError as error:
            complaint = one_line(shorten(error.message))
    raise Refused(f"It took no made-up input, so no GPU could be verified: {complaint}")

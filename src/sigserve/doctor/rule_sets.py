"""Which rules apply to a model. Most need a TensorFlow graph, which some formats do not hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from sigserve.doctor.rule import Examination, Fault, Rule
from sigserve.doctor.rules import HUGGING_FACE_RULES, KERAS_RULES, RULES
from sigserve.doctor.rules.keras.keras_files import keras_weights_only
from sigserve.doctor.rules.loading.lost_bytes import damaged_file
from sigserve.doctor.rules.packaging.containers import bare_checkpoint
from sigserve.doctor.rules.signature import no_default_signature, overridden
from sigserve.errors import Code, ModelError
from sigserve.formats.hugging_face import HUGGING_FACE
from sigserve.formats.keras import KERAS_FORMATS, OBJECT_CHECKPOINT
from sigserve.model.format import Format
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY
from sigserve.text import quoted


def rules_for(model: Model) -> tuple[Rule, ...]:
    if model.format.engine:
        return _FOR_SIGNATURES_ALONE
    return _BY_FORMAT.get(model.format, RULES)


def _refuse_edits(exam: Examination) -> Iterator[Fault]:
    if exam.overrides.inputs or exam.overrides.outputs or exam.overrides.fixed:
        yield Fault(
            f"--input-tensor, --output-tensor and --set cannot edit a {exam.model.format.title} file.",
            "Leave them out, or give the model that it was converted from.",
            needs="other flags",
        )


def _whole_files(exam: Examination) -> Iterator[Fault]:
    if exam.reads_weights:
        exam.model.verify_files()
    return iter(())


def _chosen_signature(exam: Examination) -> Iterator[Fault]:
    if exam.overrides.signature:
        yield from no_default_signature.no_default_signature.check(exam)


def _default_signature_only(exam: Examination) -> Iterator[Fault]:
    if exam.overrides.signature not in (None, DEFAULT_KEY):
        raise ModelError(
            f"{exam.model.location} has no signature {quoted([exam.overrides.signature])}. A "
            f"{exam.model.format.title} has only {quoted([DEFAULT_KEY])}.",
            Code.INVALID_ARGUMENT,
        )
    return iter(())


# These keep the name and the explanation of a rule, with a check that needs no graph.
_NO_EDITS = dataclasses.replace(overridden.overrides, check=_refuse_edits)
_FOR_SIGNATURES_ALONE = (
    dataclasses.replace(damaged_file, check=_whole_files),
    _NO_EDITS,
    dataclasses.replace(no_default_signature.no_default_signature, check=_chosen_signature),
)
_ONE_SIGNATURE = dataclasses.replace(no_default_signature.no_default_signature, check=_default_signature_only)
_BY_FORMAT: dict[Format, tuple[Rule, ...]] = dict.fromkeys(KERAS_FORMATS, (*KERAS_RULES, _ONE_SIGNATURE))
# A checkpoint without an architecture has the same remedies as other weights, under the rule for checkpoints.
_BY_FORMAT[OBJECT_CHECKPOINT] = tuple(
    dataclasses.replace(bare_checkpoint, check=rule.check) if rule is keras_weights_only else rule
    for rule in _BY_FORMAT[OBJECT_CHECKPOINT]
)
_BY_FORMAT[HUGGING_FACE] = (*HUGGING_FACE_RULES, _NO_EDITS, _ONE_SIGNATURE)

"""Apply every rule to a model, once and in order, so that each sees the repairs of those before it."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sigserve.doctor import keras_flags
from sigserve.doctor.decisions import fault_for, refuse_guess
from sigserve.doctor.findings import BrokenModel, Finding, blocks, sentence
from sigserve.doctor.idle_flags import idle_flags, idle_weight_order
from sigserve.doctor.overrides import Overrides
from sigserve.doctor.rule import Examination, Fault, Rule
from sigserve.doctor.rule_sets import rules_for
from sigserve.doctor.rules import RULES_BY_NAME
from sigserve.errors import ModelError, UnreadableModel
from sigserve.formats import baked_signature
from sigserve.formats.read import read_model
from sigserve.model.decision import Decision
from sigserve.model.model import Location, Model
from sigserve.recipes.choices import RECIPE_KEY

if TYPE_CHECKING:
    from sigserve.formats.keras.model import KerasModel

_NEEDS = {
    "lfs-pointer": "git lfs pull",
    "bare-checkpoint": "its graph",
    "needs-tensorflow": "the full sigserve",
    "remote-fs": "a local copy",
    "wrong-tags": "--tags",
}


@dataclass
class Diagnosis:
    """A model as repaired in memory, and what was found on the way."""

    model: Model
    findings: list[Finding]

    def require_usable(self) -> None:
        """Raise unless at least one signature can be run. The others are marked as broken."""
        blocking = list(filter(blocks, self.findings))
        for finding in blocking:
            for key in finding.signatures or self.model.signatures:
                self.model.broken_signatures.setdefault(key, sentence(finding))
        if blocking and self.model.signatures.keys() <= self.model.broken_signatures.keys():
            raise BrokenModel(self.model.location, blocking)


def diagnose(
    model: Model,
    overrides: Overrides,
    *,
    reads_weights: bool = True,
    writing: bool = False,
    skip: Collection[str] = (),
) -> Diagnosis:
    """Repair `model` in memory as far as can be done."""
    has_steps = (
        baked_signature.is_baked(model) and (model.location.folder / baked_signature.RECIPE_PATH).is_file()
    )
    if has_steps and not overrides.no_recipe:
        baked_signature.remove(model)  # the same steps in Python leave the model to its fastest engine
    if overrides.signature == RECIPE_KEY and RECIPE_KEY not in model.signatures:
        overrides = replace(
            overrides, signature=None
        )  # the recipe's signature is made later, from the default
    exam = Examination(model, overrides, reads_weights)
    model.op_libraries = [Path(path) for path in overrides.op_libraries]
    keras_flags.apply(model, overrides)
    findings = []
    for rule in rules_for(model):
        if rule.name in skip:
            continue
        try:
            for fault in list(rule.check(exam)):  # the check must end before a repair changes the graph
                if fault.guess and overrides.strict:
                    refuse_guess(fault)
                if fault.repair and (writing or not fault.only_when_writing):
                    fault.repair()
                    model.changed()
                findings.append(_finding(rule, fault, model.location))
        except (LookupError, StopIteration) as error:  # no op definition allows such a node
            cause = (
                f"{model.location} has a node that lacks an input or attribute which its op requires "
                f"({error!r})."
            )
            raise UnreadableModel(
                "damaged-file", cause, "If it was edited by hand, go back to the original."
            ) from error
    findings += _judge(model.decisions, model.location, overrides.strict)
    idle = idle_flags(model, overrides, findings)
    findings += [_finding(RULES_BY_NAME["overrides"], fault, model.location) for fault in idle]
    return Diagnosis(model, findings)


def _judge(decisions: Iterable[Decision], location: Location, strict: bool) -> list[Finding]:
    """The findings for what the readers chose."""
    findings = []
    for decision in decisions:
        fault = fault_for(decision)
        if fault.guess and strict:
            refuse_guess(fault)
        findings.append(_finding(RULES_BY_NAME[decision.rule], fault, location))
    return findings


def judge_build(model: KerasModel, decisions: Sequence[Decision]) -> list[Finding]:
    """The findings for what only building a Keras model shows. Raises BrokenModel if one stops it."""
    findings = _judge(decisions, model.location, model.interpretation.choices.strict)
    if blocking := list(filter(blocks, findings)):
        raise BrokenModel(model.location, blocking)
    idle = idle_weight_order(model, decisions)
    return findings + [_finding(RULES_BY_NAME["overrides"], fault, model.location) for fault in idle]


def open_model(location: Location, overrides: Overrides) -> Diagnosis:
    """A model that is ready for an engine."""
    diagnosis = diagnose(read_model(location, overrides.tags), overrides)
    diagnosis.require_usable()
    return diagnosis


def _finding(rule: Rule, fault: Fault, location: Location) -> Finding:
    usual = rule.stock_errors[0] if rule.stock_errors and fault.severity != "note" else ""
    repair: Literal["none", "guess", "auto"] = "none"
    if fault.repair:
        repair = "guess" if fault.guess else "auto"
    return Finding(
        rule=rule.name,
        severity=fault.severity,
        cause=location.in_user_terms(fault.cause),
        remedy=location.in_user_terms(fault.remedy),
        stock_error=usual if fault.stock_error is None else fault.stock_error,
        repair=repair,
        alternatives=tuple(map(location.in_user_terms, fault.alternatives)),
        signatures=tuple(fault.signatures),
        nodes=tuple(fault.nodes),
        needs=fault.needs,
    )


def finding_for(error: ModelError) -> Finding:
    """The finding for a model that could not be examined at all."""
    if not isinstance(error, UnreadableModel):
        return Finding(
            rule="overrides", severity="error", cause=error.message, remedy="", needs="other flags"
        )
    return Finding(
        rule=error.rule,
        severity="error",
        cause=error.cause,
        remedy=error.remedy,
        stock_error=next(iter(RULES_BY_NAME[error.rule].stock_errors), ""),
        needs=_NEEDS.get(error.rule, ""),
    )


def announce(findings: Collection[Finding], prefix: str = "") -> None:
    """Say what was repaired in memory, and what could make answers wrong."""
    for finding in findings:
        if finding.severity != "note" or finding.repair == "guess":
            logging.getLogger("sigserve").warning("%s%s", prefix, sentence(finding))

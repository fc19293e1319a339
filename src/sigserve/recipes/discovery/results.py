"""The steps from a model's outputs to labels, boxes, or a prediction in its own units."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sigserve.model.decision import Support
from sigserve.recipes.clues import Clues
from sigserve.recipes.conventions import Activation
from sigserve.recipes.discovery.case import LABELS, TARGET, Case, SideFile, Unsettled
from sigserve.recipes.discovery.neighbours import name_words, telling_words
from sigserve.recipes.pipeline import sources_of_inputs, specs_after
from sigserve.recipes.step import RecipeError, Step
from sigserve.recipes.steps.labels import USUAL_TOP, Classify, Dequantize, Detect, row_width
from sigserve.recipes.steps.naming import Pick
from sigserve.text import count, quoted

_DETECTOR_PARTS = ("boxes", "classes", "scores", "count")
_LITE_DETECTOR = "TFLite_Detection_PostProcess"
_NO_OBJECT = ("", "???", "background", "__background__", "unlabeled")
_TARGET_WORDS = frozenset({"labels", "class", "classes", "target", "y", "output"})
_MOST_SHOWN_OF_SEVERAL = 100


def result_steps(case: Case, may_be_table: bool) -> tuple[Step, ...]:
    def names_classes(file: SideFile) -> bool:
        """With a table, `label_encoder_gender.pkl` is for a column, and a regression has no classes."""
        if not may_be_table or file.is_named_for(TARGET) or name_words(file.path) & _TARGET_WORDS:
            return True
        is_own = telling_words(file.path) - {"le"} <= case.model_words
        return is_own and not _is_regression(case)

    def labels() -> tuple[Step, ...] | None:
        return case.choose(LABELS, lambda clues: _label_steps(case, clues), names_classes)

    def target() -> tuple[Step, ...] | None:
        return case.choose(TARGET, lambda clues: _target_steps(case, clues), lambda f: _is_target(case, f))

    if not case.scripts.uses:
        return labels() or target() or _numbered_classes(case)
    from sigserve.recipes.discovery.scripts.results import scripted_labels, scripted_target

    steps = scripted_labels(case, labels, lambda clues: _label_steps(case, clues))
    return steps or scripted_target(case, target) or _numbered_classes(case)


def _is_regression(case: Case) -> bool:
    outputs = case.signature.outputs
    return all(row_width(outputs[key]) == 1 and case.ends.endings.get(key) == "linear" for key in outputs)


def _is_target(case: Case, file: SideFile) -> bool:
    """A scaler is for the target if its name says so, or if it cannot be for the inputs."""
    if "softmax" in case.ends.endings.values() or file.clues.table is None:
        return file.is_named_for(TARGET)
    if file.is_named_for(TARGET):
        return True
    try:
        sources_of_inputs(file.clues.table, case.signature)
    except RecipeError:
        # One scaler often serves both ends of a series, which `series` sees to.
        is_series = any(len(spec.shape or ()) == 3 for spec in case.signature.inputs.values())
        return not is_series and "sigmoid" not in case.ends.endings.values()
    return False


def _target_steps(case: Case, clues: Clues) -> tuple[Step, ...]:
    steps = (replace(clues.target, evidence=clues.evidence),) if clues.target else ()
    specs_after(steps, case.signature.outputs)
    return steps


def _numbered_classes(case: Case) -> tuple[Step, ...]:
    """With `--top` and no labels, classes are called by their numbers."""
    widths = {row_width(spec) or 0 for spec in case.signature.outputs.values() if spec.dtype.kind == "float"}
    if not case.choices.top or len(widths) != 1 or min(widths) < 1:
        return ()
    numbers = tuple(map(str, range(max(*widths, 2))))
    return _label_steps(case, Clues(evidence="--top, with no labels", labels=numbers))


def _label_steps(case: Case, clues: Clues) -> tuple[Step, ...]:
    labels = clues.labels or ()
    if outputs := _detector_outputs(case):
        return (_detect(case, clues, outputs),)
    widths = {row_width(spec) for spec in case.signature.outputs.values()}
    if labels[:1] == ("",) and widths == {len(labels) - 1}:
        question = f"{clues.evidence} numbers the labels from 1, and the model's classes start at 0."
        case.guess(question, "label 1 for class 0", "the sizes then fit", "To be sure, number them from 0.")
        labels = labels[1:]
    key = _scores_output(case, replace(clues, labels=labels))
    steps: list[Step] = []
    if len(case.signature.outputs) > 1:
        steps.append(Pick(output=key, evidence=f"it has {count(len(labels), 'score')}"))
    if key in case.ends.quantized:
        scale, zero_point = case.ends.quantized[key]
        steps.append(Dequantize(scale=scale, zero_point=zero_point, evidence="the model's file"))
    is_single = row_width(case.signature.outputs[key]) == 1
    stated = case.setting("multi_label", clues)
    is_multi_label = bool(stated.multi_label) if stated else case.ends.endings.get(key) == "sigmoid"
    activation, reason = _activation(case, clues, key, is_single or is_multi_label)
    case.used_choices.add("top")
    # Any number of independent labels may apply, so none is left out.
    usual_top = min(len(labels), _MOST_SHOWN_OF_SEVERAL) if is_multi_label else USUAL_TOP
    top, evidence = case.choices.top or usual_top, f"{clues.evidence}; {reason}"
    steps.append(Classify(labels=labels, top=top, activation=activation, evidence=evidence))
    specs_after(steps, case.signature.outputs)
    return tuple(steps)


def _scores_output(case: Case, clues: Clues) -> str:
    size = len(clues.labels or ())
    widths = {
        key: width
        for key, spec in case.signature.outputs.items()
        if (spec.dtype.kind == "float" or key in case.ends.quantized) and (width := row_width(spec))
    }
    if not widths:
        raise RecipeError(
            f"{clues.evidence} has {count(size, 'label')}, and no output has a score for each class."
        )
    if all(case.ends.endings.get(key) == "sorted" for key in widths):
        raise RecipeError(
            f"Output {quoted(widths)} has the best scores first, and not one for each class in order. "
            "Choose the scores before the sorting with --output-tensor."
        )
    widths = {key: width for key, width in widths.items() if case.ends.endings.get(key) != "sorted"}
    fitting = [key for key, width in widths.items() if width == size]
    fitting = fitting or [key for key, width in widths.items() if (width, size) == (1, 2)]
    if clues.support is Support.CERTAIN:  # any list would fit an output of unknown size
        fitting = fitting or [key for key, width in widths.items() if width == -1]
    if not fitting:
        given = " or ".join(count(width, "score") for width in dict.fromkeys(widths.values()))
        raise RecipeError(f"{clues.evidence} has {count(size, 'label')}, and the model gives {given}.")
    fitting = [key for key in fitting if case.ends.endings.get(key) in ("softmax", "sigmoid")] or fitting
    if len({case.signature.outputs[key].tensor for key in fitting}) > 1:
        raise Unsettled(
            f"The labels of {clues.evidence} fit the outputs {quoted(fitting)}.",
            'Choose one with --output-tensor, or with a "pick" step in a recipe file.',
        )
    return fitting[0]


def _activation(case: Case, clues: Clues, key: str, is_independent: bool) -> tuple[Activation, str]:
    """What turns the output into scores, and why."""
    ending = case.ends.endings.get(key)
    if ending in ("softmax", "sigmoid") and not case.choices.activation:
        return "none", f"the model ends in {ending}"
    if (stated := case.setting("activation", clues)) and stated.activation:
        return stated.activation, stated.evidence
    if ending == "log_softmax":
        return "softmax", "the model ends in log_softmax"
    question, remedy = "The model's output may be", "Choose with --activation: softmax, sigmoid or none."
    if ending == "linear" or "logit" in key.lower():
        activation: Activation = "sigmoid" if is_independent else "softmax"
        case.guess(f"{question} logits.", f"its {activation}", "its last layer has no activation", remedy)
        return activation, "the model gives logits"
    # The step refuses any number outside 0 to 1, so logits do not pass for scores.
    return "none", "the output is taken for probabilities"


def _detector_outputs(case: Case) -> dict[str, Any] | None:
    """The key of each part of a detection, if the model is of the Object Detection API."""
    outputs = case.signature.outputs
    tensors = {spec.tensor: key for key, spec in outputs.items()}
    if f"{_LITE_DETECTOR}:3" in tensors:
        return {part: tensors.get(f"{_LITE_DETECTOR}:{at}") for at, part in enumerate(_DETECTOR_PARTS)}
    if case.model.format.is_lite and outputs.keys() == {f"output_{at}" for at in range(4)}:
        is_detector = (outputs["output_3"].shape or ())[2:] == (4,)
        keys = ("output_3", "output_2", "output_1", "output_0")  # as TensorFlow 2 converts one
        return dict(zip(_DETECTOR_PARTS, keys, strict=True)) if is_detector else None
    if {"detection_boxes", "detection_classes", "detection_scores"} <= outputs.keys():
        return {"count": "num_detections" if "num_detections" in outputs else None}
    return None


def _detect(case: Case, clues: Clues, outputs: dict[str, Any]) -> Detect:
    """TensorFlow numbers the objects from 1, and TensorFlow Lite from 0. A label map has a blank for 0."""
    if clues.support is not Support.CERTAIN:
        raise RecipeError(f"Nothing says that {clues.evidence} names the classes.")
    labels = clues.labels or ()
    first_object = 0 if case.model.format.is_lite else 1
    has_background = labels[0].lower() in _NO_OBJECT
    case.used_choices.add("top")
    step = Detect(
        labels=labels, first_class=first_object - has_background, **outputs, evidence=clues.evidence
    )
    return replace(step, top=case.choices.top or step.top)

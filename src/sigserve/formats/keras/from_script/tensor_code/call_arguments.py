"""What a script passes to a subclassed model besides its inputs, as in `model(x, False, mask)`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from sigserve.formats.keras.from_script.tensor_code.base_layer import MODEL, method_name
from sigserve.formats.scripts import values as script

_PASS_ONLY_INPUTS = ("evaluate", "fit", "predict", "predict_on_batch", "train_on_batch")


@dataclass(frozen=True)
class CallArguments:
    """Names of parameters of the model's `call`."""

    always_none: tuple[str, ...] = ()
    """They have no default, and the script passes None each time."""
    always_given: tuple[str, ...] = ()
    """The script never leaves them at their defaults, so the model without them computes something else."""
    is_called: bool = field(default=False, repr=False)
    """Whether the script calls the model at all. Two sites that differ only in this are the same."""


def call_arguments(instance: script.Instance | None, calls: Sequence[script.Call]) -> CallArguments:
    if instance is None or MODEL not in instance.of.library_bases:
        return CallArguments()
    method = instance.of.member(method_name(instance.of, "call"))
    if not isinstance(method, script.Function):
        return CallArguments()
    uses = []
    for call in calls:
        if call.function is instance:
            uses.append(dict(zip(method.parameters[1:], call.args, strict=False)) | call.kwargs)
        elif call.receiver is instance and call.method in _PASS_ONLY_INPUTS:
            uses.append({})
    names = [*method.parameters[2:], *(each.arg for each in method.node.args.kwonlyargs)]
    always_none, always_given = [], []
    for name in names:
        if "train" in name or not uses or any(name not in use for use in uses):
            continue
        values, default = [use[name] for use in uses], method.defaults.get(name)
        if name not in method.defaults and all(value is None for value in values):
            always_none.append(name)
        elif _changes_result(name, default) and not any(_is_same(value, default) for value in values):
            always_given.append(name)
    return CallArguments(tuple(always_none), tuple(always_given), bool(uses))


def _changes_result(name: str, default: script.Value) -> bool:
    """A switch selects one of the model's uses, and so does leaving out a state or the labels."""
    return "mask" in name or not isinstance(default, bool | None)


def _is_same(value: script.Value, default: script.Value) -> bool:
    return value is default or (script.is_plain((value, default)) and value == default)

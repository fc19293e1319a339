"""How signatures differ between two versions of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from sigserve.model.signature import Signature, TensorSpec
from sigserve.text import quoted


def changes(old: Mapping[str, Signature], new: Mapping[str, Signature]) -> Iterator[tuple[bool, str]]:
    """Each change, and whether it can break a caller."""
    for key in sorted(old.keys() | new.keys()):
        name = quoted([key])
        if key not in old or key not in new:
            yield key in old, f"Signature {name} was {'removed' if key in old else 'added'}."
            continue
        if old[key].method != new[key].method:
            yield (
                False,
                f"Signature {name} changed its method from {old[key].method!r} to {new[key].method!r}.",
            )
        for side, before, after in (
            ("input", old[key].dense_inputs, new[key].dense_inputs),
            ("output", old[key].dense_outputs, new[key].dense_outputs),
        ):
            for item in sorted(before.keys() | after.keys()):
                place = f"The {side} {quoted([item])} of {name}"
                if item not in after:
                    yield True, f"{place} was removed."
                elif item not in before:
                    # REST drops the name of a lone output, so a second one changes the form of the answer.
                    yield (
                        (item not in new[key].defaults if side == "input" else len(before) == 1),
                        f"{place} was added.",
                    )
                elif before[item].describe() != after[item].describe():
                    breaks = before[item].dtype != after[item].dtype or _narrows(
                        before[item], after[item], side
                    )
                    yield (
                        breaks,
                        f"{place} changed from {before[item].describe()} to {after[item].describe()}.",
                    )


def _narrows(before: TensorSpec, after: TensorSpec, side: str) -> bool:
    if before.shape is None or after.shape is None:
        return False
    sizes = zip(before.shape, after.shape, strict=False)
    return len(before.shape) != len(after.shape) or any(
        a != b and b != -1 and (a != -1 or side == "input") for a, b in sizes
    )

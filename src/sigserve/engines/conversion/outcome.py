"""What a conversion gives: a model with its known differences from TensorFlow, or the ops that block it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from sigserve.errors import Code, ModelError

Content = TypeVar("Content")
SCOPE = "model/"
"""What freezing puts before the name of each node of the model."""
CHECK = "check_"
"""What starts the name of a node that fails where TensorFlow would."""
BEYOND_ANY_AXIS = 2**31 - 1
"""The index that stands for a negative one."""
_MOST_NAMED = 5


class Difference(NamedTuple):
    """Bad input to which the converted model responds otherwise than TensorFlow does."""

    op: str
    node: str
    text: str
    """A whole sentence for the report."""
    is_silent: bool
    """Whether the file gives numbers that TensorFlow would not give. If not, it fails."""
    stock_error: str = ""
    """TensorFlow's words for the failure, as far as they are the same for every request."""


@dataclass
class Converted(Generic[Content]):
    """A converted model. Its inputs and outputs are those of the frozen signature, in their order."""

    content: Content
    differences: list[Difference] = field(default_factory=list)


class Blocker(NamedTuple):
    """A node that cannot be converted."""

    op: str
    node: str
    """Its name in the model. Keras starts that with the name of the layer."""
    reason: str = ""


class Unconvertible(ModelError):
    """The signature cannot be converted. `blockers` is empty if the converter blamed no node."""

    default_code = Code.UNIMPLEMENTED

    def __init__(self, target: str, blockers: Sequence[Blocker] = (), reason: str = "") -> None:
        self.target, self.blockers, self.reason = target, list(blockers), reason
        super().__init__(f"It cannot be converted to {target}: {reason or self._listed()}")

    def __reduce__(self) -> tuple[object, ...]:
        """It is raised in a helper process, and pickled on its way out."""
        return type(self), (self.target, self.blockers, self.reason), self.__dict__

    def _listed(self) -> str:
        first_of_each: dict[str, Blocker] = {}
        for blocker in self.blockers:
            first_of_each.setdefault(blocker.op, blocker)
        named = [
            f'{op} at "{node}" ({reason})' if reason else f'{op} at "{node}"'
            for op, node, reason in list(first_of_each.values())[:_MOST_NAMED]
        ]
        if more := len(first_of_each) - len(named):
            named.append(f"{more} more kinds of op")
        return f"it lacks {', '.join(named)}."


def original_name(name: str) -> str:
    """The name that a node of the frozen graph has in the model."""
    return name.removeprefix(SCOPE)

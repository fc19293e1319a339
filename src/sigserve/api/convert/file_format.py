"""What `single_file` needs to know of ONNX and of TF Lite."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.outcome import Difference
from sigserve.engines.engine import Frozen
from sigserve.model.shapes import Shape
from sigserve.proving.conversion.stock_runtimes import Runtime


@dataclass(frozen=True, kw_only=True)
class Content:
    """All that goes into a file."""

    frozen: Frozen
    inputs: Sequence[str]
    """The keys of the frozen graph's inputs, in their order."""
    outputs: Mapping[str, Shape]
    """Likewise, with what is known of each shape."""
    recipe: str | None = None
    """As `recipe_file.pack_recipe` gives it."""
    opset: int | None = None

    def output_names(self) -> dict[str, str]:
        """The name of each output's tensor: its key, unless an input has that name."""
        names: dict[str, str] = {}
        for key in self.outputs:
            name = key
            if key in self.inputs:
                while name in (*self.inputs, *self.outputs, *names.values()):
                    name += "_output"
            names[key] = name
        return names


Samples = Sequence[Mapping[str, Array]]


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """A format that keeps one signature in one file."""

    title: str
    runtime: Runtime
    write: Callable[[Content, Path], list[Difference]]
    """Returns the known differences from TensorFlow. It may add files beside the path."""
    quantize: Callable[[Content, Path, Path, str, Samples], None]
    """Takes the plain file, the path to write, the mode, and the requests to calibrate on."""
    takes_any_rank: bool
    """Whether an input can leave its number of axes open."""

"""What is installed. `sigserve-runtime` is this same source without TensorFlow and some other libraries."""

from __future__ import annotations

import functools
import importlib.util
import shlex

from sigserve.errors import Code, ModelError, SigserveError

# The extra of sigserve-runtime that installs each module. The full sigserve has them all.
EXTRAS = {
    "cramjam": "compression",
    "pyarrow": "score",
    "pygraphviz": "graph",
    "python_calamine": "score",
    "rich": "score",
    "tokenizers": "tokenizers",
    "xlsxwriter": "score",
}


@functools.cache
def has(module: str) -> bool:
    """Whether a top-level module is installed. It is not imported."""
    return importlib.util.find_spec(module) is not None


def has_tensorflow() -> bool:
    """With the serving messages, which hold TensorFlow's. The two are used together or not at all."""
    return has("tensorflow") and has("tensorflow_serving")


def install_command(extra: str) -> str:
    distribution = "sigserve" if has_tensorflow() else "sigserve-runtime"
    return f'pip install "{distribution}[{extra}]"'


def require(module: str, task: str) -> None:
    """Call this before importing a module of `EXTRAS`. `task` is the subject of a sentence."""
    if not has(module):
        has.cache_clear()  # a server may still be running when it has been installed
        raise SigserveError(
            f"{task} needs {module}, which is not installed. "
            f'Run `pip install "sigserve-runtime[{EXTRAS[module]}]"`.',
            Code.FAILED_PRECONDITION,
        )


def require_tensorflow(task: str) -> None:
    """For work that cannot be done here at all. `task` is the subject of a sentence."""
    if not has_tensorflow():
        raise ModelError(
            f"{task} needs TensorFlow, which sigserve-runtime does not have. "
            "Run it where the full sigserve is installed."
        )


def how_to_convert(model: str) -> str:
    """The remedy for a model that needs TensorFlow."""
    command = shlex.join(["sigserve", "convert", model, "--to", "bundle", "--output", "converted"])
    return f"Where the full sigserve is installed, run `{command}`. Then use that folder here."

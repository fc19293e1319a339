"""ONNX Runtime's errors in words for the caller, and in TensorFlow's where a conversion left those."""

from __future__ import annotations

import re

from sigserve.engines.conversion.outcome import BEYOND_ANY_AXIS, CHECK, SCOPE
from sigserve.text import one_line, shorten

# The status, and the place in ONNX Runtime's source, with the C++ signature of the function there.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ (.*?\)( const)?( \[with .*?\])? |\w+ )"
)
_RUNNING = "Non-zero status code returned while running "
_CONVERTED_NODE = re.compile(rf"\w+ node\. Name:'{SCOPE}(.*)' Status Message: (.*)")
_CHECK = re.compile(rf"(\S*)/{CHECK}([a-z_]*[a-z])\S*(?: (.*))?")
_INDEX = re.compile(r"out of data bounds, idx=(\S+) must be within the inclusive range \[-(\d+),")


def own_words(error: Exception) -> str:
    message = _NOISE.sub("", " ".join(str(error).split()))
    # Each branch and loop around the node that failed comes first, with its own long name.
    if found := _CONVERTED_NODE.fullmatch(message.rpartition(_RUNNING)[2]):
        message = _of_converted_node(found[1], found[2]) or f"{_RUNNING}{found[0]}"
    return one_line(shorten(message, 600))


def _of_converted_node(name: str, status: str) -> str:
    """Empty if the failure is none of the known ones."""
    if check := _CHECK.fullmatch(name):
        node, kind, stock = check.groups()
        return f"{stock or kind.replace('_', ' ')} [[{{{{node {node}}}}}]]"
    place = f"[[{{{{node {name}}}}}]]"
    if index := _INDEX.search(status):
        which = "A negative index" if index[1] == str(BEYOND_ANY_AXIS) else f"Index {index[1]}"
        return f"{which} is not in [0, {index[2]}) {place}"
    if sizes := re.search(r"Attempting to broadcast .* (\d+) by (\d+)", status):
        return f"Incompatible shapes: a size of {sizes[1]} vs. one of {sizes[2]} {place}"
    return ""

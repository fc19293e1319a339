"""The time of each op, from ONNX Runtime's profile."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sigserve.codecs.arrays import Array
from sigserve.engines.onnx_session import as_onnx_input
from sigserve.engines.onnxruntime import library, session_options
from sigserve.engines.profiling.layers import WARM_UP_RUNS, OpTime, repeated
from sigserve.engines.tensorflow import denormals

_SUFFIX = "_kernel_time"
_CONVERTED = "model/"  # the scope that conversion puts around the whole graph


def op_times(
    source: Path | bytes, inputs: Mapping[str, Array] | Sequence[Array], threads: int
) -> list[list[OpTime]]:
    """For each run. `source` is a file, or an optimized model. Inputs go by name or by position."""
    with tempfile.TemporaryDirectory(prefix="sigserve-") as scratch:
        options = session_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
        if isinstance(source, bytes):
            options.graph_optimization_level = library().GraphOptimizationLevel.ORT_DISABLE_ALL
        session = library().InferenceSession(source, options, ["CPUExecutionProvider"])
        wanted = [each.name for each in session.get_inputs()]
        named = inputs if isinstance(inputs, Mapping) else dict(zip(wanted, inputs, strict=True))
        feeds = {name: as_onnx_input(named[name]) for name in wanted}
        run = denormals.flushed(session.run)
        repeated(lambda: len(run(None, feeds)))
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = [each for each in events if each["cat"] == "Node" and each["name"].endswith(_SUFFIX)]
    nodes.sort(key=lambda each: (each["ts"], -each["dur"]))
    runs = [each for each in events if each["name"] == "model_run"][WARM_UP_RUNS:]
    return [list(_outermost(nodes, each["ts"], each["ts"] + each["dur"])) for each in runs]


def _outermost(nodes: list[dict[str, Any]], start: int, end: int) -> Iterator[OpTime]:
    """Those of one run. The time of a loop or a branch holds that of its body."""
    for node in nodes:
        if start <= node["ts"] < end:
            start = node["ts"] + node["dur"]
            name = node["name"].removeprefix(_CONVERTED).removesuffix(_SUFFIX)
            yield OpTime(name, node["args"]["op_name"], node["dur"] / 1e6)

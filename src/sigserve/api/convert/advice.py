"""What to tell the user of a model that does not convert: the op, its layer, and what to do."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sigserve.api.convert.job import Job
from sigserve.engines.conversion.outcome import Blocker, Unconvertible
from sigserve.errors import Code, ModelError
from sigserve.model.graph import Tensor, data_inputs
from sigserve.text import one_line, quoted

_MOST_NAMED = 5
_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
_PREPARES_INPUT = re.compile(r"Decode.*|Parse.*|ReadFile|.*String.*|.*Regex.*|Unicode.*|.*Tokenize.*")
_RUNS_PYTHON = re.compile(r"(Eager)?PyFunc(Stateless)?")
KEEP_TENSORFLOW = "`sigserve fix` and `sigserve serve` take the model as it is, on TensorFlow."


def place(op: str, node: str) -> str:
    """Keras and most scripts put the nodes of a layer into a scope of its name."""
    *scopes, _ = node.split("/")
    layer = "/".join(scope for scope in scopes if not _CALL.fullmatch(scope))
    return f"{one_line(op)} at node {quoted([node])}" + (f", in layer {quoted([layer])}" if layer else "")


def other_format(job: Job) -> str:
    return f"--to {'tflite' if job.to == 'onnx' else 'onnx'}"


def unconvertible(error: Unconvertible, job: Job) -> ModelError:
    first_of_each: dict[str, Blocker] = {}
    for blocker in error.blockers:
        first_of_each.setdefault(blocker.op, blocker)
    blockers = list(first_of_each.values())
    lines = [f"{job.model.location} cannot be converted to {error.target}. {error.reason}".rstrip()]
    for op, node, reason in blockers[:_MOST_NAMED]:
        lines.append(f"  It has no way to run {place(op, node)}" + (f": {reason}." if reason else "."))
    if more := [blocker.op for blocker in blockers[_MOST_NAMED:]]:
        lines.append(f"  Nor {quoted(more)}.")
    return ModelError("\n".join([*lines, remedy(job, blockers)]), Code.UNIMPLEMENTED)


def remedy(job: Job, blockers: Sequence[Blocker]) -> str:
    ops = [blocker.op for blocker in blockers]
    if any(map(_RUNS_PYTHON.fullmatch, ops)):
        return "That op runs Python. Write its function with TensorFlow's ops, and save the model again."
    if any(map(_PREPARES_INPUT.fullmatch, ops)):
        return (
            "Such ops prepare the input. Convert the rest: choose a signature that takes numbers with "
            "--signature, or start after them with --input-tensor TENSOR (`sigserve show MODEL --nodes` "
            f"lists the tensors). {KEEP_TENSORFLOW}"
        )
    cut = ""
    if blockers and (source := _source_of(job, blockers[0].node)):
        cut = f", or end the model before it with --output-tensor {one_line(source)}"
    replace = ", or build that layer from other ops" if blockers else ""
    return f"Try {other_format(job)}{cut}{replace}. {KEEP_TENSORFLOW}"


def _source_of(job: Job, name: str) -> str | None:
    """The input of a node that depends on the request, if a flag can name it."""
    graph = job.model.graph
    if name not in graph.nodes:
        return None
    fed = set().union(*(signature.fed_nodes for signature in job.model.signatures.values()))
    varying = graph.downstream(fed) - fed
    sources = map(Tensor.parse, data_inputs(graph.nodes[name]))
    return next((str(source) for source in sources if source.node in varying), None)

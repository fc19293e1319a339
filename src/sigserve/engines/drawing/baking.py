"""Add a signature that makes many draws and gives their statistics, in TensorFlow's own ops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sigserve.engines.drawing.call import COUNT, Call, detached, input_name, output_name
from sigserve.engines.drawing.programs import programs_of
from sigserve.engines.drawing.repeating import Method, repeated
from sigserve.engines.tensorflow import runtime
from sigserve.model import dtypes, editing
from sigserve.model.graph import Graph
from sigserve.model.model import Model
from sigserve.model.signature import PREDICT, Signature, TensorSpec, tensor_info
from sigserve.probing.draws import Sampling, summarised_keys
from sigserve.protos.core import GraphDef, SignatureDef

KEY = "samples"
PREFIX = "sigserve_samples"
"""The names of all its nodes and functions start with this."""
_MOST_WORK_AT_ONCE = 2**26


def methods_for(model: Model, signature: Signature, samples: int) -> list[Method]:
    """The quickest first. Each draw may have weights of its own, and all must fit into memory."""
    programs = programs_of(model, signature)
    is_light = not programs.obstacle and samples * programs.weights <= _MOST_WORK_AT_ONCE
    return ["vectorized", "loop"] if is_light else ["loop"]


def add_signature(
    model: Model, signature: Signature, sampling: Sampling, method: Method
) -> Mapping[str, str]:
    """Returns, by output, the tensor that has its draws. Raises InputError as `repeated` does."""
    call = repeated(programs_of(model, signature).call, method)
    assert sampling.samples
    editing.become_constant(Graph(call.graph).nodes[COUNT], dtypes.INT32, [sampling.samples], ())
    outputs = list(signature.dense_outputs)
    stacks = {key: f"{output_name(outputs.index(key))}:0" for key in summarised_keys(signature)}
    graph, results = _with_statistics(call, stacks, sampling)
    added = detached(call._replace(graph=graph), PREFIX, list(results.values()))
    model.meta_graph.graph_def.node.extend(added.node)
    model.meta_graph.graph_def.library.function.extend(added.library.function)

    baked = SignatureDef(method_name=PREDICT, defaults=signature.defaults)
    for index, (key, spec) in enumerate(signature.dense_inputs.items()):
        baked.inputs[key].CopyFrom(tensor_info(replace(spec, tensor=f"{PREFIX}/{input_name(index)}:0")))
    for key in stacks:
        for name in (f"{key}_{suffix}" for suffix in sampling.suffixes):
            spec = TensorSpec(
                f"{PREFIX}/{results[name]}", dtypes.BY_NAME["float64"], signature.outputs[key].shape
            )
            baked.outputs[name].CopyFrom(tensor_info(spec))
    editing.put_signature(model, KEY, baked)
    return {key: f"{PREFIX}/{tensor}" for key, tensor in stacks.items()}


def _with_statistics(
    call: Call, stacks: Mapping[str, str], sampling: Sampling
) -> tuple[GraphDef, dict[str, str]]:
    tf = runtime.tensorflow()
    results: dict[str, str] = {}
    with tf.Graph().as_default() as graph:
        found = tf.import_graph_def(call.graph, return_elements=list(stacks.values()), name="")
        with tf.name_scope("sigserve_statistics"):
            for key, stack in zip(stacks, found, strict=True):
                values = _statistics(tf.cast(stack, tf.float64), sampling)
                results |= {
                    f"{key}_{x}": value.name for x, value in zip(sampling.suffixes, values, strict=True)
                }
    return GraphDef.FromString(graph.as_graph_def().SerializeToString()), results


def _statistics(draws: Any, sampling: Sampling) -> list[Any]:
    """As `Sampling.statistics`: a quantile lies on the line between its two nearest draws."""
    tf = runtime.tensorflow()
    assert sampling.samples
    last = sampling.samples - 1
    mean = tf.reduce_mean(draws, 0)
    values = [mean, tf.sqrt(tf.reduce_sum(tf.square(draws - mean), 0) / last)]
    by_element = tf.transpose(tf.reshape(draws, [sampling.samples, tf.size(mean)]))
    descending = tf.math.top_k(by_element, sampling.samples).values
    has_nan = tf.reduce_any(tf.math.is_nan(by_element), 1)
    for share in sampling.quantiles:
        place, rest = divmod(share * last, 1)
        below, above = (descending[:, max(last - int(place) - step, 0)] for step in (0, 1))
        quantile = tf.where(has_nan, tf.constant(float("nan"), tf.float64), below + (above - below) * rest)
        values.append(tf.reshape(quantile, tf.shape(mean)))
    return values


def is_baked(model: Model) -> bool:
    """A signature that only has the same key is the model's own."""
    return KEY in model.signatures and all(
        name.startswith(f"{PREFIX}/") for name in model.signatures[KEY].fetched_nodes
    )


def remove(model: Model) -> None:
    """Take out what an earlier `add_signature` added."""
    graph = model.meta_graph.graph_def
    nodes = [node for node in graph.node if not node.name.startswith(f"{PREFIX}/")]
    functions = [each for each in graph.library.function if not each.signature.name.startswith(PREFIX)]
    graph.CopyFrom(GraphDef(node=nodes, library={"function": functions}, versions=graph.versions))
    model.meta_graph.signature_def.pop(KEY, None)
    model.changed()

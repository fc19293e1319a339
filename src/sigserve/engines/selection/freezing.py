"""Freeze one signature for the converters. Its inputs become `in0`, `in1`, ... and its outputs `out0`, ..."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.outcome import SCOPE, original_name
from sigserve.engines.conversion.tables import fill_tables
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow import runtime
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.engines.ties.flags import NEAR_TIES
from sigserve.engines.ties.watching import Watch
from sigserve.model import dtypes
from sigserve.model.editing import add_node, subgraph
from sigserve.model.graph import VARIABLE_OPS, Graph, node_name
from sigserve.model.model import Model
from sigserve.model.shapes import Shape
from sigserve.model.signature import Signature
from sigserve.protos.core import GraphDef, NodeDef

_READ_SUFFIX = "/Read/ReadVariableOp:0"
_ROUNDING_OPS = {"Floor", "Ceil", "Round", "Rint"}
# A graph is one protobuf message of at most 2 GB, and folding its constants may copy them.
_ROOM_FOR_WEIGHTS = 2**30


class _Weights:
    """Stands in for the session, whose graph lacks the read ops that TensorFlow's freezer asks for."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def run(self, names: Sequence[str]) -> Any:
        with self._session.graph.as_default():
            return self._session.run([self._value(original_name(name)) for name in names])

    def beyond_room(self, proto: GraphDef) -> dict[str, Array]:
        """The values of the largest variables, as many as it takes for the rest to fit into one graph."""
        variables = sorted(Graph(proto).with_op(VARIABLE_OPS), key=_size_in_bytes)
        totals = itertools.accumulate(map(_size_in_bytes, variables))
        large = [node for node, total in zip(variables, totals, strict=True) if total > _ROOM_FOR_WEIGHTS]
        reads = {node.name: _READ_SUFFIX if node.op == "VarHandleOp" else ":0" for node in large}
        return {name: self.run([name + suffix])[0] for name, suffix in reads.items()}

    def _value(self, name: str) -> Any:
        graph = self._session.graph
        if not name.endswith(_READ_SUFFIX):
            return graph.get_tensor_by_name(name)
        handle = graph.get_operation_by_name(name.removesuffix(_READ_SUFFIX))
        read = runtime.tensorflow().raw_ops.ReadVariableOp
        return read(resource=handle.outputs[0], dtype=handle.get_attr("dtype"))


def freeze(
    model: Model,
    signature: Signature,
    shapes: Mapping[str, Shape],
    reference: SessionRunner,
    watch: Watch | None = None,
) -> Frozen:
    """`shapes` has that of each input's tensor. With a `watch`, the last output is NEAR_TIES."""
    tf = runtime.tensorflow()
    specs = list(signature.dense_inputs.values())
    fetches = [spec.tensor for spec in signature.dense_outputs.values()]
    if watch:
        fetches = [watch.tensors[name] for name in (*fetches, NEAR_TIES)]
        source = subgraph(model.graph, model.graph.upstream([*watch.reads, *fetches]))
        source.MergeFrom(watch.nodes)
    else:
        source = subgraph(model.graph, model.graph.upstream(fetches))
    inputs = [f"in{index}:0" for index in range(len(specs))]
    outputs = [f"out{index}:0" for index in range(len(fetches))]
    for node in source.node:
        if node.op == "Variable":  # the freezer skips the older name
            node.op = "VariableV2"
        for name in {"_output_shapes", "_class"}.intersection(node.attr):
            del node.attr[name]
    present = {node.name for node in source.node}
    with tf.Graph().as_default() as graph:
        fed = {
            spec.tensor: tf.compat.v1.placeholder(
                spec.dtype.name, _sizes(shapes[spec.tensor]), node_name(name)
            )
            for spec, name in zip(specs, inputs, strict=True)
        }
        used = {name: tensor for name, tensor in fed.items() if node_name(name) in present}
        results = tf.import_graph_def(source, used, fetches, name=SCOPE.rstrip("/"))
        for fetch, result, name in zip(fetches, results, outputs, strict=True):
            tf.identity(fed.get(fetch, result), node_name(name))
    kept = [node_name(name) for name in (*inputs, *outputs)]
    # The freezer finds only the variables that the top-level graph reads, so calls are inlined first.
    flat = optimized(graph.as_graph_def(), kept, ["function", "dependency"])
    _keep_divisions_by_weights(Graph(flat))
    weights = _Weights(reference.session)
    large = weights.beyond_room(flat)
    frozen = tf.compat.v1.graph_util.convert_variables_to_constants(
        weights, flat, kept, variable_names_blacklist=set(large)
    )
    _mend_returns(frozen)
    frozen.versions.CopyFrom(flat.versions)
    fill_tables(frozen, reference.session)
    folded = Graph(optimized(frozen, kept, ["constfold", "loop", "function", "dependency", "constfold"]))
    return Frozen(subgraph(folded, folded.upstream(kept)), inputs, outputs, large)


def _keep_divisions_by_weights(graph: Graph) -> None:
    """TensorFlow multiplies by the reciprocal of a constant, but divides by a variable, and the two can round
    to different bins. So where a quotient is rounded, a frozen divisor is made to look like no constant.
    """
    truncations = [node for node in graph.with_op({"Cast"}) if not _is_float(node, "DstT")]
    rounded = {graph.origin(node.input[0]).node for node in graph.with_op(_ROUNDING_OPS) + truncations}
    for division in graph.with_op({"Div", "RealDiv"}, rounded):
        dividend, divisor = division.input[:2]
        if _is_float(division, "T") and graph.with_op(VARIABLE_OPS, graph.upstream([divisor])):
            dtype = division.attr["T"]
            is_number = add_node(graph, f"{division.name}/is_number", "Equal", [dividend, dividend], T=dtype)
            choice = [is_number.name, divisor, dividend]
            division.input[1] = add_node(graph, f"{division.name}/divisor", "SelectV2", choice, T=dtype).name


def _is_float(node: NodeDef, attribute: str) -> bool:
    return dtypes.from_number(node.attr[attribute].type).kind == "float"


def _mend_returns(frozen: GraphDef) -> None:
    """The freezer makes a read an Identity, but a branch that returns it still asks for the read's output."""
    for function in frozen.library.function:
        copies = {node.name for node in function.node_def if node.op == "Identity"}
        for key, tensor in list(function.ret.items()):
            if (name := tensor.removesuffix(":value:0")) in copies:
                function.ret[key] = f"{name}:output:0"


def _size_in_bytes(variable: NodeDef) -> int:
    size: int = runtime.tensorflow().as_dtype(variable.attr["dtype"].type).size
    return size * math.prod(max(axis.size, 0) for axis in variable.attr["shape"].shape.dim)


def _sizes(shape: Shape) -> list[int | None] | None:
    return None if shape is None else [None if size < 0 else size for size in shape]


def optimized(graph: GraphDef, kept: Sequence[str], passes: Sequence[str]) -> GraphDef:
    from tensorflow.core.protobuf import config_pb2, meta_graph_pb2
    from tensorflow.python.framework.convert_to_constants import disable_lower_using_switch_merge
    from tensorflow.python.grappler import tf_optimizer

    # The converters know loops only as While ops, and nothing of alternative GPU implementations.
    meta_graph = meta_graph_pb2.MetaGraphDef(graph_def=disable_lower_using_switch_merge(graph))
    for function in meta_graph.graph_def.library.function:
        for name in {"api_implements", "_noinline"}.intersection(function.attr):
            del function.attr[name]
    meta_graph.collection_def["train_op"].node_list.value.extend(kept)
    config = config_pb2.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(passes)
    options.min_graph_nodes = -1
    options.function_optimization = options.AGGRESSIVE  # the signature is known to have no side effects
    result: GraphDef = tf_optimizer.OptimizeGraph(config, meta_graph)
    for node in result.node:
        node.ClearField("device")
    return result

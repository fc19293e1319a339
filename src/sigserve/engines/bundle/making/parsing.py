"""Cut the parsing of tf.Example records off a signature, since no converter takes it."""

from __future__ import annotations

import base64
from dataclasses import replace

from sigserve.formats.bundle.manifest import Parser, StoredFeature
from sigserve.model import dtypes, features, tensors
from sigserve.model.graph import PASS_THROUGH_OPS, Tensor, data_inputs, node_name
from sigserve.model.model import Model
from sigserve.model.signature import SPARSE_PARTS, Signature, TensorSpec


def without_parser(model: Model, signature: Signature) -> tuple[Parser | None, Signature]:
    """The parser, and the signature that takes what it gives. Without one, the signature as it is."""
    graph = model.graph
    nodes = graph.with_op({"ParseExample", "ParseExampleV2"}, model.nodes_for(signature))
    if len(nodes) != 1:
        return None, signature
    node, inputs = nodes[0], data_inputs(nodes[0])
    fed = {spec.tensor: key for key, spec in signature.inputs.items()}
    source = str(Tensor.parse(inputs[0]))
    while source not in fed and graph.ops.get(node_name(source)) in PASS_THROUGH_OPS:
        source = str(Tensor.parse(graph.nodes[node_name(source)].input[0]))
    after = graph.upstream(signature.fetched_nodes, {node.name, *signature.fed_nodes})
    is_ragged = "ragged_value_types" in node.attr and node.attr["ragged_value_types"].list.type
    if source not in fed or node_name(source) in after or is_ragged:
        return None, signature

    listed = list(features.parsed_features(graph, node))
    sparse = sum(each.shape is None for each in listed)
    if len(listed) != len(node.attr["sparse_types"].list.type) + len(node.attr["Tdense"].list.type):
        return None, signature  # the keys are computed
    defaults = inputs[len(inputs) - len(listed) + sparse :]
    stored, specs = [], {}
    for index, feature in enumerate(listed):
        if feature.shape is None:
            kinds = ((dtypes.INT64, (-1, 2)), (feature.dtype, (-1,)), (dtypes.INT64, (2,)))
            for at, (part, (dtype, shape)) in enumerate(zip(SPARSE_PARTS, kinds, strict=True)):
                specs[f"{feature.name}/{part}"] = TensorSpec(
                    f"{node.name}:{at * sparse + index}", dtype, shape
                )
            stored.append(StoredFeature(name=feature.name, dtype=feature.dtype.name, shape=None))
            continue
        default = _default(model, defaults[index - sparse])
        if default is None:
            return None, signature
        specs[feature.name] = TensorSpec(
            f"{node.name}:{2 * sparse + index}", feature.dtype, (-1, *feature.shape)
        )
        stored.append(
            StoredFeature(
                name=feature.name, dtype=feature.dtype.name, shape=list(feature.shape), default=default
            )
        )
    parser = Parser(input=source, features=stored, tensors=[spec.tensor for spec in specs.values()])
    others = {f"input {key}": spec for key, spec in signature.inputs.items() if key != fed[source]}
    return parser, replace(signature, inputs=specs | others)


def _default(model: Model, reference: str) -> list[float | int | str] | None:
    """The values of a constant, which `parse_example` may have reshaped."""
    graph = model.graph
    while graph.ops.get(node_name(reference)) == "Reshape":
        reference = graph.nodes[node_name(reference)].input[0]
    values = tensors.constant(graph, reference)
    if values is None:
        return None
    return [base64.b64encode(each).decode() if isinstance(each, bytes) else each for each in values]

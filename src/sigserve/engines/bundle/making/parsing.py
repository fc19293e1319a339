"""Cut the parsing of tf.Example records off a signature, since no converter takes it."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from dataclasses import replace

from sigserve.engines.ties.inlining import NoMargin, inline, name_outputs_by_group
from sigserve.formats.bundle.manifest import Parser, StoredFeature
from sigserve.model import dtypes, features, tensors
from sigserve.model.features import Feature
from sigserve.model.graph import PASS_THROUGH_OPS, Graph, Tensor, data_inputs, node_name
from sigserve.model.model import Model
from sigserve.model.signature import SPARSE_PARTS, Signature, TensorSpec, tensor_info
from sigserve.probing.probes import fetches_of
from sigserve.protos.core import NodeDef

_KEY = "sigserve_parsed"


def without_parser(model: Model, signature: Signature) -> tuple[Parser | None, Signature]:
    """The parser, and a new signature that takes what it gives. Without one, the signature as it is.

    This adds to the model, so it comes before an engine loads that.
    """
    if not any(each.features for each in features.string_contents(model, signature).values()):
        return None, signature
    try:
        flat = _with_calls_written_out(model, signature)
    except NoMargin:
        return None, signature
    graph, fed = model.graph, {spec.tensor: key for key, spec in signature.inputs.items()}
    nodes = graph.with_op(
        {"ParseExample", "ParseExampleV2"}, graph.upstream(flat.fetched_nodes, flat.fed_nodes)
    )
    if len(nodes) != 1:
        return None, signature
    source = str(Tensor.parse(data_inputs(nodes[0])[0]))
    while source not in fed and graph.ops.get(node_name(source)) in PASS_THROUGH_OPS:
        source = str(Tensor.parse(graph.nodes[node_name(source)].input[0]))
    is_read_elsewhere = node_name(source) in graph.upstream(flat.fetched_nodes, {nodes[0].name})
    listed = _features_of(graph, nodes[0])
    if source not in fed or is_read_elsewhere or not listed:
        return None, signature
    specs = dict(_outputs_of(nodes[0], [feature for feature, _ in listed]))
    parser = Parser(
        input=source, features=[each for _, each in listed], tensors=[each.tensor for each in specs.values()]
    )
    others = {f"input {key}": spec for key, spec in signature.inputs.items() if key != fed[source]}
    parsed = replace(flat, inputs=specs | others)
    stored = model.meta_graph.signature_def[_KEY]
    for infos, dense in ((stored.inputs, parsed.dense_inputs), (stored.outputs, parsed.dense_outputs)):
        for key, spec in dense.items():
            infos[key].CopyFrom(tensor_info(spec))
    model.changed()
    return parser, parsed


def in_models_terms(message: str) -> str:
    """With the names that nodes have in the model, and not those of their copies."""
    return re.sub(rf"{_KEY}_\d+/", "", message)


def _with_calls_written_out(model: Model, signature: Signature) -> Signature:
    """TensorFlow 2 parses inside a function, where no tensor can be fed."""
    copy, outputs = inline(model.graph, signature.fed_nodes, fetches_of(signature), _KEY)
    name_outputs_by_group(copy)
    for body in copy.bodies():
        for node in body.stored:
            if "_output_shapes" in node.attr:  # old releases recorded shapes that the importer rejects
                del node.attr["_output_shapes"]
    model.meta_graph.graph_def.MergeFrom(copy.proto)
    model.changed()
    pairs = zip(signature.dense_outputs.items(), outputs, strict=True)
    renamed = {key: replace(spec, tensor=str(Tensor.parse(name))) for (key, spec), name in pairs}
    return replace(signature, key=_KEY, outputs=renamed)


def _features_of(graph: Graph, node: NodeDef) -> list[tuple[Feature, StoredFeature]]:
    """Empty if one is ragged, or a key or a default is computed."""
    listed = list(features.parsed_features(graph, node))
    sparse, dense = (len(tensors.listed_types(node, name)) for name in ("sparse_types", "Tdense"))
    if len(listed) != sparse + dense or tensors.listed_types(node, "ragged_value_types"):
        return []
    inputs = data_inputs(node)
    defaults = [list[float | int | str]()] * sparse + [
        _default(graph, each) for each in inputs[len(inputs) - dense :]
    ]
    found = []
    for feature, default in zip(listed, defaults, strict=True):
        if default is None:
            return []
        shape = None if feature.shape is None else list(feature.shape)
        found.append(
            (
                feature,
                StoredFeature(name=feature.name, dtype=feature.dtype.name, shape=shape, default=default),
            )
        )
    return found


def _default(graph: Graph, reference: str) -> list[float | int | str] | None:
    """The values of a constant, which `parse_example` may have reshaped."""
    while graph.ops.get(node_name(reference)) == "Reshape":
        reference = graph.nodes[node_name(reference)].input[0]
    values = tensors.constant(graph, reference)
    if values is None:
        return None
    return [base64.b64encode(each).decode() if isinstance(each, bytes) else each for each in values]


def _outputs_of(node: NodeDef, listed: list[Feature]) -> Iterator[tuple[str, TensorSpec]]:
    """The op gives the indices of all sparse features, their values, their shapes, then the dense ones."""
    sparse = sum(each.shape is None for each in listed)
    for index, feature in enumerate(listed):
        if feature.shape is None:
            kinds = ((dtypes.INT64, (-1, 2)), (feature.dtype, (-1,)), (dtypes.INT64, (2,)))
            for at, (part, (dtype, shape)) in enumerate(zip(SPARSE_PARTS, kinds, strict=True)):
                yield f"{feature.name}/{part}", TensorSpec(f"{node.name}:{at * sparse + index}", dtype, shape)
        else:
            tensor = f"{node.name}:{2 * sparse + index}"
            yield f"{feature.name}/dense", TensorSpec(tensor, feature.dtype, (-1, *feature.shape))

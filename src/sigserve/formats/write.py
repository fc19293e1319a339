"""Write a `Model` as a plain SavedModel."""

from __future__ import annotations

import shutil
from pathlib import Path

from google.protobuf.message import DecodeError

from sigserve.formats import registry, saved_model, session_bundle
from sigserve.model import dtypes, layer_outputs, tensors
from sigserve.model.editing import add_constant, become, types_attr
from sigserve.model.graph import Tensor, node_name
from sigserve.model.model import SERVE_TAG, Checkpoint, Model
from sigserve.model.restoring import SAVER_V2
from sigserve.model.signature import INIT_OP_KEY, TRAIN_OP_KEY
from sigserve.protos.core import MetaGraphDef, SavedModel, VariableDef

_VARIABLE_COLLECTIONS = ("variables", "trainable_variables", "model_variables")
_TABLE_INITIALIZERS = "table_initializer"


def write_graph(model: Model, folder: Path) -> None:
    """Write `saved_model.pb` and the assets. The weights are written apart, and must be V2."""
    graph = MetaGraphDef()
    graph.CopyFrom(model.meta_graph)
    graph.meta_info_def.tags[:] = [SERVE_TAG]
    graph.signature_def.pop(TRAIN_OP_KEY, None)
    if not graph.HasField("object_graph_def"):
        _keep_live_collections(model, graph)
    _record_init_op(model, graph)
    _record_assets(model, graph, folder)
    if model.checkpoint is None or model.restore_op is None:
        graph.ClearField("saver_def")
    (folder / "variables").mkdir(exist_ok=True)
    proto = SavedModel(saved_model_schema_version=1, meta_graphs=[graph])
    (folder / saved_model.BINARY_NAME).write_bytes(proto.SerializeToString(deterministic=True))


def copy_weights(checkpoint: Checkpoint, prefix: str) -> None:
    for file in checkpoint.files:
        shutil.copyfile(file, f"{prefix}.{file.name.rpartition('.')[2]}")


def use_v2_restore_ops(model: Model) -> None:
    """Replace the restore ops that read only V1 checkpoints."""
    graph = model.graph
    for node in graph.with_op({"Restore", "RestoreSlice"}):
        key = tensors.scalar(graph, node.input[1])
        part = tensors.scalar(graph, node.input[2]) if node.op == "RestoreSlice" else b""
        if key is not None and part is not None:
            lists = [
                add_constant(graph, f"{node.name}/listed", dtypes.STRING, [item], [1]) for item in (key, part)
            ]
            become(node, "RestoreV2", [node.input[0], *lists], dtypes=types_attr([node.attr["dt"].type]))
    model.meta_graph.saver_def.version = SAVER_V2
    model.changed()


def _keep_live_collections(model: Model, graph: MetaGraphDef) -> None:
    """Collections name nodes for a training loop's sake, and a stock loader fails on any that is gone."""
    nodes = model.graph.nodes
    layers = layer_outputs.recorded(graph)
    graph.ClearField("collection_def")
    if layers:
        layer_outputs.record(graph, layers)
    listed = saved_model.collection(model.meta_graph, _TABLE_INITIALIZERS, "node_list")
    if live := [item for item in listed if node_name(item) in nodes]:
        graph.collection_def[_TABLE_INITIALIZERS].node_list.value.extend(live)
    for name in _VARIABLE_COLLECTIONS:
        for serialized in saved_model.collection(model.meta_graph, name, "bytes_list"):
            try:
                variable = VariableDef.FromString(serialized)
            except DecodeError:
                continue
            named = (
                variable.variable_name,
                variable.initializer_name,
                variable.snapshot_name,
                variable.initial_value_name,
            )
            if all(node_name(item) in nodes for item in named if item):
                graph.collection_def[name].bytes_list.value.append(serialized)


def _record_init_op(model: Model, graph: MetaGraphDef) -> None:
    if INIT_OP_KEY in graph.signature_def and model.init_op:
        graph.signature_def[INIT_OP_KEY].outputs[INIT_OP_KEY].name = model.init_op
        return
    graph.signature_def.pop(INIT_OP_KEY, None)
    if model.init_op:
        main_op = graph.collection_def[saved_model.INIT_OP_COLLECTIONS[0]]
        main_op.node_list.value[:] = [model.init_op]


def _record_assets(model: Model, graph: MetaGraphDef, folder: Path) -> None:
    graph.ClearField("asset_file_def")
    for name in (saved_model.ASSETS_COLLECTION, *session_bundle.COLLECTIONS):
        graph.collection_def.pop(name, None)
    for asset in model.assets:
        listed = graph.asset_file_def.add(
            filename=asset.name, tensor_info={"name": str(Tensor.parse(asset.tensor))}
        )
        # Older loaders read only the collection.
        graph.collection_def[saved_model.ASSETS_COLLECTION].any_list.value.add().Pack(listed)
    copy_assets(model, folder)


def copy_assets(model: Model, folder: Path) -> None:
    # Files that no tensor is bound to can still be read: by an op that is given their folder, say.
    # Beside a loose file that names no asset, though, the folder may belong to an app or a website.
    owns_folder = model.location.file.name in registry.export_names() or model.assets
    if owns_folder and (model.location.folder / "assets").is_dir():
        copy_files(model.location.folder / "assets", folder / "assets")
    for asset in model.assets:
        if asset.path.is_file():
            (folder / "assets" / asset.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(asset.path, folder / "assets" / asset.name)


def copy_files(source: Path, target: Path) -> None:
    """Copy a tree's content but not its permissions, since sources are often read-only."""
    target.mkdir(parents=True, exist_ok=True)
    for path in source.rglob("*"):
        if path.is_file():
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)

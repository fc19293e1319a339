"""Put the contents of lookup tables into a graph, as freezing does with the values of variables."""

from __future__ import annotations

from typing import Any

from sigserve.engines.conversion.outcome import original_name
from sigserve.engines.tensorflow import runtime
from sigserve.model import editing
from sigserve.model.graph import Graph
from sigserve.protos.core import AttrValue, GraphDef, NodeDef

_TABLES = {"HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2"}
_OLD_READERS = {"LookupTableFind", "LookupTableSize"}


def fill_tables(proto: GraphDef, session: Any) -> None:
    """Each table is filled on its way to its readers, with what it holds in `session`."""
    graph = Graph(proto)
    for node in graph.with_op(_OLD_READERS):
        node.op += "V2"
    for table in graph.with_op(_TABLES):
        keys, values = _contents(session, table)
        key_type, value_type = (
            AttrValue(type=table.attr[name].type) for name in ("key_dtype", "value_dtype")
        )
        handle = editing.add_node(
            graph,
            f"{table.name}/handle",
            "MutableHashTableV2",
            key_dtype=key_type,
            value_dtype=value_type,
            use_node_name_sharing=AttrValue(b=True),
        )
        keys_node = _add_constant(graph, f"{table.name}/keys", keys, key_type)
        values_node = _add_constant(graph, f"{table.name}/values", values, value_type)
        inputs = [handle.name, keys_node.name, values_node.name]
        filling = editing.add_node(
            graph, f"{table.name}/fill", "LookupTableImportV2", inputs, Tin=key_type, Tout=value_type
        )
        resource = AttrValue(type=runtime.tensorflow().resource.as_datatype_enum)
        editing.become(table, "Identity", [handle.name, f"^{filling.name}"], T=resource)


def _contents(session: Any, node: NodeDef) -> Any:
    ops = runtime.tensorflow().raw_ops
    with session.graph.as_default() as graph:
        key_type, value_type = node.attr["key_dtype"].type, node.attr["value_dtype"].type
        if shared_name := node.attr["shared_name"].s:  # the node itself may come from within a function
            make = getattr(ops, node.op)
            container = node.attr["container"].s
            table = make(
                key_dtype=key_type, value_dtype=value_type, container=container, shared_name=shared_name
            )
        else:
            table = graph.get_tensor_by_name(f"{original_name(node.name)}:0")
        export = ops.LookupTableExportV2 if node.op.endswith("V2") else ops.LookupTableExport
        return session.run(export(table_handle=table, Tkeys=key_type, Tvalues=value_type))


def _add_constant(graph: Graph, name: str, value: Any, dtype: AttrValue) -> NodeDef:
    tensor = runtime.tensorflow().make_tensor_proto(value, dtype.type)
    return editing.add_node(graph, name, "Const", dtype=dtype, value=AttrValue(tensor=tensor))

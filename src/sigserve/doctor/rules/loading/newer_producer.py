"""Graph versions, fields and attributes that the installed TensorFlow does not know yet."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from sigserve.doctor.rule import Examination, Fault, located, rule
from sigserve.doctor.rules.location.layout import already_done
from sigserve.model.graph import Body
from sigserve.protos.core import AttrValue, NodeDef
from sigserve.protos.op_registry import graph_version, op_definitions
from sigserve.text import quoted

_Attribute = tuple[Body, NodeDef, str]
"""A node, and the name of one of its attributes."""


@rule(
    "newer-producer",
    "NodeDef mentions attr X not in Op",
    "Check whether your GraphDef-interpreting binary is up to date",
    "NodeDef mentions attribute X which is not in the op definition",
    "has no field named",
    "min consumer version X above current version",
)
def newer_producer(exam: Examination) -> Iterator[Fault]:
    """The model was written by a newer TensorFlow than the one installed.

    A node may have an attribute that this TensorFlow does not know. sigserve drops it if it has the default
    value that the model records for it. With any other value, sigserve refuses the model: upgrade TensorFlow.
    TensorFlow itself ignores the attribute with only a log line, and so may compute something else.
    """
    model, graph = exam.model, exam.model.graph
    written_by = model.meta_graph.meta_info_def.tensorflow_version
    upgrade = f"Install TensorFlow {written_by or 'of a later release'}, which wrote it."
    needs = f"TensorFlow {written_by}" if written_by else "a newer TensorFlow"
    oldest_reader = graph.proto.versions.min_consumer
    if oldest_reader > (graph_version() or oldest_reader):
        cause = (
            f"The graph asks for a reader of version {oldest_reader}, "
            f"and this TensorFlow is of version {graph_version()}."
        )
        yield Fault(
            cause, upgrade, needs=needs, stock_error="GraphDef min consumer version X above current version"
        )
    if model.skipped_field:
        cause = f"The text has a field that this TensorFlow does not know, at line {model.skipped_field}"
        yield Fault(
            cause,
            "sigserve skips such fields. If it is a typing mistake, correct it.",
            already_done,
            guess=True,
            stock_error="has no field named X",
        )
    yield from _attribute_faults(exam, upgrade, needs)


def _attribute_faults(exam: Examination, upgrade: str, needs: str) -> Iterator[Fault]:
    model, graph = exam.model, exam.model.graph
    definitions = op_definitions()
    known = {op: {a.name for a in definitions[op].attr} for op in graph.all_ops() if op in definitions}
    unknown = [
        (body, body.nodes[node], name)
        for body in graph.bodies()
        for node, op in body.ops.items()
        if op in known
        for name in body.nodes[node].attr
        if name not in known[op] and not name.startswith("_")
    ]
    if not unknown:
        return
    defaults = {
        (op.name, a.name): a.default_value
        for op in model.meta_graph.meta_info_def.stripped_op_list.op
        for a in op.attr
        if a.HasField("default_value")
    }
    running = {(body, node.name) for body, node in graph.within(exam.needed() | model.loading_nodes())}
    harmless, blank, significant = [], [], []
    for attribute in unknown:
        body, node, name = attribute
        default, value = defaults.get((node.op, name)), node.attr[name]
        if value == default or (body, node.name) not in running:
            harmless.append(attribute)
        elif default is None and _is_blank(value):
            blank.append(attribute)
        else:
            significant.append(attribute)
    if harmless:
        remedy = "They have their default values or are never run, so sigserve drops them."
        yield _fault(harmless, remedy)
    if blank:
        remedy = "They are empty or zero, as defaults usually are, so sigserve drops them."
        yield _fault(blank, remedy, guess=True)
    if significant:
        yield _fault(significant, f"Ignoring them could change the answers. {upgrade}", needs=needs)


def _is_blank(value: AttrValue) -> bool:
    """Whether it is zero, false or empty."""
    return not any(held.ByteSize() if hasattr(held, "ByteSize") else held for _, held in value.ListFields())


def _fault(found: list[_Attribute], remedy: str, guess: bool = False, needs: str = "") -> Fault:
    """The repair drops the attributes. There is none if the model `needs` a newer TensorFlow."""
    names = sorted({f"{node.op}.{name}" for _, node, name in found})
    return Fault(
        f"The graph sets attributes that this TensorFlow does not know: {quoted(names)}.",
        remedy,
        None if needs else partial(_drop, found),
        guess=guess,
        needs=needs,
        nodes=located((body, node) for body, node, _ in found),
    )


def _drop(found: list[_Attribute]) -> None:
    for _, node, name in found:
        del node.attr[name]

"""Write out the three parts of a split signature."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sigserve.analysis import effects
from sigserve.engines.splitting import operations
from sigserve.engines.splitting.placing import Placement, Wiring, place
from sigserve.engines.splitting.stages import Split, Stage
from sigserve.engines.ties.watching import Watch
from sigserve.model import dtypes, editing, tensors
from sigserve.model.graph import PASS_THROUGH_OPS, Graph, Tensor, data_inputs, node_name, reachable
from sigserve.model.model import Model
from sigserve.model.shapes import Shape
from sigserve.model.signature import DEFAULT_KEY, Signature, signature_def
from sigserve.protos.core import GraphDef, MetaGraphDef, NodeDef

_CHECKED = "checked"
_MOST_NAMED = 3


class Cut(NamedTuple):
    """A signature in its parts."""

    split: Split
    core: Stage
    loops_on_tensorflow: bool
    note: str
    """What stays on TensorFlow, in a sentence."""

    def core_model(self, model: Model, shapes: Sequence[Shape]) -> tuple[Model, Signature]:
        """The core as a model of its own, with inputs of these shapes. Its weights stay those of `model`."""
        proto = editing.subgraph(model.graph, model.graph.upstream(self.core.reads))
        proto.MergeFrom(self.core.nodes)
        meta_graph = MetaGraphDef(graph_def=proto)
        core = Model(model.location, model.format, [meta_graph], meta_graph)
        for name, shape in zip(map(Tensor.parse, self.core.inputs.values()), shapes, strict=True):
            editing.become_placeholder(core.graph.nodes[name.node], tensors.dtype_of(core.graph, name), shape)
        inputs, outputs = _numbered(self.core.inputs.values()), _numbered(self.core.outputs.values())
        editing.put_signature(core, DEFAULT_KEY, signature_def(core.graph, inputs, outputs))
        core.changed()
        return core, core.signatures[DEFAULT_KEY]


def _numbered(names: Iterable[str]) -> dict[str, Tensor]:
    """A signature lists its keys in sorted order."""
    return {f"{index:06}": Tensor.parse(name) for index, name in enumerate(names)}


def cut_out_core(
    model: Model, copy: Watch, fetches: Sequence[str], shapes: Mapping[str, Sequence[int]]
) -> Cut | None:
    """`copy` has a signature's nodes, and `shapes` its inputs. None if it has no core to cut out."""
    graph, outputs = Graph(copy.nodes), [str(Tensor.parse(copy.tensors[name])) for name in fetches]
    shared = set(map(node_name, [*copy.reads, *outputs])) - graph.nodes.keys()
    graph.nodes.update({name: model.graph.nodes[name] for name in sorted(shared)})
    wiring = Wiring(graph, shared, set(map(node_name, shapes)), outputs)
    if (placement := place(wiring)) is None:
        return None
    writer = _Writer(wiring, placement)
    for_back, for_core = writer.read_by(placement.back), writer.read_by(placement.core)
    wanted = list(dict.fromkeys([*for_core, *for_back, *outputs]))
    of_core = [name for name in wanted if node_name(name) in placement.core]
    of_back = [name for name in wanted if node_name(name) in placement.back]
    of_front = [name for name in wanted if name not in {*of_core, *of_back, *shapes}]
    crossing = {tensors.dtype_of(graph, Tensor.parse(name)).name for name in (*for_core, *of_core)}
    if not for_core or not crossing <= operations.PLAIN_TYPES:
        return None
    front = writer.stage("front", placement.front, [], of_front)
    core = writer.stage("core", placement.core, for_core, of_core)
    back = writer.stage("back", placement.back, for_back, of_back)
    split = Split(
        {name: list(shape) for name, shape in shapes.items()},
        front._replace(inputs={name: name for name in shapes}),
        for_core,
        of_core,
        effects.may_never_finish(graph, placement.core),
        back,
        outputs,
    )
    around = placement.front | placement.back
    if not around & wiring.varying:
        return None
    return Cut(split, core, effects.may_never_finish(graph, around), _described(wiring, placement))


def _described(wiring: Wiring, placement: Placement) -> str:
    graph, phrases = wiring.graph, []
    for part, when in ((placement.front, "before"), (placement.back, "after")):
        nodes = (node for _, node in graph.within(part & wiring.varying))
        ops = list(dict.fromkeys(node.op for node in nodes if operations.needs_tensorflow(graph, node)))
        ops = [op for op in ops if op not in PASS_THROUGH_OPS] or ops
        if ops:
            more = " and more" if len(ops) > _MOST_NAMED else ""
            phrases.append(f"{', '.join(ops[:_MOST_NAMED])}{more} {when} it")
    rest = ", and ".join(phrases) or "the rest"
    return f"The graph is split: the engine runs its numeric core, and TensorFlow runs {rest}."


class _Writer:
    """Copies the nodes of each part, under names of its own."""

    def __init__(self, wiring: Wiring, placement: Placement) -> None:
        self._wiring, self._graph, self._placement = wiring, wiring.graph, placement

    def read_by(self, part: Collection[str]) -> list[str]:
        """The tensors that a part gets from the inputs and from earlier parts."""
        nodes = (node for name, node in self._graph.nodes.items() if name in part)
        read = dict.fromkeys(Tensor.parse(item) for node in nodes for item in data_inputs(node))
        own = self._placement.anywhere.union(part)
        if part is self._placement.back:  # it can read tables and constant text itself
            own |= self._placement.front - self._wiring.varying
        return [str(tensor) for tensor in read if tensor.node not in own]

    def stage(self, label: str, part: set[str], inputs: Sequence[str], outputs: Sequence[str]) -> Stage:
        wiring = self._wiring
        checks, given = part & wiring.checks, set(map(node_name, inputs))
        roots = [*map(node_name, outputs), *checks]
        names = reachable(roots, lambda name: [each for each in wiring.sources[name] if each not in given])
        # The names begin with a prefix of the signature's, so those of two signatures never meet.
        renamed = {name: f"{name}/{label}" for name in names.difference(wiring.shared)}
        prefix = f"{min(self._placement.core)}/{label}"
        fed = {name: f"{prefix}_input_{index}:0" for index, name in enumerate(inputs)}

        def new_name(reference: str) -> str:
            tensor = Tensor.parse(reference)
            return fed.get(str(tensor)) or str(tensor._replace(node=renamed.get(tensor.node, tensor.node)))

        nodes = editing.subgraph(self._graph, renamed)
        for node in nodes.node:
            controls = wiring.inside.intersection(self._graph.sources[node.name][len(data_inputs(node)) :])
            controls |= wiring.awaited[node.name] & checks
            node.input[:] = [*map(new_name, data_inputs(node)), *(f"^{renamed[c]}" for c in sorted(controls))]
            node.name = renamed[node.name]
        for name, placeholder in fed.items():
            dtype = tensors.dtype_of(self._graph, Tensor.parse(name))
            editing.become_placeholder(nodes.node.add(name=node_name(placeholder)), dtype, None)
        fetched = {name: new_name(name) for name in outputs}
        if checks:
            nodes.node.append(_after(f"{prefix}_{_CHECKED}", sorted(renamed[name] for name in checks)))
            fetched[_CHECKED] = f"{nodes.node[-1].name}:0"
        return Stage(nodes, _read_from_outside(nodes), fed, fetched)


def _after(name: str, awaited: Iterable[str]) -> NodeDef:
    """A node to fetch, so that these run."""
    node = NodeDef(name=name)
    editing.become_constant(node, dtypes.BOOL, [True], [])
    node.input.extend(f"^{each}" for each in awaited)
    return node


def _read_from_outside(nodes: GraphDef) -> list[str]:
    own = {node.name for node in nodes.node}
    return sorted({item for node in nodes.node for item in data_inputs(node) if node_name(item) not in own})

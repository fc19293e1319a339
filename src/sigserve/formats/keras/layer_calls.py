"""The calls of a config's layers and what each reads, which gives the signature of a part of the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sigserve.formats.keras import topology
from sigserve.formats.keras.catalog import MODELS
from sigserve.formats.keras.lambdas.stored import plain
from sigserve.formats.keras.outline import as_spec, ends, is_graph
from sigserve.formats.keras.topology import Entry, Port
from sigserve.formats.keras.translation import CUSTOM
from sigserve.model import layer_outputs
from sigserve.model.graph import reachable
from sigserve.model.layer_outputs import INPUT_KIND, LayerOutput
from sigserve.model.signature import PREDICT, TensorSpec, tensor_info
from sigserve.protos.core import SignatureDef, TensorInfo

if TYPE_CHECKING:
    from sigserve.formats.keras.model import Interpretation


class _Call(NamedTuple):
    """One call of a layer. Ports name layers by their paths, and count calls over the whole model."""

    kind: str
    sources: list[Port]
    results: list[Port] | None = None
    """Of a nested model: the outputs of its own layers that it returns."""


class LayerCalls:
    """The wiring of a config that has been followed. It is empty for a model that lists no layers."""

    def __init__(self, interpretation: Interpretation) -> None:
        self._choices, self._outline = interpretation.choices, interpretation.outline
        self._calls: dict[tuple[str, int], _Call] = {}
        self._counts: Counter[str] = Counter()
        self._results: list[Port] = []
        self.outputs: list[LayerOutput] = []
        if self._outline.layer_results:
            given = [Port(key, 0, 0) for key in self._outline.inputs]
            self._results = self._follow(interpretation.translation.config, "", given)
            self.outputs = self._listed()

    def _follow(self, model: Entry, prefix: str, given: list[Port]) -> list[Port]:
        layers = [each for each in topology.layers_of(model) if each["class_name"] != INPUT_KIND]
        if not is_graph(model):
            for layer in layers:
                path = prefix + topology.name_of(layer)
                call = self._add(layer, path, given)
                given = [Port(path, call, output) for output in range(len(self._types(path, call)))]
            return given
        graph = model["config"]
        inputs = {
            port.layer: source for port, source in zip(ends(graph, "input_layers"), given, strict=False)
        }
        by_name = {topology.name_of(layer): layer for layer in layers}
        earlier = {name: self._counts[prefix + name] for name in by_name}

        def placed(port: Port) -> Port:
            if port.layer not in by_name:
                return inputs.get(port.layer, Port(prefix + port.layer, 0, 0))
            # A nested model's own construction counts as its call 0.
            is_nested = _is_model(by_name[port.layer])
            call = min(max(port.call - is_nested, 0), len(by_name[port.layer].get("inbound_nodes") or ()) - 1)
            return Port(prefix + port.layer, earlier[port.layer] + call, port.output)

        for name, layer in by_name.items():
            for node in layer.get("inbound_nodes") or ():
                ports = [port for port in topology.ports(plain(node)) if port.layer != topology.CONSTANT]
                self._add(layer, prefix + name, list(map(placed, ports)))
        return list(map(placed, ends(graph, "output_layers")))

    def _add(self, layer: Entry, path: str, sources: list[Port]) -> int:
        call = self._counts[path]
        self._counts[path] += 1
        results = self._follow(layer, f"{path}/", sources) if _is_model(layer) else None
        self._calls[path, call] = _Call(layer["class_name"], sources, results)
        return call

    def _types(self, path: str, call: int) -> list[TensorSpec]:
        calls = self._outline.layer_results.get(path, [])
        return [as_spec("", each) for each in calls[call]] if call < len(calls) else []

    def _listed(self) -> list[LayerOutput]:
        outputs = []
        for key, tensor in self._outline.inputs.items():
            spec = as_spec("", tensor)
            outputs.append(LayerOutput(layer=key, kind=INPUT_KIND, dtype=spec.dtype, shape=spec.shape))
        for (path, number), call in self._calls.items():
            specs = self._types(path, number)
            outputs += [
                LayerOutput(
                    layer=path,
                    kind=call.kind.removeprefix(CUSTOM).rpartition(">")[2],
                    call=number,
                    output=output,
                    is_one_of_several=len(specs) > 1,
                    dtype=spec.dtype,
                    shape=spec.shape,
                    reads=tuple(dict.fromkeys(port.layer for port in call.sources)),
                )
                for output, spec in enumerate(specs)
            ]
        return outputs

    def cut(self, whole: SignatureDef) -> SignatureDef | None:
        """The signature that the flags ask for. None if only building the model can tell."""
        choices = self._choices
        fed = {key: self._find(name, "--input-tensor") for key, name in choices.inputs.items()}
        fetched = {key: self._find(name, "--output-tensor") for key, name in choices.outputs.items()}
        inputs = {key: each for key, each in fed.items() if each}
        outputs = {key: each for key, each in fetched.items() if each}
        if len(inputs) < len(fed) or len(outputs) < len(fetched):
            return None
        stops = {key: _port(each) for key, each in inputs.items()}
        needed = self._upstream(list(map(_port, outputs.values())) or self._results, list(stops.values()))
        kept = [key for key in whole.inputs if Port(key, 0, 0) in needed - set(stops.values())]
        for key, port in stops.items():
            if port not in needed and inputs[key].kind != INPUT_KIND:  # a mask may need an input
                raise layer_outputs.unused_input(choices.inputs[key])
            if bypassed := [name for name in kept if Port(name, 0, 0) in self._upstream([port], [])]:
                raise layer_outputs.still_needed(choices.inputs[key], bypassed)
        if taken := inputs.keys() & kept:
            raise layer_outputs.key_taken(taken)

        input_nodes, output_nodes = layer_outputs.cut_node_names(list(inputs), list(outputs or whole.outputs))
        signature = SignatureDef(inputs={key: whole.inputs[key] for key in kept}, method_name=PREDICT)
        for key, each in inputs.items():
            signature.inputs[key].CopyFrom(_info(each))
            signature.inputs[key].name = f"{input_nodes[key]}:0"
        for key, node in output_nodes.items():
            signature.outputs[key].CopyFrom(_info(outputs[key]) if outputs else whole.outputs[key])
            signature.outputs[key].name = f"{node}:0"
        return signature

    def _find(self, name: str, flag: str) -> LayerOutput | None:
        """None for what a config does not show: the parts of a layer, and a custom layer's outputs."""
        layer = name.rpartition(":")[0] or name
        for each in self.outputs:
            is_opaque = each.shape is None and f"/{each.layer}".endswith(f"/{layer}")
            is_part = name.startswith(f"{each.layer}/") and each.kind not in (*MODELS, INPUT_KIND)
            if is_opaque or is_part:
                return None
        found = layer_outputs.find(self.outputs, name, flag)
        if found is None and self.outputs:
            raise layer_outputs.no_such_layer(self.outputs, name, flag)
        return found

    def _upstream(self, roots: Sequence[Port], stops: Sequence[Port]) -> set[Port]:
        def sources(port: Port) -> list[Port]:
            call = self._calls.get((port.layer, port.call))
            if call is None or port in stops:
                return []
            return call.sources if call.results is None else call.results[port.output : port.output + 1]

        return reachable(roots, sources)


def _is_model(layer: Entry) -> bool:
    return layer["class_name"] in MODELS or is_graph(layer)


def _port(output: LayerOutput) -> Port:
    return Port(output.layer, output.call, output.output or 0)


def _info(output: LayerOutput) -> TensorInfo:
    return tensor_info(TensorSpec("", output.dtype, output.shape))

"""Which application a whole model is, or has as its base. The names of its layers tell."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from sigserve.formats.keras import is_keras
from sigserve.formats.keras.applications import tracing
from sigserve.formats.keras.applications.catalog import FAMILIES, NETWORKS, Mode, Network
from sigserve.formats.keras.applications.clues import Clues, plain_name
from sigserve.formats.keras.applications.graph import Shape
from sigserve.formats.keras.era import dictionaries_in
from sigserve.formats.keras.lambdas import allowed
from sigserve.model import tensors
from sigserve.model.decision import Decision, Support
from sigserve.model.model import Model

if TYPE_CHECKING:
    from sigserve.formats.keras.source import Source

_FEWEST_KERNELS = 7  # VGG16 up to its third block
_NUMBER = re.compile(r"_\d+$")
_SCALING = re.compile(r"(\w*prestem)?(rescaling|normalization)\d*")
# What these take if they were built without their own scaling. The others' authors had a free choice.
_WITHOUT_SCALING: dict[str, Mode] = {"efficientnet": "torch", "efficientnet_v2": "tf", "mobilenet_v3": "tf"}


class Recognised(NamedTuple):
    """An application in a model."""

    name: str
    module: str
    mode: Mode
    size: int
    """The height and width of the pictures that it takes by default."""
    evidence: str
    """Completes "... because ..."."""


def application_in(model: Model) -> Recognised | None:
    """None also for a model that has the applications of several families."""
    if is_keras(model):
        return application_of(model.source)
    graph = model.graph
    nodes = [each for body in graph.bodies() for each in body.ops.items()]
    if sum("Conv2D" in op or "Conv2d" in op for _, op in nodes) < _FEWEST_KERNELS:
        return None
    shapes = [tensors.weight_shape(graph, name) for name in graph.nodes if "kernel" in name]
    scopes = {name.rpartition("/")[0] for name, _ in nodes}
    return _recognise(_names_in(scopes), [shape for shape in shapes if shape])


def application_of(source: Source) -> Recognised | None:
    shapes = [weight.shape for weight in source.index.weights]
    if sum(len(shape) == 4 for shape in shapes) < _FEWEST_KERNELS:
        return None
    stated = {entry["name"] for entry in dictionaries_in(source.config) if isinstance(entry.get("name"), str)}
    names = {*map(plain_name, stated), *Clues(source.index).names}
    if source.config is None:  # weights alone need not list the layers that scale
        names.add("rescaling")
    return _recognise(names, shapes)


def preprocess_input_of(source: Source) -> tuple[str, Decision] | None:
    """What a bare `preprocess_input` in a Lambda stands for, as a path on the allow-list, and why."""
    found = application_of(source)
    if found is None:
        return None
    # Those that scale the pixels themselves all have one that does nothing.
    module = found.module if found.module in allowed.APPLICATIONS else "efficientnet"
    if found.mode != FAMILIES[found.module].mode:
        return None  # it may be that of another package
    decision = Decision(
        rule="keras-lambda",
        question="A Lambda layer calls preprocess_input, and each of Keras's applications has its own.",
        support=Support.LIKELY,
        chosen=f"that of keras.applications.{found.module}",
        evidence=found.evidence,
        remedy=f"To confirm it, pass --custom-objects tensorflow.keras.applications.{found.module}.",
        needs="--custom-objects",
    )
    return f"keras.applications.{module}.preprocess_input", decision


def _names_in(scopes: Iterable[str]) -> set[str]:
    """A layer's name ends a scope. It may have slashes of its own, and a number that tracing added."""
    paths = [scope.split("/") for scope in scopes]
    ends = {"/".join(parts[-length:]) for parts in paths for length in (1, 2, 3)}
    unnumbered = {_NUMBER.sub("", end) for end in ends}
    return set(map(plain_name, ends | unnumbered))


def _recognise(names: set[str], shapes: Collection[Shape]) -> Recognised | None:
    joined = " ".join(names)
    modules = {module for module, family in FAMILIES.items() if family.marker in joined}
    fits = []
    for network in NETWORKS.values():
        if network.module in modules:
            with contextlib.suppress(tracing.Untraceable):
                fits.append(_fit(network, names, Counter(shapes)))
    fits = [fit for fit in fits if fit.is_enough]
    if not fits:
        return None
    best = max(fits, key=lambda fit: fit.rank)
    if any(fit.mode != best.mode and fit.is_apart_from(best) for fit in fits):
        return None
    network, mode = best.network, best.mode
    if mode == "none" and not any(map(_SCALING.fullmatch, names)):
        if network.module not in _WITHOUT_SCALING:
            return None
        mode = _WITHOUT_SCALING[network.module]
    evidence = f"{len(best.found)} of its layers have the names of those of keras.applications.{network.name}"
    return Recognised(network.name, network.module, mode, network.size, evidence)


class _Fit(NamedTuple):
    """How much of a network is in a model."""

    network: Network
    found: set[str]
    missing: set[str]
    """The names of its layers that the model has, and lacks."""
    shapes: int
    """How many shapes of its weights the model has."""

    @property
    def mode(self) -> Mode:
        return FAMILIES[self.network.module].mode

    @property
    def is_enough(self) -> bool:
        """People often cut off the last blocks."""
        return len(self.found) > len(self.missing)

    @property
    def rank(self) -> tuple[int, int]:
        return len(self.found) - len(self.missing), self.shapes

    def is_apart_from(self, other: _Fit) -> bool:
        return 2 * len(self.found & other.found) < min(len(self.found), len(other.found))


def _fit(network: Network, names: set[str], shapes: Counter[Shape]) -> _Fit:
    graph = tracing.trace(network, {"weights": None, "include_top": False}, "channels_last")
    weights = {layer: layer.weight_shapes() for layer in graph.layers}
    # The other layers have changed more between releases, and leave fewer traces in a graph.
    telling = [layer for layer in graph.layers if weights[layer] or layer.kind == "Concatenate"]
    own = {plain_name(layer.name) for layer in telling if layer.name}
    own_shapes = Counter(shape for layer in graph.layers for shape in weights[layer])
    return _Fit(network, own & names, own - names, (own_shapes & shapes).total())

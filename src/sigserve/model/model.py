"""A model as read from any format, broken or not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sigserve.model.decision import Decision, Support
from sigserve.model.dtypes import DType
from sigserve.model.format import Format
from sigserve.model.graph import Graph, Tensor, node_name
from sigserve.model.signature import INIT_OP_KEY, TRAIN_OP_KEY, Signature, read_signature
from sigserve.protos.core import MetaGraphDef
from sigserve.text import quoted

if TYPE_CHECKING:
    from sigserve.model.layer_outputs import LayerOutput
    from sigserve.model.layers import LayerSummary

SERVE_TAG = "serve"
PACKED_RECIPE_KEY = "sigserve.recipe"
"""The name of `Model.packed_recipe` in the metadata of an ONNX or TF Lite file."""
_LISTED_MODELS = 8


@dataclass(frozen=True)
class Location:
    """Where a model was found."""

    given: Path
    """What the user pointed at."""
    file: Path
    """The file that holds the graph, or failing that the one that shows that a model is here."""
    checkpoint: str | None = None
    """The prefix of the weights, where the format does not fix it."""
    archive: Path | None = None
    member: str = ""
    """The path of `file` inside `archive`."""
    scratch: object = field(default=None, compare=False, repr=False)
    """Keeps unpacked files alive for as long as the location is."""
    decisions: tuple[Decision, ...] = field(default=(), compare=False, repr=False)
    """What was chosen on the way from `given` to these files."""

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def version(self) -> int | None:
        return version_number(self.folder.name)

    def with_decision(self, decision: Decision) -> Location:
        return replace(self, decisions=(*self.decisions, decision))

    def chosen_among(self, models: Sequence[Location], support: Support, evidence: str) -> Location:
        """This location, with the decision that it is the one that is meant among those of its folder."""
        others = [each.file.name for each in models if each != self]
        decision = Decision(
            rule="wrong-path",
            question=f"{self.folder} holds {len(models)} models.",
            support=support,
            chosen=quoted([self.file.name]),
            evidence=evidence,
            alternatives=tuple(others[-_LISTED_MODELS:]),
            remedy="Give a model's own path to choose it.",
        )
        return self.with_decision(decision)

    def __str__(self) -> str:
        return f"{self.archive}!{self.member}" if self.archive else str(self.file)

    def in_user_terms(self, message: str) -> str:
        """Replace the paths of unpacked files by their places in the archive."""
        if self.archive is None:
            return message
        root = str(self.file).removesuffix(self.member.rpartition("!")[2])
        return message.replace(root, f"{self.archive}!").replace(root.rstrip("/"), str(self.archive))


def version_number(name: str) -> int | None:
    """The version that a folder name stands for."""
    is_number = name.isascii() and name.isdigit() and len(name) < 100
    return int(name) if is_number and int(name) < 2**63 else None  # the stock server has an int64


class StoredTensor(NamedTuple):
    """One entry of a checkpoint."""

    dtype: DType
    shape: tuple[int, ...]


class Damage(NamedTuple):
    """Bytes of a checkpoint that are lost. With no `tensors` listed, all of them are."""

    rule: str
    file: Path
    description: str
    tensors: tuple[str, ...] = ()


@dataclass
class Checkpoint:
    """The files that hold a model's weights, and what their index lists."""

    prefix: str
    """What the restore op is fed; a pattern for the shards of a V1 checkpoint."""
    version: int
    files: list[Path]
    tensors: dict[str, StoredTensor] = field(default_factory=dict)
    damage: list[Damage] = field(default_factory=list)
    lost: set[str] = field(default_factory=set)
    """Damaged tensors that the model was made to do without."""
    renamed: dict[Path, Path] = field(default_factory=dict)
    """For a data file that is missing, the file that has its content."""


class Asset(NamedTuple):
    """A file whose path is fed to `tensor` while the model loads."""

    tensor: str
    name: str
    """Its path under `assets/`."""
    path: Path


class BundleSignature(NamedTuple):
    """A SessionBundle signature in its own terms. The default one has no name."""

    name: str | None
    kind: str
    bindings: Mapping[str, str]


class Traits(NamedTuple):
    """How calls of a signature behave, for a model that has no TensorFlow graph to show it."""

    goes_by_shapes: bool = True
    """The values of a request cannot make a call slow."""
    may_never_finish: bool = False
    is_random: bool = False
    why_not_joined: str | None = None
    """Empty if requests were shown to keep apart in one call. None if nothing is known of that."""
    has_ties: bool = False
    """Its runner can say which rows lie near a tie."""
    input_shapes: Mapping[str, tuple[int, ...]] = {}
    """By tensor, also where the signature leaves the rank open."""


class OnnxForm(NamedTuple):
    """A signature as an ONNX file, which a GPU can run."""

    file: Path
    inputs: Sequence[str]
    """ONNX's names, in the signature's order."""
    outputs: Sequence[str]
    has_ties: bool = False
    """There is one more output, which flags the rows that lie near a tie."""


@dataclass
class Model:
    """Repairs change `meta_graph` and the fields after it in memory, then call `changed`."""

    location: Location
    format: Format
    stored_graphs: list[MetaGraphDef]
    meta_graph: MetaGraphDef
    checkpoint: Checkpoint | None = None
    assets: list[Asset] = field(default_factory=list)
    init_op: str | None = None
    manifest: list[BundleSignature] = field(default_factory=list)
    is_text: bool = False
    skipped_field: str | None = None
    """Set when a text file had fields that this TensorFlow does not know."""
    op_modules: list[str] = field(default_factory=list)
    op_libraries: list[Path] = field(default_factory=list)
    broken_signatures: dict[str, str] = field(default_factory=dict)
    """Why each of these cannot be run."""
    decisions: list[Decision] = field(default_factory=list)
    """What the readers chose, where the files can be read in more than one way."""
    starts_at_layer: bool = False
    """A flag has cut off its first layers, so the steps that were meant to come before them do not apply."""
    ends_at_layer: bool = False
    packed_recipe: bytes | None = None
    """The JSON of the recipe that `convert` has put into the model's own file."""

    traits: dict[str, Traits] = field(default_factory=dict)
    """By signature, from the reader of a format that is not read into a graph."""
    has_hidden_state: bool = False
    """Likewise: calls change variables that only its engine can reach."""

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.meta_graph.graph_def)

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        stored = self.meta_graph.signature_def
        keys = sorted(key for key in stored if key not in (INIT_OP_KEY, TRAIN_OP_KEY))
        return {key: read_signature(self.graph, key, stored[key]) for key in keys}

    @cached_property
    def derived(self) -> dict[str, dict[str, Any]]:
        """What was worked out for each signature, by topic, until the model changes."""
        return {}

    def changed(self) -> None:
        for name in ("graph", "signatures", "derived"):
            self.__dict__.pop(name, None)

    @property
    def tags(self) -> list[str]:
        return list(self.meta_graph.meta_info_def.tags)

    @property
    def restore_op(self) -> str | None:
        return node_name(self.meta_graph.saver_def.restore_op_name) or None

    def nodes_for(self, signature: Signature) -> set[str]:
        """The nodes that run when the signature is called. Fed nodes do not run."""
        needs: dict[str, set[str]] = self.derived.setdefault("needs", {})
        if signature.key not in needs:
            fed = signature.fed_nodes
            needs[signature.key] = self.graph.upstream(signature.fetched_nodes, fed) - fed
        return needs[signature.key]

    def traits_of(self, fetches: Collection[str]) -> list[Traits]:
        """Those of the signatures that give any of these tensors."""
        return [
            traits
            for key, traits in self.traits.items()
            if any(spec.tensor in fetches for spec in self.signatures[key].dense_outputs.values())
        ]

    def serving_nodes(self) -> set[str]:
        return set().union(*map(self.nodes_for, self.signatures.values()))

    def init_nodes(self) -> set[str]:
        return self.graph.upstream([self.init_op] if self.init_op else [])

    def loading_nodes(self) -> set[str]:
        restoring = [self.restore_op] if self.restore_op and self.checkpoint else []
        return self.init_nodes() | self.graph.upstream(restoring)

    def signatures_needing(self, names: set[str]) -> list[str]:
        return [key for key, signature in self.signatures.items() if names & self.nodes_for(signature)]

    def asset_nodes(self) -> set[str]:
        return {Tensor.parse(asset.tensor).node for asset in self.assets}

    def files_to_load(self) -> list[Path]:
        """What an engine reads when it loads the model."""
        files = list(self.checkpoint.files) if self.checkpoint else []
        files += [asset.path for asset in self.assets if asset.path.is_file()]
        files += self.op_libraries
        if self.format.engine:
            files.append(self.location.file)
        return files

    @property
    def engine(self) -> str | None:
        """The engine that runs it, if that is not TensorFlow."""
        return self.format.engine

    @property
    def source_format(self) -> str:
        """The name of the format that it was saved in, before any conversion."""
        return self.format.name

    @property
    def shares_state(self) -> bool:
        """Whether calls are known to change a state that is kept elsewhere, for other callers too."""
        return False

    def verify_files(self) -> None:
        """Raise UnreadableModel unless the files have the checksums that the model lists for them."""

    def op_counts(self) -> Counter[str]:
        return Counter(op for body in self.graph.bodies() for op in body.ops.values())

    def onnx_forms(self) -> dict[str, OnnxForm]:
        """By signature, for a format that holds ONNX files."""
        return {}

    def written_by(self) -> str | None:
        """The program that wrote the file, if that was not TensorFlow."""
        return None

    # A format whose files hold no graph, only what it takes to build one, overrides the rest.

    @property
    def needs_build(self) -> bool:
        """Whether `meta_graph` holds only signatures, until `engines.open.ensure_graph` builds the graph."""
        return False

    def source_files(self) -> list[Path]:
        """The user's files that make up the model. If one of them changes, so has the model."""
        return [self.location.file, *self.files_to_load()]

    def build_options(self) -> list[str] | None:
        """With `source_files`, all that decides which graph is built. None if the graph is stored."""
        return None

    def declared_layers(self) -> list[LayerOutput] | None:
        """The outputs of the layers, where no graph is needed to list them."""
        return None

    def layer_summary(self) -> LayerSummary | None:
        """None unless the model was saved as layers."""
        return None

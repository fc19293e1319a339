"""A model on a server as a `Model` and a `Runner`, so that it is run and scored like any other."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sigserve.codecs.arrays import Array
from sigserve.doctor.overrides import Overrides, as_flags
from sigserve.engines.remote.connection import Connection, connect
from sigserve.engines.remote.options import ClientOptions
from sigserve.engines.remote.profile import RecipeProfile, SignatureProfile
from sigserve.errors import InputError, ModelError
from sigserve.model.features import Content
from sigserve.model.format import Format
from sigserve.model.model import Location, Model, Traits
from sigserve.model.signature import DEFAULT_KEY, Signature, TensorSpec
from sigserve.protos.core import MetaGraphDef
from sigserve.recipes.baked import baked_input
from sigserve.recipes.choices import RECIPE_KEY, RecipeChoices, flag_for
from sigserve.recipes.discovery import Discovery
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.recipe import Recipe
from sigserve.text import did_you_mean, quoted

SERVER = Format(
    name="server",
    title="a model on a server",
    engine="server",
    runner="sigserve.engines.remote.served:ServedRunner",
    is_sealed=True,
)
_FOR_SERVERS_RECIPE = frozenset({"raw", "scaled"})


@dataclass(frozen=True)
class _OnServer(Location):
    """Its `file` can have no neighbours, so that no file of this machine is taken for a side file."""

    address: str = ""

    def __str__(self) -> str:
        return self.address


class ServedModel(Model):
    """It has signatures and no graph. Their tensors are numbered here, since a recipe's have no names."""

    def __init__(self, connection: Connection, default: str | None = None) -> None:
        """`default` is the key of the signature that is used as the default."""
        graph = MetaGraphDef(signature_def=connection.signature_defs.signature_def)
        nowhere = Path(os.devnull, "server", "models", "model", "none")
        location = _OnServer(nowhere, nowhere, address=str(connection.address))
        super().__init__(location, SERVER, [graph], graph)
        self.connection = connection
        self.as_served = dict(self.signatures)
        self.owners: dict[str, tuple[str, str]] = {}
        """For each tensor, the server's key of its signature, and its key in that."""
        self.keys = {key: key for key in self.as_served}
        """The server's key for each signature."""
        if default and default not in self.keys:
            hint = did_you_mean(default, self.keys)
            raise InputError(
                f"{location} has no signature {quoted([default])}. It has {quoted(self.keys)}.{hint}"
            )
        if default and default != RECIPE_KEY:
            self.keys[DEFAULT_KEY] = default
        numbered = {key: self._numbered(signature) for key, signature in self.as_served.items()}
        self.__dict__["signatures"] = {key: replace(numbered[own], key=key) for key, own in self.keys.items()}
        for key in self.keys:
            self._take_profile(key)

    def _numbered(self, signature: Signature) -> Signature:
        def numbered(key: str, spec: TensorSpec) -> TensorSpec:
            if spec.parts:
                return replace(
                    spec, parts={n: numbered(f"{key}/{n}", part) for n, part in spec.parts.items()}
                )
            tensor = f"served_{len(self.owners)}:0"
            self.owners[tensor] = signature.key, key
            return replace(spec, tensor=tensor)

        return replace(
            signature,
            inputs={key: numbered(key, spec) for key, spec in signature.inputs.items()},
            outputs={key: numbered(key, spec) for key, spec in signature.outputs.items()},
        )

    def _take_profile(self, key: str) -> None:
        known = self.profile_of(key)
        strings = [name for name, spec in self.signatures[key].inputs.items() if spec.dtype.kind == "string"]
        contents = {name: known.contents.get(name, Content()) for name in strings}
        self.derived.setdefault("contents", {})[key] = contents
        self.traits[key] = Traits(is_random=not known.is_steady)
        if known.why_broken:
            self.broken_signatures[key] = known.why_broken

    @property
    def shares_state(self) -> bool:
        return self.connection.has_state()

    def profile_of(self, key: str) -> SignatureProfile:
        return self.connection.profile.of(self.keys[key])

    def pinned(self) -> ServedModel:
        """The version that answers now, for calls that must all get the same one."""
        if self.connection.address.version is not None:
            return self
        connection = copy.copy(self.connection)
        connection.describe()
        return ServedModel(connection.pinned(), self.keys.get(DEFAULT_KEY))

    def recipe_for(self, overrides: Overrides) -> RecipeProfile | None:
        """The server's recipe, unless it has none or the flags put another in its place."""
        recipe, given = self.connection.profile.recipe, overrides.given().keys()
        if overrides.signature not in (None, RECIPE_KEY) or given & {"recipe", "no_recipe"}:
            return None
        recipe = recipe or self._baked_recipe()
        if recipe and (flags := sorted(map(flag_for, given - _FOR_SERVERS_RECIPE))):
            raise InputError(
                f"{self.location} has a recipe of its own, which {flags[0]} cannot change. Give the flag to "
                "`sigserve serve`, or give a --recipe file to run here in its place."
            )
        return recipe

    def _baked_recipe(self) -> RecipeProfile | None:
        """What `fix` has baked into a model is all that a stock server has."""
        takes = RECIPE_KEY in self.signatures and baked_input(self.signatures[RECIPE_KEY])
        return RecipeProfile(takes=takes, scales=True) if takes else None

    def discovery(self, recipe: RecipeProfile) -> Discovery:
        """The server's recipe, as a pipeline that has no steps to apply here."""
        if recipe.problem:
            return Discovery(takes=recipe.takes, problem=f"{self.location}: {recipe.problem}")
        pipeline = Pipeline(Recipe(signature=RECIPE_KEY), self.signatures[RECIPE_KEY])
        return Discovery(takes=recipe.takes, pipeline=pipeline)

    def digest(self) -> str:
        """Of what tells this model from another. Nothing secret goes into it."""
        named = ascii([str(self.connection.address), self.keys.get(DEFAULT_KEY)])
        signatures = self.connection.signature_defs.SerializeToString(deterministic=True)
        return hashlib.sha256(named.encode() + signatures).hexdigest()


class ServedRunner:
    """Closing it closes the model's connection."""

    def __init__(self, model: ServedModel, threads: int = 0, callers: int = 1) -> None:
        self._model = model

    def run(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None = None
    ) -> list[Array]:
        owners = self._model.owners
        signature = self._model.as_served[owners[fetches[0]][0]]
        inputs = {owners[tensor][1]: value for tensor, value in feeds.items()}
        outputs = self._call(signature, inputs)
        return [outputs[owners[tensor][1]] for tensor in fetches]

    def _call(self, signature: Signature, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self._model.connection.call(signature, inputs)

    def close(self) -> None:
        self._model.connection.close()


def open_served(url: str, overrides: Overrides, options: ClientOptions | None) -> ServedModel:
    for_reading = replace(overrides, signature=None, **vars(RecipeChoices()))
    if flags := as_flags(for_reading):
        raise InputError(
            f"{flags[0]} changes how a model's files are read, and a server has read them already."
        )
    connection = connect(url, options)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(connection.close)
        model = ServedModel(connection, overrides.signature)
        model.recipe_for(overrides)
        on_failure.pop_all()
    return model


def require_known_outputs(model: ServedModel) -> None:
    if model.connection.profile.changes_outputs:
        model.connection.close()
        raise ModelError(
            f"{model.location} has a postprocess hook, so its signatures do not say what it answers. Call it "
            "with curl, or serve it without the hook and pass --hooks here."
        )

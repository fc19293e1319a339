"""What a sigserve server tells of a version beside its signatures. TensorFlow Serving tells none of it.

It is `x-sigserve` in the model's OpenAPI document, and the JSON of the metadata field `sigserve` over gRPC.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.features import Content, Feature
from sigserve.recipes.discovery import RawKind

FORMAT_VERSION = 1
Kind = TypeVar("Kind", "Profile", "SignatureProfile", "RecipeProfile")


@dataclass(frozen=True, kw_only=True)
class SignatureProfile:
    """What the graph shows of one signature."""

    is_steady: bool = False
    """Whether the same input always gives the same answer."""
    why_not_joined: str | None = None
    """Why rows may not share a call. Empty if the graph allows it, and None if that is not known."""
    has_ties: bool = False
    """Whether a float's last digits, which a batch can change, may decide an output."""
    contents: Mapping[str, Content] = field(default_factory=dict)
    why_broken: str = ""


@dataclass(frozen=True, kw_only=True)
class RecipeProfile:
    """The recipe that the server applies to raw input."""

    takes: RawKind
    problem: str = ""
    """Why it cannot be used."""
    scales: bool = False
    """Whether it may change numbers, so that it matters whether they are raw."""
    keeps_rows: bool = True
    takes_all: bool = False
    """Whether the server was told that all input is raw."""

    def guess_for(self, has_names: bool) -> str:
        """What to say of a table that nobody has called raw or scaled. Its scaler is not at hand."""
        if not self.scales:
            return ""
        if not has_names:
            raise InputError(
                "The server's recipe scales raw numbers, and nothing shows whether these are raw. Pass --raw "
                "if they are, or --scaled if they are ready for the model."
            )
        return "The named columns are taken for raw, and go to the server's recipe. To settle it, pass --raw."


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The defaults stand for a server that tells nothing."""

    has_state: bool | None = None
    makes_draws: bool = False
    """Whether a request may ask for `samples` and a `seed`."""
    takes_seed_position: bool = False
    has_sequences: bool = False
    changes_outputs: bool = False
    """Whether a hook answers with other values than the signature's."""
    recipe: RecipeProfile | None = None
    signatures: Mapping[str, SignatureProfile] = field(default_factory=dict)

    def of(self, key: str) -> SignatureProfile:
        return self.signatures.get(key, SignatureProfile())


def to_json(profile: Profile) -> dict[str, Any]:
    def content(each: Content) -> dict[str, Any]:
        features = [feature._asdict() | {"dtype": feature.dtype.name} for feature in each.features]
        return each._asdict() | {"features": features}

    signatures = {
        key: vars(each) | {"contents": {name: content(held) for name, held in each.contents.items()}}
        for key, each in profile.signatures.items()
    }
    recipe = profile.recipe and vars(profile.recipe)
    return vars(profile) | {"version": FORMAT_VERSION, "recipe": recipe, "signatures": signatures}


def from_json(document: Any) -> Profile:
    """One that cannot be read tells nothing. Fields of later releases are left out."""
    try:
        if document["version"] != FORMAT_VERSION:
            return Profile()
        signatures = {
            key: _filled(SignatureProfile, each, contents=_contents(each))
            for key, each in document["signatures"].items()
        }
        recipe = document["recipe"] and _filled(RecipeProfile, document["recipe"])
        return _filled(Profile, document, recipe=recipe, signatures=signatures)
    except (LookupError, TypeError, AttributeError):
        return Profile()


def _filled(kind: type[Kind], document: Mapping[str, Any], **parsed: object) -> Kind:
    fields: dict[str, Any] = {**document, **parsed}
    return kind(**{each.name: fields[each.name] for each in dataclasses.fields(kind) if each.name in fields})


def _contents(signature: Mapping[str, Any]) -> dict[str, Content]:
    def feature(each: Mapping[str, Any]) -> Feature:
        shape = None if each["shape"] is None else tuple(each["shape"])
        return Feature(each["name"], dtypes.BY_NAME[each["dtype"]], shape, each["required"])

    return {
        key: Content(tuple(map(feature, each["features"])), each["decodes_image"], each["decodes_base64"])
        for key, each in signature["contents"].items()
    }

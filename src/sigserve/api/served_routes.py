"""Whether a call to a server is raw and goes to the server's recipe, or is what the model itself takes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from sigserve.api.run_routes import Route, Router
from sigserve.codecs import single_rows
from sigserve.doctor.overrides import Overrides
from sigserve.engines.remote.profile import RecipeProfile
from sigserve.engines.remote.served import ServedModel
from sigserve.model.signature import DEFAULT_KEY
from sigserve.probing.feeds import fit_calls
from sigserve.recipes import raw_values
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.recipes.discovery import Discovery


class ServedRouter(Router):
    """Its pipeline has no steps, since the server applies them."""

    def __init__(self, model: ServedModel, overrides: Overrides, recipe: RecipeProfile) -> None:
        super().__init__(model, overrides)
        self._recipe = recipe
        self._found = model.discovery(recipe)

    @cached_property
    def found(self) -> Discovery:
        return self._found

    @cached_property
    def for_prepared_input(self) -> None:
        return None

    def route(self, inputs: Any, signature: str | None = None) -> Route | None:
        is_asked = RECIPE_KEY in (signature, self._overrides.signature) or self._overrides.raw
        if signature not in (None, RECIPE_KEY) or (self._overrides.scaled and not is_asked):
            return None
        raw: dict[str, Any] | None = None
        if inputs is not None and self._recipe.takes == "table":
            raw = self._columns(inputs, is_asked)
        elif inputs is not None and self._recipe.takes != "tensor":
            items = raw_values.files_or_text(inputs, self._recipe.takes == "image")
            raw = dict.fromkeys(self.found.require().signature.inputs, items) if items else None
        if raw is None and not is_asked:
            return None
        pipeline = self.found.require()
        if raw is None:
            return Route(pipeline, fit_calls(self._model, pipeline.model_signature, inputs))
        return Route(pipeline, single_rows.fit_calls(pipeline.model_signature, {}, raw))

    def _columns(self, inputs: Any, is_asked: bool) -> dict[str, Any] | None:
        own = self._model.signatures.get(DEFAULT_KEY)
        own_keys = set(own.inputs if own else ())
        value = raw_values.unwrapped(inputs, own_keys)
        is_addressed = value is not inputs or (isinstance(inputs, Mapping) and inputs.keys() <= own_keys)
        table = raw_values.as_table(value)
        if table is None:
            return None
        if not (is_asked or self._recipe.takes_all):
            if is_addressed and set(table.names) <= own_keys:
                if self._recipe.scales:
                    self.say("The numbers go to the model as they are. If they are raw, pass --raw.")
                return None
            if guess := self._recipe.guess_for(bool(table.names)):
                self._guess(guess)
            if not table.names and own and table.width == raw_values.width_of(own):
                return None
        return raw_values.fit_table(table, self.found.require().signature)

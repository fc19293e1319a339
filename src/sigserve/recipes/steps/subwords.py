"""From a sentence to the inputs of a Transformer, through the `tokenizers` library."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from sigserve.model import dtypes
from sigserve.recipes.step import RecipeError, Specs, Step, Values, rows_of
from sigserve.recipes.steps.text import TEXT, check_size, check_text, sentences
from sigserve.system import installation
from sigserve.text import count, quoted, shorten

# Each input of the model, with the attribute of an Encoding that holds it.
_RESULTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_DIRECTIONS = {"pre": "left", "post": "right"}


@dataclass(frozen=True, kw_only=True)
class Subwords(Step):
    """A tokenizer of Hugging Face. It cuts and pads by itself, since it must keep its special tokens."""

    name = "subwords"
    definition: object
    """The content of a `tokenizer.json`."""
    length: int | None = None
    """None is the length of the longest text of the call."""
    longest: int | None = None
    """Without a `length`, where texts are cut."""
    padding: Literal["pre", "post"] = "post"
    truncating: Literal["pre", "post"] = "post"
    pad_id: int = 0

    def __post_init__(self) -> None:
        if any(size is not None and size < 3 for size in (self.length, self.longest)) or self.pad_id < 0:
            raise RecipeError('The lengths of "subwords" must be 3 or more, and its "pad_id" 0 or more.')

    def describe(self) -> str:
        padded = f", padded to {count(self.length, 'token')}" if self.length else ""
        return f"split the text into subwords{padded}"

    def takes(self) -> Specs:
        return {TEXT: rows_of(dtypes.STRING)}

    def gives(self, given: Specs) -> Specs:
        if len(given) != 1:
            raise RecipeError(f"A tokenizer takes one text, and is given {quoted(given)}.")
        check_text(*given.values())
        installation.require("tokenizers", "The model's tokenizer", RecipeError)
        return dict.fromkeys(_RESULTS, rows_of(dtypes.INT32, self.length or -1))

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(json.dumps(self.definition))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if limit := self.length or self.longest:
            tokenizer.enable_truncation(limit, direction=_DIRECTIONS[self.truncating])
        return tokenizer

    def apply(self, values: Values) -> Values:
        import numpy as np

        [array] = values.values()
        encodings = self._encode(sentences(array))
        length = self.length or max(map(len, encodings), default=0) or 1
        check_size(len(encodings), length)
        for encoding in encodings:
            encoding.pad(length, direction=_DIRECTIONS[self.padding], pad_id=self.pad_id)
        return {
            key: np.array([getattr(encoding, part) for encoding in encodings], np.int32).reshape(-1, length)
            for key, part in _RESULTS.items()
        }

    def _encode(self, texts: list[str]) -> list[Any]:
        # One at a time, since the threads of `encode_batch` do not survive a fork.
        try:
            return [self._tokenizer.encode(text) for text in texts]
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # the library raises plain Exception, and Rust's panics are not one
            source = self.evidence or "the tokenizer"
            cause = f"The tokenizers library cannot use {source}: {shorten(str(error))}."
            raise RecipeError(f"{cause} Save the tokenizer again.") from error

"""What a reader of tables is told, and what it tells the user."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from sigserve.codecs.csv.names import fold
from sigserve.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices for reading files, and what the job looks for in them.

    The names of the fields go into the digest that --resume compares, so they are part of a stored format.
    """

    REMEDIES: ClassVar[dict[str, str]] = {
        "encoding": "Choose with --encoding.",
        "titles": "Choose with --header.",
        "header": "Pass --header {line} if it is the header, or --header 0 if there is none.",
        "thousands": "Choose with --decimal.",
    }
    """How the user settles each kind of guess."""

    sheet: str | None = None
    header: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    strict: bool = False
    expected: frozenset[str] = frozenset()
    """Folded names that show which line is the header."""
    needed: frozenset[str] | None = None
    """Folded names of the only columns that are used, once that is known."""
    floats: frozenset[str] = frozenset()
    """Those of them that feed nothing but floats, so that their text is of no use."""
    takes_text: bool = False
    """Whether a .txt file has a text on each line. It is no part of the digest."""

    def needs(self, name: str) -> bool:
        return self.needed is None or fold(name) in self.needed

    def guess(self, sentence: str) -> str:
        """The sentence that announces a guess. With --strict, it is raised instead."""
        if self.strict:
            raise InputError(f"--strict refuses this guess: {sentence}")
        return sentence


class WithoutFlags(ReadOptions):
    """For a command that has no flags for reading, so that the file itself must change."""

    REMEDIES: ClassVar[dict[str, str]] = {
        "encoding": "Save it as UTF-8.",
        "titles": "Remove that, or put a line of names right above the rows.",
        "header": "Start the table with a line of the columns' names, in words.",
        "thousands": "Save it with commas between cells, decimal points, and no thousands separators.",
    }


class Unannounced(WithoutFlags):
    """For a reader that cannot warn the user, such as a server."""

    def guess(self, sentence: str) -> str:
        raise InputError(f"{sentence} Nothing is guessed here, though `sigserve score` would warn and go on.")


class Note(NamedTuple):
    """Something to tell the user. Only the first on each topic is shown."""

    topic: str
    text: str

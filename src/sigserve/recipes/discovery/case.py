"""Everything that is known about one model's recipe, and the rules for weighing it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from sigserve.errors import SigserveError, UnreadableModel
from sigserve.formats.read import read_model
from sigserve.model.decision import Decision, Support
from sigserve.model.model import Location, Model
from sigserve.model.signature import Signature
from sigserve.recipes.choices import NO_FILE, RecipeChoices, flag_for
from sigserve.recipes.clues import Clues
from sigserve.recipes.discovery import sources
from sigserve.recipes.discovery.ends import Ends, ends_of
from sigserve.recipes.discovery.neighbours import places_near, telling_words, words_of
from sigserve.recipes.discovery.scripts.evidence import Scripts
from sigserve.recipes.side_file_names import side_file_paths
from sigserve.recipes.step import RecipeError

Built = TypeVar("Built")
MOST_RIVALS_READ = 8


@dataclass(frozen=True)
class Role:
    """One job that a side file can have."""

    choice: str
    """The field of `RecipeChoices` that names the file."""
    clue: str
    """The field of `Clues` that such a file sets."""
    expected: Any
    """What `read_side_file` is told to expect."""
    usual_names: str
    is_for_outputs: bool = False

    @property
    def flag(self) -> str:
        return flag_for(self.choice)


LABELS = Role("labels", "labels", "labels", r"label\w*|class\w*|categories", is_for_outputs=True)
TOKENIZER = Role("tokenizer", "tokenizer", "tokenizer", r"token\w*|vocab\w*|words?")
SCALER = Role("scaler", "table", "table", r"\w*scal[ae]r\w*|sc|preprocess\w*|pipeline|transformer")
TARGET = Role(
    "target_scaler", "target", "table", r"y|y_?scaler|scalery|target|out|output", is_for_outputs=True
)


class Unsettled(RecipeError):
    """Nothing favours one reading, so the user is asked."""

    def __init__(self, question: str, remedy: str, alternatives: tuple[str, ...] = ()) -> None:
        choices = f" Alternatives: {'; '.join(alternatives)}." if alternatives else ""
        super().__init__(f"{question} {remedy}{choices}")


@dataclass(frozen=True)
class SideFile:
    """A file near the model, with one thing that it says or else why it was refused."""

    path: Path
    clues: Clues
    refusal: RecipeError | None = None
    distance: int = 0
    """0 for the nearest folder that is searched."""
    rivals: tuple[Location, ...] = ()
    """The other models that it could be for."""

    def is_named_for(self, role: Role) -> bool:
        """By the file's name, or by the key under which it holds this thing."""
        words = words_of(f"{self.path.stem} {self.clues.evidence.partition(self.path.name)[2]}")
        return any(re.fullmatch(role.usual_names, word) for word in words)


@dataclass
class Case:
    """The evidence on one signature. It collects the guesses that are made, and the files that are used."""

    model: Model
    signature: Signature
    choices: RecipeChoices
    layer_sizes: frozenset[int] | None = None
    """If set, scripts are known by these widths of their layers, and not by the model's name."""
    guesses: list[Decision] = field(default_factory=list)
    used: list[Path] = field(default_factory=list)
    clues_in_use: list[Clues] = field(default_factory=list)
    used_choices: set[str] = field(default_factory=set)
    scripted: list[Clues] = field(default_factory=list)
    """The settings that were taken from scripts."""

    @cached_property
    def scripts(self) -> Scripts:
        return Scripts(self.model.location, self.choices, self.layer_sizes)

    @cached_property
    def ends(self) -> Ends:
        return ends_of(self.model, self.signature)

    @cached_property
    def files(self) -> list[SideFile]:
        found = list(_read(self.model.location.file, 0)) if self.model.format.is_lite else []
        own_file = os.path.abspath(self.model.location.file)
        places = places_near(self.model.location)
        folders = [(place, place.folder) for place in places]
        folders += [(place, folder) for place in places for folder in place.side_folders()]
        for distance, (place, folder) in enumerate(folders):
            paths = [path for path in side_file_paths(folder) if str(path) != own_file]
            read = [file for path in paths for file in _read(path, distance)]
            others = place.other_models() if read else {}
            for file in read:
                if (rivals := place.rivals_for(file.path, others)) is not None:
                    found.append(replace(file, rivals=tuple(rivals)))
        return _with_encoders_joined(found)

    @cached_property
    def inferred(self) -> list[Clues]:
        """What the sources other than flags and side files say."""
        return [each for source in sources.SOURCES for each in source(self.model, self.signature, self.ends)]

    @cached_property
    def model_words(self) -> set[str]:
        return _model_words(self.model.location)

    def guess(self, question: str, chosen: str, evidence: str, remedy: str) -> None:
        self.guesses.append(
            Decision(
                rule="recipe",
                question=question,
                support=Support.LIKELY,
                chosen=chosen,
                evidence=evidence,
                remedy=remedy,
            )
        )

    def setting(self, name: str, *own: Clues) -> Clues | None:
        """The best source for a field of `Clues`: a flag, a side file that is in use, or another source."""
        for clues in sources.flag_clues(self.choices):
            if getattr(clues, name) is not None:
                self.used_choices.add("pixel_range" if name == "pixels" else name)
                return clues
        # A file with nothing but a length or the names of columns has no size by which it could be chosen.
        loose = [file.clues for file in self.files if not file.rivals and _is_loose(file.clues)]
        ranked = (*own, *self.clues_in_use, *loose, *self.scripted)
        known = (each for each in ranked if getattr(each, name) is not None)
        return next(known, None) or next((c for c in self.inferred if getattr(c, name) is not None), None)

    def choose(
        self,
        role: Role,
        build: Callable[[Clues], Built],
        admits: Callable[[SideFile], bool] = lambda file: True,
    ) -> Built | None:
        """Build from the one source that has this role and fits. `build` raises RecipeError for a misfit."""
        if named := getattr(self.choices, role.choice):
            self.used_choices.add(role.choice)
            return None if named == NO_FILE else self._from_flag(role, Path(named).expanduser(), build)
        fitting: list[tuple[SideFile, Built, list[Decision]]] = []
        misfits = []
        for file in filter(admits, self.files):
            earlier = len(self.guesses)
            try:
                if file.refusal and file.is_named_for(role):
                    raise file.refusal
                if getattr(file.clues, role.clue) is not None:
                    fitting.append((file, build(file.clues), self.guesses[earlier:]))
            except RecipeError as error:
                if isinstance(error, Unsettled) or _is_surely_meant(file, role):
                    misfits.append(error)
            del self.guesses[earlier:]
        if fitting:
            best = min(_rank(file) for file, _, _ in fitting)
            (file, built, guesses), *others = (each for each in fitting if _rank(each[0]) == best)
            if differing := [other for other, other_built, _ in others if other_built != built]:
                self._ask_which(role, [file, *differing])
            self.guesses += guesses
            self.adopt(file, role)
            return built
        if misfits:
            if not isinstance(misfits[0], Unsettled):
                misfits[0].advise(
                    f"Give the right file with {role.flag} FILE, or pass {role.flag} {NO_FILE}."
                )
            raise misfits[0]
        return next((build(each) for each in self.inferred if getattr(each, role.clue) is not None), None)

    def adopt(self, file: SideFile, role: Role) -> None:
        """Take a file that fits as this model's, unless it could as well be another's."""
        question = f"Nothing says that {file.path.name} is for {self.model.location.file.name}."
        remedy = f"If it is, pass {role.flag} {shlex.quote(str(file.path))}; if not, {role.flag} {NO_FILE}."
        if twin := next((each for each in file.rivals[:MOST_RIVALS_READ] if self._is_twin(each, role)), None):
            raise Unsettled(f"{question} It fits {twin} as well.", remedy)
        if file.rivals or file.clues.support is not Support.CERTAIN:
            self.guess(question, f"it for the {role.choice.replace('_', ' ')}", "its size fits", remedy)
        self.used.append(file.path)
        self.clues_in_use.append(file.clues)

    def _from_flag(self, role: Role, path: Path, build: Callable[[Clues], Built]) -> Built:
        from sigserve.recipes import side_files

        if not path.is_file():
            raise RecipeError(f"{role.flag} names {path}, and there is no such file.")
        # As it was found beside the model, a scaler has the encoders of its columns.
        near = [
            file.clues for file in self.files if role is SCALER and file.path == Path(os.path.abspath(path))
        ]
        for clues in [*near, *side_files.read_side_file(path, role.expected)]:
            if getattr(clues, role.clue) is not None:
                self.used.append(path)
                return build(replace(clues, support=Support.CERTAIN))
        raise RecipeError(f"{role.flag} names {path}, which holds no {role.choice.replace('_', ' ')}.")

    def _ask_which(self, role: Role, files: list[SideFile]) -> NoReturn:
        raise Unsettled(
            f"{len(files)} files fit as the {role.choice.replace('_', ' ')}, and they differ.",
            f"Choose one with {role.flag}.",
            tuple(f"{role.flag} {shlex.quote(str(file.path))}" for file in files),
        )

    def is_another(self, rival: Location) -> bool:
        """Whether its name says that it is not this model in another state, as `best_model` is of `model`."""
        return _model_words(rival) != self.model_words

    def _is_twin(self, rival: Location, role: Role) -> bool:
        """Whether it is another model with the same sizes where the file matters."""
        if not self.is_another(rival):
            return False
        try:
            signatures = read_model(rival).signatures.values()
        except UnreadableModel as error:
            return error.rule == "needs-tensorflow"  # its sizes are unknown, so they may be the same
        except SigserveError:
            return False
        return not signatures or _sizes(self.signature, role) in (_sizes(each, role) for each in signatures)


def _read(path: Path, distance: int) -> Iterator[SideFile]:
    from sigserve.recipes import side_files  # the readers take a tenth of the time of `show` to import

    try:
        yield from (SideFile(path, clues, None, distance) for clues in side_files.read_side_file(path))
    except RecipeError as error:
        yield SideFile(path, Clues(evidence=path.name), error, distance)


def _with_encoders_joined(files: list[SideFile]) -> list[SideFile]:
    """The encoders of single columns become part of their scaler, and are then not taken for labels."""
    if not files:
        return []
    from sigserve.recipes import side_files

    joined = side_files.join_encoders([file.clues for file in files])
    by_clues = {id(file.clues): file for file in files}

    def file_of(clues: Clues) -> SideFile:
        tables = (file for file in files if file.clues.columns or file.clues.table)
        scalers = (file for file in tables if clues.evidence.startswith(file.clues.evidence))
        return by_clues.get(id(clues)) or next(scalers)

    return [replace(file_of(clues), clues=clues) for clues in joined]


def _is_surely_meant(file: SideFile, role: Role) -> bool:
    """Whether it is an error that the file does not fit. Otherwise it is taken to be for something else."""
    if file.rivals:
        return False
    if file.clues.support is not Support.CERTAIN:
        return role in (TOKENIZER, SCALER) and file.is_named_for(role)
    is_ambiguous = file.clues.labels is not None and bool(file.clues.tokenizer or file.clues.table)
    return file.is_named_for(role) or not (is_ambiguous or role is TARGET)


def _is_loose(clues: Clues) -> bool:
    says = clues.length or clues.padding or clues.truncating or clues.columns
    return bool(says) and not (clues.tokenizer or clues.table)


def _rank(file: SideFile) -> tuple[bool, bool, int]:
    return file.clues.support is not Support.CERTAIN, bool(file.rivals), file.distance


def _model_words(location: Location) -> set[str]:
    folder = Path(os.path.abspath(location.folder))
    named = folder.parent if location.version is not None else folder
    return telling_words(location.file) | telling_words(named)


def _sizes(signature: Signature, role: Role) -> list[tuple[int, ...]]:
    specs = signature.outputs if role.is_for_outputs else signature.inputs
    return sorted((spec.shape or ())[1:] for spec in specs.values())

"""Answer the calls of a bundle's signature: with a build that was verified on their like, or an error."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines import registry
from sigserve.engines.bundle import builds, refusals, samples
from sigserve.engines.bundle.builds import Loaded
from sigserve.engines.bundle.examples import ExampleParser
from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.formats.bundle.manifest import Program, Sample
from sigserve.formats.bundle.model import Bundle
from sigserve.model import dtypes
from sigserve.text import one_line, quoted, shorten

Shapes = tuple[tuple[int, ...], ...]
_MOST_KNOWN_SHAPES = 4096
_REPLAY_SECONDS = 600.0


class LoadedProgram:
    """The build for small batches is loaded at once, and the others when a request needs one.

    A second engine adds a quarter to a small server's memory, and few servers get a batch that needs it.
    None answers anybody before it has given TensorFlow's answers to the samples.
    """

    def __init__(self, bundle: Bundle, program: Program, threads: int, callers: int) -> None:
        self._folder, self._checksums = bundle.location.folder, bundle.checksums
        self._place, self._program = bundle.location.in_user_terms(str(self._folder)), program
        self._threads, self._callers = threads if callers == 1 else 1, callers
        self._parser = ExampleParser(program.parser) if program.parser else None
        self.outputs, self.has_ties = tuple(program.outputs), program.builds[0].has_ties
        self.dtypes = {name: dtypes.BY_NAME[bundle.stored.tensors[name].dtype] for name in program.fed}
        own = [each for each in bundle.signatures.values() if bundle.program_of(each) is program]
        keys = {spec.tensor: key for each in own[:1] for key, spec in each.dense_inputs.items()}
        self._names = [f"Input {quoted([keys.get(name, name)])}" for name in program.inputs]
        self._loaded: dict[tuple[int, int], Loaded | ModelError] = {}
        self._loading = threading.Lock()
        self._choices: dict[Shapes, list[tuple[int, int]]] = {}
        self._empty: dict[Shapes, list[Array] | str] = {}
        for sample in program.samples:
            if sample.is_empty:
                values, expected = self._read(sample)
                self._empty[tuple(value.shape for value in values)] = sample.error or expected
        for tier in program.tiers:
            if tier.build == program.tiers[0].build:
                self._load((tier.build, self._threads if tier.is_threaded else 1), is_verified=True)

    def _values(self, feeds: Mapping[str, Array]) -> list[Array]:
        if self._parser:
            self._require_types(feeds)
            feeds = {**feeds, **self._parser.parse(feeds)}
        return [feeds[name] for name in self._program.inputs]

    def _read(self, sample: Sample) -> tuple[list[Array], list[Array]]:
        outputs = () if sample.error else self.outputs
        feeds, expected = samples.read_sample(
            self._checksums.verified(sample.file), list(self.dtypes), outputs
        )
        return self._values(feeds), expected

    def _load(self, choice: tuple[int, int], is_verified: bool = False) -> Loaded:
        """`choice` is the number of a build, and that of its threads."""
        with self._loading:
            if choice not in self._loaded:
                try:
                    self._loaded[choice] = self._replayed(*choice, is_verified)
                except ModelError as error:
                    self._loaded[choice] = error
        loaded = self._loaded[choice]
        if isinstance(loaded, ModelError):
            raise ModelError(loaded.message, loaded.code)
        return loaded

    def _replayed(self, number: int, threads: int, is_verified: bool) -> Loaded:
        build = self._program.builds[number]
        title = registry.engine_named(build.engine).title
        remedy = (
            f"Install the release of {title} that `sigserve show` names for the bundle, or convert the "
            "model again on a machine like this one."
        )
        for name in [] if is_verified else self._checksums.names:
            if name.startswith(build.file):  # also its external data
                self._checksums.verified(name)
        try:
            loaded = builds.load(build, self._folder / build.file, threads, self._callers)
        except Exception as error:  # each engine has errors of its own
            reason = one_line(shorten(str(error), 600))
            raise ModelError(
                f"{title} cannot load {build.file} of {self._place}: {reason} {remedy}"
            ) from error
        for sample in self._program.samples:
            values, expected = self._read(sample)
            shapes = [value.shape for value in values]
            if (
                sample.is_empty
                or builds.outside_shapes(build, shapes)
                or builds.outside_values(build, values)
            ):
                continue
            try:
                found: list[Array] | Exception = loaded(values, True, self._limit(_REPLAY_SECONDS)) or []
            except Exception as error:
                found = error
            if complaint := samples.difference(sample, expected, found, build.has_ties):
                raise ModelError(
                    f"{self._place} does not give TensorFlow's answers here, so it is not used. On "
                    f"{sample.file} of signature {quoted(self._program.signatures[:1])}, {title} "
                    f"{one_line(shorten(complaint, 600))}. {remedy}"
                )
        return loaded

    def _limit(self, timeout: float | None) -> float | None:
        return timeout if self._program.may_never_finish else None

    def _choose(self, shapes: Shapes) -> list[tuple[int, int]]:
        """The builds that take these shapes, with the fastest first."""
        program = self._program
        rows = shapes[0][0] if shapes and shapes[0] else 1
        tier = next((each for each in reversed(program.tiers) if rows >= each.fewest_rows), program.tiers[0])
        threads = self._threads if tier.is_threaded else 1
        numbers = dict.fromkeys([tier.build, *range(len(program.builds))])
        able = [number for number in numbers if not builds.outside_shapes(program.builds[number], shapes)]
        is_settled = shapes in self._empty or self._has_no_rows(shapes)
        choices = [] if is_settled else [(number, threads) for number in able]
        if len(self._choices) < _MOST_KNOWN_SHAPES:
            self._choices[shapes] = choices
        return choices

    def run(self, feeds: Mapping[str, Array], may_wait: bool, timeout: float | None) -> list[Array] | None:
        """All the outputs, and last the flags of ties if it has them. None if it would have to wait."""
        values = self._values(feeds)
        shapes = tuple([value.shape for value in values])
        failure: Exception | None = None
        choices = self._choices.get(shapes) or self._choose(shapes)
        for choice in choices:
            build = self._program.builds[choice[0]]
            if builds.outside_values(build, values):
                continue
            loaded = self._loaded.get(choice)
            if loaded is None or isinstance(loaded, ModelError):
                if not may_wait:
                    return None
                self._require_valid(feeds, values)
                try:
                    loaded = self._load(choice)
                except ModelError:
                    if choice == choices[-1]:
                        raise
                    continue
            try:
                results = loaded(values, may_wait, self._limit(timeout))
            except SigserveError as error:
                if error.code is not Code.INVALID_ARGUMENT:
                    raise
                failure = error
            except Exception as error:
                failure = error
            else:
                if results is not None and self.has_ties and not build.has_ties:
                    results.append(np.ones(1, np.float32))
                return results
        self._require_valid(feeds, values)
        if message := refusals.rows_error(self._program, values, self._names):
            raise InputError(message)
        if failure:
            raise InputError(refusals.engine_error(failure))
        return self._without_a_build(values, shapes, timeout) if may_wait else None

    def _require_types(self, feeds: Mapping[str, Array]) -> None:
        for position, (name, value) in enumerate(feeds.items()):
            wanted, sent = self.dtypes[name], arrays.dtype_of(value)
            if sent is not wanted:
                raise InputError(
                    f"Expects arg[{position}] to be {wanted.stock_name} but {sent.stock_name} is provided"
                )

    def _require_valid(self, feeds: Mapping[str, Array], values: Sequence[Array]) -> None:
        """Raise the error that TensorFlow is known to give."""
        self._require_types(feeds)
        stored = self._empty.get(tuple(value.shape for value in values))
        message = (
            stored if isinstance(stored, str) else refusals.shape_error(self._program, values, self._names)
        )
        if message := message or refusals.index_error(self._program.index_ranges, values):
            raise InputError(message)

    def _has_no_rows(self, shapes: Shapes) -> bool:
        return self._program.answers_no_rows and all(
            shape[:1] == (0,) and 0 not in shape[1:] for shape in shapes
        )

    def _without_a_build(self, values: Sequence[Array], shapes: Shapes, timeout: float | None) -> list[Array]:
        no_ties = [np.zeros(1, np.float32)] * self.has_ties
        if isinstance(stored := self._empty.get(shapes), list):
            return [value.copy() for value in stored] + no_ties
        if self._has_no_rows(shapes):  # some engines crash on an empty batch, so one row shows the shapes
            one_row = {
                name: _one_row(value) for name, value in zip(self._program.inputs, values, strict=True)
            }
            results = self.run(one_row, True, timeout) or []
            return [result[:0] for result in results[: len(self.outputs)]] + no_ties
        fitting = [each for each in self._program.builds if all(map(builds.fits, shapes, each.shapes))]
        unlike = builds.outside_shapes(fitting[-1], shapes) or builds.outside_values(fitting[-1], values)
        raise InputError(
            f"The request has {unlike}, and for such inputs the converted model does not give TensorFlow's "
            "answers. Only the original model can answer it."
        )


def _one_row(empty: Array) -> Array:
    filler = b"" if arrays.dtype_of(empty) is dtypes.STRING else 1
    return np.full((1, *empty.shape[1:]), filler, empty.dtype)

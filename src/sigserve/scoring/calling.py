"""Call the model on a group of rows, so that each row gets the answer that it would get alone."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sigserve.codecs import arrays, composite, tensor_proto, values
from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.options import Note
from sigserve.engines import runner
from sigserve.engines.drawing.drawer import Drawer, Position
from sigserve.engines.remote.draws import OnServer, drawer_for
from sigserve.engines.runner import Runner
from sigserve.errors import InputError
from sigserve.model import dtypes, shapes
from sigserve.model.model import Model
from sigserve.model.signature import TensorSpec
from sigserve.probing.draws import Sampling
from sigserve.scoring.columns.group import Group
from sigserve.scoring.plan import Plan
from sigserve.text import quoted, shorten

Joinable = Mapping[str, shapes.Shape] | None
"""The shapes of input, by tensor, for which rows are shown not to affect each other."""
_STATISTIC = TensorSpec("", dtypes.BY_NAME["float64"], None)


class Answer(NamedTuple):
    """The outputs of one call, and the positions of its rows in the chunk."""

    rows: Array
    outputs: dict[str, Array]
    """For each row, the tensor that a call with that row alone returns. A ragged one is nested lists."""


class Calls(NamedTuple):
    """How a job calls its model."""

    caller: Caller
    rows: int
    """The most in one call."""
    workers: int
    """How many pieces may be scored at once."""
    notes: list[Note]


class Caller:
    """Calls a signature in batches, or row by row where rows could affect each other."""

    def __init__(
        self, model: Model, engine: Runner, for_batches: Runner, plan: Plan, joinable: Joinable
    ) -> None:
        """`for_batches` takes the calls of several rows."""
        signature = self._signature = model.signatures[plan.signature]
        self._engine, self._for_batches, self._joinable = engine, for_batches, joinable
        self._batch_rows, self._sampling = plan.batch_rows, plan.choices.sampling
        self._defaults = {key: tensor_proto.decode(proto) for key, proto in signature.defaults.items()}
        self._drawers: dict[bool, Drawer | OnServer] = {}
        """By whether they take several rows."""
        if self._sampling != Sampling():
            self._drawers[False] = drawer_for(model, signature, engine, self._sampling)
            self._drawers[True] = drawer_for(model, signature, for_batches, self._sampling)

    def answers(self, group: Group, faults: dict[int, str], first: Position = (0, 0)) -> Iterator[Answer]:
        """Rows that the model refuses are added to `faults`. `first` is where the chunk starts."""
        fixed = self._fixed_rows(group)
        step = self._batch_rows if self._may_join(group) else 1
        for start in range(0, len(group.rows), step):
            yield from self._bisect(group, start, min(start + step, len(group.rows)), fixed, faults, first)

    def _may_join(self, group: Group) -> bool:
        if self._joinable is None or group.whole or group.inputs.keys() != self._signature.inputs.keys():
            return False
        return all(
            shapes.compatible(array.shape, self._joinable[self._signature.inputs[key].tensor])
            for key, array in group.inputs.items()
        )

    def _fixed_rows(self, group: Group) -> int:
        """The size of a batch if the signature sets it, and else 0."""
        declared = (self._signature.inputs[key].shape for key in group.inputs if key not in group.whole)
        return max((max(shape[0], 0) for shape in declared if shape), default=0)

    def _bisect(
        self, group: Group, start: int, end: int, fixed: int, faults: dict[int, str], first: Position
    ) -> Iterator[Answer]:
        """Halve a batch that fails, until the rows that make it fail are found."""
        try:
            feeds = self._feeds(group, start, end, fixed)
            position = first[0], first[1] + int(group.rows[start])
            outputs = self._call(feeds, end - start, fixed, position)
        except InputError as error:
            if end - start == 1:
                cause = shorten(" ".join(error.message.split()), 400)
                faults[int(group.rows[start])] = f"The model refuses the row: {cause}"
                return
        else:
            yield Answer(group.rows[start:end], outputs)
            return
        yield from self._bisect(group, start, (start + end) // 2, fixed, faults, first)
        yield from self._bisect(group, (start + end) // 2, end, fixed, faults, first)

    def _feeds(self, group: Group, start: int, end: int, fixed: int) -> dict[str, Array]:
        feeds = dict(self._defaults)
        for key, array in group.inputs.items():
            spec, rows = self._signature.inputs[key], array[start:end]
            if key in group.whole:
                feeds[key] = rows[0, ...]
                continue
            if len(rows) < fixed:  # filled up with copies, so that the row meets only itself
                rows = rows[np.arange(fixed) % len(rows)]
            if spec.parts:
                feeds |= composite.stack_rows(key, spec, list(rows), functools.partial(values.cast, key))
            else:
                feeds[key] = rows
        return feeds

    def _call(self, feeds: dict[str, Array], rows: int, fixed: int, position: Position) -> dict[str, Array]:
        if self._drawers:  # the rows of a random model are never joined, so each has its own position
            results = self._drawers[rows > 1].answer_at(feeds, position)
        else:
            results = runner.call(self._for_batches if rows > 1 else self._engine, self._signature, feeds)
        specs = dict.fromkeys(results, _STATISTIC) if self._sampling.samples else self._signature.outputs
        fed = max(rows, fixed)
        outputs = {}
        for key, spec in specs.items():
            if spec.layout == "ragged":
                lists = composite.gather({key: spec}, results, _as_lists)[key]
                has_batch_axis = len(lists) == fed
                outputs[key] = np.fromiter(lists[:rows] if has_batch_axis else [lists], object)
            elif spec.parts:
                outputs |= {f"{key}/{part}": results[f"{key}/{part}"][np.newaxis] for part in spec.parts}
                has_batch_axis = False
            else:
                array = results[key]
                has_batch_axis = array.shape[:1] == (fed,)
                outputs[key] = array[:rows, np.newaxis] if has_batch_axis else array[np.newaxis]
            if fed > 1 and not has_batch_axis:
                raise InputError(
                    f"It takes {fed} rows at once, and output {quoted([key])} has no share for each."
                )
        return outputs


def _as_lists(array: Array, key: str) -> Any:
    return arrays.plain(array).tolist()

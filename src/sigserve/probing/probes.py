"""Made-up inputs for trials. They are keyed by tensor, as a runner takes them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from sigserve.codecs import values
from sigserve.codecs.arrays import Array
from sigserve.model.features import string_contents
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.probing import variations
from sigserve.probing.samples import Sampler
from sigserve.probing.variations import Draw, as_type

Feeds = Mapping[str, Array]


def sampled(model: Model, signature: Signature, seed: int | None = None, rows: int = 1) -> dict[str, Array]:
    """Raises InputError if nothing can be made up."""
    made_up = Sampler(model, signature, seed, rows).inputs()
    inputs = values.fit_inputs(signature, string_contents(model, signature), made_up)
    return {signature.dense_inputs[key].tensor: value for key, value in inputs.items()}


def fetches_of(signature: Signature) -> tuple[str, ...]:
    return tuple(spec.tensor for spec in signature.dense_outputs.values())


def free_axes(signature: Signature, example: Feeds) -> dict[str, tuple[int, ...]]:
    """Each input's shape, with -1 where its size may vary. Of an unknown rank, only the rows may."""
    shapes = {}
    for spec in signature.dense_inputs.values():
        if spec.shape is None:
            seen = example[spec.tensor].shape
            shapes[spec.tensor] = (-1, *seen[1:]) if seen else ()
        else:
            shapes[spec.tensor] = spec.shape
    return shapes


def input_shapes(model: Model, signature: Signature) -> dict[str, tuple[int, ...]]:
    """As `free_axes`, with an example made up only where a rank is unknown."""
    is_declared = all(spec.shape is not None for spec in signature.dense_inputs.values())
    return free_axes(signature, {} if is_declared else sampled(model, signature, seed=0))


def ranks_of(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    return {name: len(shape) for name, shape in shapes.items()}


def takes_rows(shapes: Mapping[str, tuple[int, ...]]) -> bool:
    return bool(shapes) and all(shape[:1] == (-1,) for shape in shapes.values())


class Prober:
    """Inputs of the same types as an example that the model took, with other values and sizes."""

    def __init__(self, signature: Signature, example: Feeds) -> None:
        self.example, self.shapes = example, free_axes(signature, example)
        self.random = np.random.default_rng(0)

    def ordinary(self, rows: int, longer: int = 0) -> dict[str, Array]:
        """Values in the range of the example's. `longer` is added to the free sizes other than the rows."""
        feeds = {}
        for name, value in self.example.items():
            shape = self._shape(name, rows, longer)
            if value.dtype.kind == "f":
                feeds[name] = self.random.uniform(0.01, 0.99, shape).astype(value.dtype)
            elif value.dtype.kind == "b":
                feeds[name] = np.asarray(self.random.random(shape) < 0.5)
            elif value.dtype.hasobject:
                feeds[name] = np.resize(value, shape)
            else:
                extra = [0, 1] if value.ndim > 1 else []
                choices = np.append(value.ravel()[:1000], extra).astype(value.dtype)
                feeds[name] = np.asarray(self.random.choice(choices, shape))
        return feeds

    def unusual(self, rows: int) -> Iterator[dict[str, Array]]:
        """Inputs that are odd in some other way than by their numbers."""
        return iter(())

    def spread(self, rows: int, limit: int, is_signed: bool) -> dict[str, Array]:
        """Values below `limit`. Only floats are ever negative."""
        feeds = self.ordinary(rows)
        for name in self._numeric():
            shape, dtype = feeds[name].shape, feeds[name].dtype
            least = -limit if is_signed and dtype.kind == "f" else 0
            feeds[name] = as_type(self.random.uniform(least, limit, shape), dtype)
        return feeds

    def _shape(self, name: str, rows: int, longer: int) -> tuple[int, ...]:
        shape = list(self.example[name].shape)
        for axis, (declared, size) in enumerate(zip(self.shapes[name], shape, strict=True)):
            if declared < 0:
                shape[axis] = rows if axis == 0 else size + longer
        return tuple(shape)

    def filled(self, rows: int, draw: Draw) -> Iterator[dict[str, Array]]:
        """Ordinary inputs, with each in turn replaced by what `draw` gives for its shape."""
        for name in self._numeric():
            yield variations.filled(self.ordinary(rows), name, draw)

    def spiked(self, rows: int, value: float) -> Iterator[dict[str, Array]]:
        """Ordinary inputs, with one element of each in turn set to `value`."""
        for name in self._numeric():
            feeds = self.ordinary(rows)
            if feeds[name].size and (feeds[name].dtype.kind == "f" or np.isfinite(value)):
                yield variations.spiked(feeds, name, value, int(self.random.integers(feeds[name].size)))

    def _numeric(self) -> list[str]:
        return [name for name, value in self.example.items() if value.dtype.kind in "fiu"]

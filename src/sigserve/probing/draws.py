"""What a caller may ask of a random model, and the summary of its draws."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.errors import InputError
from sigserve.model.signature import Signature
from sigserve.text import shorten

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
OPTIONS = ("samples", "quantiles", "seed", "seed_position")
MOST_QUANTILES = 101
LARGEST_SEED = 2**63 - 1


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """The draws of one numeric output, summarised element by element."""

    mean: Array
    stddev: Array
    quantiles: Mapping[float, Array]


@dataclass(frozen=True)
class Sampling:
    """With `samples`, a summary of so many draws. With only a `seed`, one draw."""

    samples: int | None = None
    quantiles: tuple[float, ...] = QUANTILES
    seed: int | None = None
    seed_position: tuple[int, int] | None = None
    """Of a request that stands for one row of a job: the number of its file, and its own in that."""

    @cached_property
    def suffixes(self) -> list[str]:
        """Of the names of an output's statistics, such as `q05` and `q97.5`."""
        return ["mean", "stddev", *(f"q{round(100 * share, 10):02.12g}" for share in self.quantiles)]

    def statistics(self, stacks: Mapping[str, Array]) -> dict[str, Array]:
        """Of each output's float64 draws, whose first axis counts them: `y_mean`, `y_stddev`, `y_q05`, ..."""
        found: dict[str, Array] = {}
        for key, stack in stacks.items():
            with np.errstate(all="ignore"):  # infinite draws give NaN, which needs no warning
                values = [stack.mean(0), stack.std(0, ddof=1), *self._quantiles(stack)]
            # asarray, because NumPy reduces the draws of a scalar output to a number and not to an array.
            found |= {f"{key}_{name}": np.asarray(x) for name, x in zip(self.suffixes, values, strict=True)}
        return found

    def _quantiles(self, stack: Array) -> Array:
        """As `np.quantile`, which on one row takes half as long as drawing it did."""
        last, ordered = len(stack) - 1, np.sort(stack, axis=0)
        rests, places = np.modf(np.array(self.quantiles) * last)
        below = ordered[places.astype(int)]
        above = ordered[np.minimum(places.astype(int) + 1, last)]
        between = below + (above - below) * rests.reshape(-1, *[1] * (stack.ndim - 1))
        return np.where(np.isnan(ordered[-1]), np.nan, between)

    def distribution(self, statistics: Mapping[str, Array], key: str) -> Distribution:
        mean, stddev, *rest = (statistics[f"{key}_{suffix}"] for suffix in self.suffixes)
        return Distribution(mean=mean, stddev=stddev, quantiles=dict(zip(self.quantiles, rest, strict=True)))


def sampling_of(
    samples: object = None, quantiles: object = None, seed: object = None, seed_position: object = None
) -> Sampling | None:
    """Each may be a value or text, as a URL has it. None if nothing is asked for."""
    if quantiles is not None and samples is None:
        raise InputError("`quantiles` takes `samples` too: the number of draws, such as 1000.")
    if seed_position is not None and seed is None:
        raise InputError("`seed_position` takes a `seed` too.")
    if samples is None and seed is None:
        return None
    sampling = Sampling(
        _whole_number("samples", samples, 2, 2**31 - 1),
        QUANTILES if quantiles is None else _shares(quantiles),
        _whole_number("seed", seed, 0, LARGEST_SEED),
        None if seed_position is None else _position(seed_position),
    )
    if len(set(sampling.suffixes)) < len(sampling.suffixes):
        raise InputError("`quantiles` has a share twice. Give each once.")
    return sampling


def _whole_number(name: str, given: object, least: int, most: int) -> int | None:
    if given is None:
        return None
    value = int(given) if isinstance(given, str) and re.fullmatch(r" *[0-9]{1,20} *", given) else given
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(
            f"`{name}` takes a whole number from {least} to {most:,}, and not {shorten(ascii(given))}."
        )
    return int(value)


def _position(given: object) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9}),([0-9]{1,18})", given) if isinstance(given, str) else None
    if not found:
        raise InputError(
            '`seed_position` takes the numbers of a file and of a row, such as "0,41", and not '
            f"{shorten(ascii(given))}."
        )
    return int(found[1]), int(found[2])


def _shares(given: object) -> tuple[float, ...]:
    items: Any = given.strip(" []").split(",", MOST_QUANTILES) if isinstance(given, str) else given
    if not isinstance(items, Sequence | np.ndarray):
        items = [items]
    try:
        if 1 <= len(items) <= MOST_QUANTILES and all(_is_share(item) for item in items):
            return tuple(abs(float(item)) for item in items)
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(
        f"`quantiles` takes 1 to {MOST_QUANTILES} numbers from 0 to 1, such as 0.025,0.975, and not "
        f"{shorten(ascii(given))}."
    )


def _is_share(item: object) -> bool:
    return isinstance(item, str | numbers.Real) and not isinstance(item, bool) and 0 <= float(item) <= 1


def summarised_keys(signature: Signature) -> list[str]:
    """The outputs whose draws have a mean."""
    return [
        key
        for key, spec in signature.outputs.items()
        if not spec.parts and spec.dtype.kind in ("float", "int", "bool")
    ]

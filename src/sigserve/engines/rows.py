"""Whether requests may be joined: only where graph and trial both show that rows do not affect each other."""

from __future__ import annotations

import numpy as np

from sigserve.engines import probes, purity, tolerance
from sigserve.engines.row_flow import row_flow
from sigserve.engines.runner import Runner
from sigserve.errors import SigserveError
from sigserve.model.model import Model
from sigserve.model.signature import Signature

_TRIAL_SIZES = (1, 3, 1, 2)
_TIMEOUT = 60.0


def joinable_shapes(model: Model, signature: Signature, runner: Runner) -> dict[str, tuple[int, ...]] | None:
    """The shapes of input, by tensor, for which rows are independent; -1 stands for any size."""
    if not signature.is_dense or not model.graph.nodes or purity.impurity(model, signature):
        return None
    try:
        example = probes.sampled(model, signature, seed=0)
        shapes = probes.free_axes(signature, example)
        ranks = {name: len(shape) for name, shape in shapes.items()}
        if not probes.takes_rows(shapes) or not row_flow(model, signature, ranks).keeps_rows_apart:
            return None
        return shapes if _passes_trial(model, signature, runner, example) else None
    except SigserveError:
        return None


def _passes_trial(model: Model, signature: Signature, runner: Runner, example: probes.Feeds) -> bool:
    fetches, prober = probes.fetches_of(signature), probes.Prober(signature, example)
    is_numeric = all(value.dtype.kind in "fiub" for value in example.values())
    requests = [
        prober.ordinary(rows) if is_numeric else probes.sampled(model, signature, seed, rows)
        for seed, rows in enumerate(_TRIAL_SIZES)
    ]
    alone = [runner.run(request, fetches, _TIMEOUT) for request in requests]
    for rows, results in zip(_TRIAL_SIZES, alone, strict=True):
        if any(
            result.shape != (rows, *first.shape[1:]) for result, first in zip(results, alone[0], strict=True)
        ):
            return False
    joined = {name: np.concatenate([request[name] for request in requests]) for name in example}
    expected = [np.concatenate(parts) for parts in zip(*alone, strict=True)]
    return not tolerance.disagreement(expected, runner.run(joined, fetches, _TIMEOUT))

"""Verify a model on each GPU, and find the batch size that suits it. This runs in the helper process."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from sigserve.engines import names
from sigserve.engines.engine import Backend, OutOfDeviceMemory, Vetting
from sigserve.engines.gpu.finding import Gpu
from sigserve.engines.gpu.sessions import NotOnDevice
from sigserve.engines.runner import Runner
from sigserve.engines.selection import backends, timing
from sigserve.engines.selection.plan import Candidate, Contents, SignaturePlan, content_key
from sigserve.engines.selection.verification import Refused, Verifier, reason_for
from sigserve.errors import ModelError
from sigserve.probing import probes
from sigserve.system.subprocess_calls import announce_stage

_BATCH_SIZES = tuple(2**power for power in range(13))
_LONGEST_CALL = 0.25  # seconds; every caller in a batch waits for the whole of it
_NEAR_THE_BEST = 0.9


def try_gpus(
    gpus: Sequence[Gpu],
    convert: Callable[[], bytes],
    prober: probes.Prober,
    verifier: Verifier,
    plan: SignaturePlan,
    contents: Contents,
    excluded: Mapping[str, str],
    reference: Runner | None = None,
) -> timing.Admitted:
    """Add a candidate for each GPU to the plan, and return those that agreed with the reference."""
    admitted, converted = [], functools.cache(convert)
    for gpu in gpus:
        candidate = Candidate(names.GPU_ENGINE, 1, gpu=gpu.provider, note=excluded.get(gpu.provider, ""))
        plan.candidates.append(candidate)
        if candidate.note:
            continue
        announce_stage(gpu.provider)
        try:
            backend = backends.load_on_gpu(plan, converted(), gpu, reference)
            guarded, candidate.error = verifier.admit(backend)
            if isinstance(reference, Vetting):
                reference.replay(plan.key, guarded)
            rates = _rates(backend, prober, verifier)
            best = best_batch(rates)
            if best > 1 and (complaint := verifier.check(guarded, verifier.case(prober.ordinary(best)))):
                raise Refused(f"With {best} rows, it gave {complaint}.")
        except (ModelError, NotOnDevice) as error:
            candidate.note, candidate.is_out_of_memory = str(error), isinstance(error, OutOfDeviceMemory)
        except Exception as error:  # the converter and the providers raise errors of every kind
            candidate.note = reason_for(error, "It cannot run this model")
        else:
            candidate.bound, candidate.content = guarded.bound, content_key(converted())
            candidate.best_rows, candidate.rows_a_second = best, rates[best]
            contents[candidate.content] = converted()
            admitted.append((candidate, guarded))
    return admitted


def best_batch(rates: Mapping[int, float]) -> int:
    """Of the sizes with these rates, the smallest that is nearly as good as any."""
    return min(rows for rows, rate in rates.items() if rate >= _NEAR_THE_BEST * max(rates.values()))


def _rates(backend: Backend, prober: probes.Prober, verifier: Verifier) -> dict[int, float]:
    """Rows a second by batch size, up to one that takes too long, does not fit or gains nothing."""
    rates: dict[int, float] = {}
    for rows in _BATCH_SIZES if probes.takes_rows(prober.shapes) else _BATCH_SIZES[:1]:
        feeds = prober.ordinary(rows) if rates else prober.example
        values = verifier.engine_values(feeds)
        try:
            if backend(values) is None and rates:
                break
        except Exception:  # a model may take only some numbers of rows
            if rates:
                break
            raise
        seconds = timing.seconds_of(functools.partial(backend, values))
        rates[rows] = rows / seconds
        is_large = sum(value.nbytes for value in values) * 2 > timing.MOST_TIMED_BYTES
        if seconds * 2 > _LONGEST_CALL or is_large or rows >= 8 * best_batch(rates):
            break
    return rates

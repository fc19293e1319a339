"""Predictions with `samples` or a `seed`. They run on threads of their own, and are never joined."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Mapping, Sequence
from time import perf_counter

from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow.cancellation import Cancellation
from sigserve.errors import Code, InputError
from sigserve.model.signature import Signature
from sigserve.probing.draws import OPTIONS, Sampling, sampling_of
from sigserve.serving.scheduling.batch_arrays import size_of
from sigserve.serving.scheduling.overload import overloaded
from sigserve.serving.scheduling.threads import on_thread, with_deadline
from sigserve.serving.service import Service
from sigserve.serving.versions.memory_budget import OnDemand
from sigserve.serving.versions.servable import Servable
from sigserve.text import quoted


def asked_for(service: Service, servable: Servable, options: Mapping[str, object]) -> Sampling | None:
    sampling = sampling_of(*(options.get(name) for name in OPTIONS))
    if sampling and sampling.samples:
        if sampling.samples > (most := service.settings.limits.samples):
            raise InputError(
                f"{sampling.samples:,} samples are more than {most:,}, the limit samples. Ask for fewer."
            )
        if servable.hooks:
            raise InputError(
                f"Model {quoted([servable.name])} has hooks, which do not go with `samples`.",
                Code.FAILED_PRECONDITION,
            )
    return sampling


async def answer(
    service: Service,
    servable: Servable,
    signature: Signature,
    calls: Sequence[Mapping[str, Array]],
    sampling: Sampling,
    timeout: float | None,
) -> dict[str, Array]:
    """A request that is cancelled, or out of time, stops after the draws that are under way."""
    limits = service.settings.limits
    if servable.drawing_requests >= limits.queue_length:
        raise overloaded("too many requests for draws are waiting")
    size = sum(size_of(dict(inputs)) for inputs in calls)
    service.dispatcher.require_bytes(size)
    deadline = math.inf if timeout is None else perf_counter() + timeout
    stop = Cancellation()

    def work() -> dict[str, Array]:
        from sigserve.engines.drawing.drawer import Drawer
        from sigserve.engines.drawing.programs import programs_of

        if programs_of(servable.model, signature).changes_state:
            raise InputError(
                f"Each call of signature {quoted([signature.key])} changes the model's state, so a server "
                "takes neither `samples` nor `seed` for it.",
                Code.FAILED_PRECONDITION,
            )
        runner = servable.runner
        held = runner.held() if isinstance(runner, OnDemand) else contextlib.nullcontext(runner)
        with stop.applied(), held as engine:
            return Drawer(servable.model, signature, engine, sampling, limits.drawn_values, deadline).answer(
                calls
            )

    running: asyncio.Future[dict[str, Array]] = on_thread(servable.drawing_pool, servable, work)
    service.dispatcher.hold(size, running)
    servable.drawing_requests += 1
    try:
        return await with_deadline(running, timeout)
    finally:
        servable.drawing_requests -= 1
        stop.cancel()

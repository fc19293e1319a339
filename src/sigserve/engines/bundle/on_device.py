"""Hold a bundle's ONNX file on a GPU to what holds for it on the processor: its limits and its samples.

A backend has the signature's order of inputs and outputs, and the bundle's records have the program's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from sigserve.codecs.arrays import Array
from sigserve.engines.bundle import builds, samples
from sigserve.engines.engine import Backend
from sigserve.errors import ModelError
from sigserve.formats.bundle.manifest import Program
from sigserve.formats.bundle.model import Bundle
from sigserve.probing.probes import fetches_of
from sigserve.text import one_line, shorten


def limited(bundle: Bundle, key: str, backend: Backend) -> Backend:
    program, inputs = _program(bundle, key), _inputs(bundle, key)
    build, places = program.builds[0], [inputs.index(name) for name in program.inputs]

    def call(values: Sequence[Array], may_wait: bool = True) -> list[Array] | None:
        ordered = [values[place] for place in places]
        shapes = [value.shape for value in ordered]
        if builds.outside_shapes(build, shapes) or builds.outside_values(build, ordered):
            return None
        return backend(values, may_wait)

    return call


def replay(bundle: Bundle, key: str, guarded: Backend) -> None:
    program, inputs = _program(bundle, key), _inputs(bundle, key)
    for sample in program.samples:
        outputs = () if sample.error else fetches_of(bundle.signatures[key])
        feeds, expected = samples.read_sample(bundle.checksums.verified(sample.file), inputs, outputs)
        if (found := guarded([feeds[name] for name in inputs])) is None:  # the processor answers its like
            continue
        scales = [sample.scales[program.outputs.index(name)] for name in outputs]
        in_order = dataclasses.replace(sample, scales=scales)
        if complaint := samples.difference(in_order, expected, found, program.builds[0].has_ties):
            raise ModelError(f"On the bundle's {sample.file}, it {one_line(shorten(complaint))}.")


def _program(bundle: Bundle, key: str) -> Program:
    return next(each for each in bundle.stored.programs if key in each.signatures)


def _inputs(bundle: Bundle, key: str) -> list[str]:
    return [spec.tensor for spec in bundle.signatures[key].dense_inputs.values()]

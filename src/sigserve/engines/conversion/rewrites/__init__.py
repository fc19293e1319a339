"""Ops that neither ONNX nor TF Lite has, or has with another meaning, written with ops that both have.

Each module has a table from the name of an op to its rewrite, which is plain TensorFlow code.
"""

from __future__ import annotations

from sigserve.engines.conversion.call import Rewrites
from sigserve.engines.conversion.rewrites import (
    arithmetic,
    checks,
    datasets,
    images,
    indices,
    lists,
    recurrent,
    resources,
    shapes,
    suppression,
    switches,
    windows,
)
from sigserve.engines.conversion.target import Target


def common(target: Target) -> Rewrites:
    return {
        **arithmetic.REWRITES,
        **checks.REWRITES,
        **images.REWRITES,
        **indices.REWRITES,
        **shapes.REWRITES,
        **windows.REWRITES,
        **lists.REWRITES,
        **switches.REWRITES,
        **datasets.rewrites_for(target),
        **recurrent.rewrites_for(target),
        **resources.rewrites_for(target),
        **suppression.rewrites_for(target),
    }

"""Which layer behaved how in which releases of Keras.

If a file may leave open whether a row applies, `formats.keras.dating` must know of the change too, so that
the user is asked and gets no wrong numbers.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sigserve.engines.keras.eras import keras_1, keras_2, keras_3
from sigserve.engines.keras.libraries import keras_for
from sigserve.formats.keras.era import Era, Release


class Row(NamedTuple):
    """In the releases from `since` up to but not including `before`, these layers had this behaviour."""

    layers: str
    """A regular expression for the names of their classes."""
    since: Release
    before: Release
    behaviour: type
    only_if: Callable[[Era], bool] = lambda era: True
    """For what depends on the backend, or on the TensorFlow under Keras."""


def _on_theano(era: Era) -> bool:
    return era.is_theano


def _drops_masks_at_relu(era: Era) -> bool:
    return not era.is_standalone and not era.is_javascript


_MERGES = "Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract"
_FIRST, _FUTURE = (0,), (10**6,)

# The first row that matches counts.
TABLE = (
    Row("GlobalAveragePooling1D", _FIRST, (3,), keras_2.MaskBlind, lambda era: era.is_javascript),
    Row("Highway", _FIRST, (3,), keras_1.Highway),
    Row("MaxoutDense", _FIRST, (3,), keras_1.MaxoutDense),
    Row("ParametricSoftplus", _FIRST, (3,), keras_1.ParametricSoftplus),
    Row("SReLU", _FIRST, (3,), keras_1.TheanoSReLU, _on_theano),
    Row("SReLU", _FIRST, (3,), keras_1.SReLU),
    Row("Merge", _FIRST, (3,), keras_1.OldProductMerge, lambda era: era.has_old_batch_dot),
    Row("Merge", _FIRST, (3,), keras_1.Merge),
    Row("BatchNormalization", _FIRST, (1, 0, 6), keras_1.DeviationNormalization),
    Row("BatchNormalization", (1, 0, 6), (2,), keras_1.NormalizationByMode),
    Row("Conv2DTranspose", _FIRST, (3,), keras_2.TheanoTranspose, _on_theano),
    Row("Conv2DTranspose", _FIRST, (2,), keras_2.SizedTranspose),
    Row("(Separable|Depthwise)?Conv.D(Transpose)?", _FIRST, (3,), keras_2.TheanoConvolution, _on_theano),
    Row("AveragePooling[12]D", (2, 0, 4), (2, 1, 5), keras_2.TheanoPaddedAverage, _on_theano),
    Row("(Max|Average)Pooling.D", _FIRST, (3,), keras_2.TheanoPooling, _on_theano),
    Row("Dot", _FIRST, (3,), keras_2.OldProduct, lambda era: era.has_old_batch_dot),
    Row("UpSampling2D", _FIRST, (3,), keras_2.CornerUpSampling, lambda era: era.has_old_upsampling),
    Row("Bidirectional", _FIRST, (3,), keras_2.RepeatingBidirectional, lambda era: era.repeats_masked_steps),
    Row("TimeDistributed", _FIRST, (2, 2), keras_2.MaskBlindTimeDistributed),
    Row("ReLU", _FIRST, (2, 5), keras_2.MaskDropping, _drops_masks_at_relu),
    Row("Softmax", _FIRST, (2, 4), keras_2.MaskBlind),
    Row("Softmax", (2, 4), (2, 5), keras_2.SoftmaxOf23Or24),
    Row("GroupNormalization", _FIRST, (2, 14), keras_2.MaskBlind),
    Row("MultiHeadAttention", _FIRST, (2, 10), keras_2.MaskBlindAttention),
    Row(_MERGES, (3,), (3, 4), keras_3.MaskBlindMerge),
    Row("RandomCrop", (3,), (3, 6), keras_3.ResizingCrop),
    Row("RandomCrop", (3, 6), (3, 8), keras_3.CornerCrop),
    # These change no meaning. They work around what today's libraries do when they load or trace a layer.
    Row("MultiHeadAttention", (2, 10), (3,), keras_2.ConstantMaskAttention),
    Row("LSTM|GRU", _FIRST, (3,), keras_2.QuicklyBuilt),
    Row("SpectralNormalization", _FIRST, (3,), keras_2.WithoutInputSpec),
    Row("Discretization", _FIRST, (3,), keras_2.SizedBins),
    Row("Discretization", (3,), _FUTURE, keras_3.CastBins),
    Row("TimeDistributed", (3,), _FUTURE, keras_3.StepsAsRows),
)


def layer_class(name: str, current: Any, era: Era) -> Any:
    """The class that behaves as `name` did in that era. `current` is today's class, if there is one."""
    for row in TABLE:
        if re.fullmatch(row.layers, name) and row.since <= era.release < row.before and row.only_if(era):
            # The new class keeps the name, since the layout of the weights is found by it.
            if issubclass(row.behaviour, keras_1.Withdrawn):
                return type(name, (row.behaviour, keras_for(era).layers.Layer), {})
            return type(current.__name__, (row.behaviour, current), {})
    return current

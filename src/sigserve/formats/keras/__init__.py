"""Read the Keras files of every era, without Keras."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeGuard

from sigserve.model.model import Format, Model

if TYPE_CHECKING:
    from sigserve.formats.keras.model import KerasModel


def is_keras(model: Model) -> TypeGuard[KerasModel]:
    """Unlike `isinstance`, this needs no import of the readers, which would slow every command's start."""
    return model.format is Format.KERAS

"""Where pandas is installed, Arrow imports it to ask of each value whether it is pandas' own.

That takes a fifth of a second and 40 MB. Arrow looks for it only once, and works as well without it.
"""

from __future__ import annotations

import sys

import numpy as np
import pyarrow as pa


class _NoPandas:
    """An import hook to which pandas is not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def spare() -> None:
    """Only for a process that runs no code of the user's, which could hand Arrow a DataFrame."""
    hook = _NoPandas()
    sys.meta_path.insert(0, hook)
    try:
        pa.array(np.zeros(1))  # its Python part and its C++ part each look
        pa.array([0])
    finally:
        sys.meta_path.remove(hook)

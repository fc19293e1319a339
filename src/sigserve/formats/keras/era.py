"""Which Keras, on which backend, wrote a file. The same config has meant different things over the years."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sigserve.errors import ModelError
from sigserve.text import quoted

Release = tuple[int, ...]
THEANO, TENSORFLOW = "theano", "tensorflow"
_FORMATS = {"th": "channels_first", "tf": "channels_last"}
_KERAS_1_KEYS = ("nb_filter", "input_dtype", "dim_ordering", "W_regularizer", "inner_init")


@dataclass(frozen=True)
class Era:
    version: str
    """As stored; tf.keras added "-tf" until 2.3."""
    backend: str = TENSORFLOW
    backend_is_guessed: bool = False
    tensorflows: tuple[Release, Release] = ((2, 2), (3,))
    """The earliest and the latest TensorFlow that it can have run on. The latest is assumed."""
    data_format: str = "channels_last"
    floatx: str = "float32"

    @property
    def release(self) -> Release:
        return release_of(self.version)

    @property
    def is_standalone(self) -> bool:
        """The Keras that came apart from TensorFlow, up to 2.3."""
        return self.release < (2, 4) and not self.version.endswith("-tf")

    @property
    def is_keras_3(self) -> bool:
        return self.release >= (3,)

    @property
    def is_theano(self) -> bool:
        return self.backend == THEANO

    @property
    def has_old_batch_dot(self) -> bool:
        """It used to treat all leading axes as batch axes."""
        is_old = self.release < (2, 2, 5) if self.is_standalone else not self.ran_on((2, 1))
        return is_old and not self.is_theano

    def ran_on(self, tensorflow: Release) -> bool:
        """Whether it ran on this TensorFlow or a later one."""
        return self.tensorflows[1] >= tensorflow

    def straddles(self, tensorflow: Release) -> bool:
        return self.tensorflows[0] < tensorflow <= self.tensorflows[1]

    def settings(self) -> dict[str, Any]:
        """What the functions of `K` that report its set-up returned."""
        return {
            "backend": self.backend,
            "epsilon": 1e-7,
            "floatx": self.floatx,
            "image_data_format": self.data_format,
            "image_dim_ordering": "th" if self.data_format == "channels_first" else "tf",
            "learning_phase": 0,
        }

    def on(self, backend: str | None) -> Era:
        """The era with the backend that the user named."""
        if backend is None:
            return self
        found = re.fullmatch(r"(theano|tensorflow)(?:-(\d{1,2}\.\d{1,2}))?", backend.strip().lower())
        if not found:
            raise ModelError(
                f"--keras-backend is {quoted([backend])}. Give theano, tensorflow, or a release such "
                "as tensorflow-1.14."
            )
        known = (release_of(found[2]),) * 2 if found[2] else self.tensorflows
        return dataclasses.replace(self, backend=found[1], backend_is_guessed=False, tensorflows=known)

    def __str__(self) -> str:
        backend = "" if self.backend == TENSORFLOW else f" on {self.backend}"
        return f"Keras {self.version}{backend}"


def release_of(version: str) -> Release:
    return tuple(int(part) for part in re.findall(r"\d{1,6}", version, re.ASCII)[:3])


def era_of(config: Any, version: str | None, backend: str | None, floatx: str) -> Era:
    entries = list(_dictionaries(config))
    version = version if version and release_of(version) else _version_by_style(entries)
    stated = [
        str(entry.get("data_format", entry.get("dim_ordering")))
        for entry in entries
        if "strides" in entry or "nb_row" in entry
    ]
    formats = Counter(_FORMATS.get(each, each) for each in stated)
    is_first = formats["channels_first"] > formats["channels_last"]
    era = Era(
        version,
        backend or (THEANO if is_first and release_of(version) < (2,) else TENSORFLOW),
        backend_is_guessed=backend is None and release_of(version) < (2,),
        data_format="channels_first" if is_first else "channels_last",
        floatx=floatx,
    )
    return dataclasses.replace(era, tensorflows=_tensorflows(era, entries))


def _version_by_style(entries: list[dict[str, Any]]) -> str:
    if any("batch_shape" in entry or "keras_history" in entry for entry in entries):
        return "3"
    if any(key in entry for entry in entries for key in _KERAS_1_KEYS):
        return "1"
    return "2.15" if any("ragged" in entry or "module" in entry for entry in entries) else "2.2"


def _tensorflows(era: Era, entries: list[dict[str, Any]]) -> tuple[Release, Release]:
    if era.is_standalone:
        return ((1, 13), (2, 3)) if era.release >= (2, 3) else ((0,), (1, 15))
    if era.release >= (2, 3):
        return era.tensorflows
    if era.release < (2, 2):
        return (1,), (1, 12)
    # "2.2.4-tf" stood still from TensorFlow 1.13 to 2.1, but only 1.x gave initializers a type.
    initializers = [each for entry in entries if isinstance(each := entry.get("kernel_initializer"), dict)]
    earliest = (1, 15) if any("ragged" in entry for entry in entries) else (1, 13)
    if not initializers:
        return earliest, (2, 1)
    has_types = any("dtype" in entry for entry in _dictionaries(initializers))
    return (earliest, (1, 15)) if has_types else ((2, 0), (2, 1))


def _dictionaries(value: Any) -> Iterator[dict[str, Any]]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending.extend(value.values())
        elif isinstance(value, list | tuple):
            pending.extend(value)

"""Load a model on its reference engine: TensorFlow, or the one engine that runs its format."""

from __future__ import annotations

import pkgutil
import sys
from typing import TYPE_CHECKING

from sigserve.doctor.diagnosis import Diagnosis, open_model
from sigserve.doctor.findings import Finding
from sigserve.doctor.overrides import Overrides
from sigserve.engines import registry
from sigserve.engines.runner import Runner
from sigserve.errors import Code, ModelError
from sigserve.formats.hugging_face import HUGGING_FACE
from sigserve.model.model import Location, Model
from sigserve.system import machine

if TYPE_CHECKING:
    from sigserve.protos.serving import ConfigProto

# They are named, not imported, since they import TensorFlow.
_KERAS_BUILDER = "sigserve.engines.keras.convert:give_graph"
_GRAPH_BUILDERS = {HUGGING_FACE: "sigserve.engines.hugging_face.build:give_graph"}


def open_with_signatures(location: Location, overrides: Overrides) -> Diagnosis:
    """Like `open_model`. The signature of a model from `--builder` is known only once it is built."""
    diagnosis = open_model(location, overrides)
    if not diagnosis.model.signatures:
        ensure_graph(diagnosis.model)
    return diagnosis


def ensure_graph(model: Model) -> list[Finding]:
    """Build a graph that is not stored. That completes its signature, with the same keys and tensor names.

    Returns the guesses that building took, which have been announced.
    """
    if not model.needs_build:
        return []
    give_graph = pkgutil.resolve_name(_GRAPH_BUILDERS.get(model.format, _KERAS_BUILDER))
    return list(give_graph(model))


def _needs_package(model: Model) -> bool:
    """Whether TensorFlow's Python package must run it, and not the C library alone."""
    return bool(model.op_modules or model.op_libraries or "tensorflow" in sys.modules)


def load_library(model: Model) -> None:
    """The slow part of `open_runner` that lets other threads run. Meanwhile standard error is closed."""
    if not (model.format.runner or model.format.engine or model.needs_build or _needs_package(model)):
        from sigserve.engines.tensorflow import c_api

        c_api.library()


def open_runner(
    model: Model,
    session_config: ConfigProto | None = None,
    *,
    is_busy: bool = False,
    threads: int = 0,
    callers: int = 1,
) -> Runner:
    """Load a model that the doctor has passed.

    The C library starts seconds sooner than the Python package, whose calls are quicker by some microseconds.
    That pays for a runner that `is_busy` with many small calls.

    A bundle may use `threads` for one call, or all processors by default. `callers` call it all the time.
    """
    if model.format.runner:
        runner: Runner = pkgutil.resolve_name(model.format.runner)(model, threads or machine.cpus(), callers)
        return runner
    if model.format.engine and (open_file := registry.engine_named(model.format.engine).open_file):
        return open_file(model)
    from sigserve.engines.tensorflow import c_api
    from sigserve.engines.tensorflow.c_session import CSessionRunner
    from sigserve.engines.tensorflow.session import SessionRunner

    ensure_graph(model)
    if not (is_busy or _needs_package(model)) and c_api.library():
        try:
            return CSessionRunner(model, session_config)
        except ModelError as error:  # the package has a few ops more
            if error.code not in (Code.NOT_FOUND, Code.INVALID_ARGUMENT):
                raise
    return SessionRunner(model, session_config)

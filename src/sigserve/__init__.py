"""Open, diagnose, repair and serve any saved TensorFlow model.

The names in `__all__` are the public API; every module below is private. They are imported on first use,
since the command line starts here and its start-up time is a feature.
"""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from sigserve._version import __version__

if TYPE_CHECKING:
    from sigserve.api.bench import Benchmark, bench
    from sigserve.api.check import Report, check
    from sigserve.api.compare import Comparison, compare
    from sigserve.api.convert import Converted, convert
    from sigserve.api.evaluate import Evaluation, evaluate
    from sigserve.api.export import Endpoint, export
    from sigserve.api.fix import Fixed, fix
    from sigserve.api.optimize import Optimized, optimize
    from sigserve.api.run import Distribution, LoadedModel, load, run
    from sigserve.api.score import Reject, Scored, score
    from sigserve.api.serve import Server, serve
    from sigserve.api.show import Summary, show
    from sigserve.doctor.findings import BrokenModel, Finding
    from sigserve.doctor.overrides import Overrides
    from sigserve.engines.remote.options import ClientOptions
    from sigserve.errors import InputError, ModelError, SigserveError

__all__ = [
    "Benchmark",
    "BrokenModel",
    "ClientOptions",
    "Comparison",
    "Converted",
    "Distribution",
    "Endpoint",
    "Evaluation",
    "Finding",
    "Fixed",
    "InputError",
    "LoadedModel",
    "ModelError",
    "Optimized",
    "Overrides",
    "Reject",
    "Report",
    "Scored",
    "Server",
    "SigserveError",
    "Summary",
    "__version__",
    "bench",
    "check",
    "compare",
    "convert",
    "evaluate",
    "export",
    "fix",
    "load",
    "optimize",
    "run",
    "score",
    "serve",
    "show",
]

_HOMES = {
    "api.bench": ("Benchmark", "bench"),
    "api.check": ("Report", "check"),
    "api.compare": ("Comparison", "compare"),
    "api.convert": ("Converted", "convert"),
    "api.evaluate": ("Evaluation", "evaluate"),
    "api.export": ("Endpoint", "export"),
    "api.fix": ("Fixed", "fix"),
    "api.optimize": ("Optimized", "optimize"),
    "api.run": ("Distribution", "LoadedModel", "load", "run"),
    "api.score": ("Reject", "Scored", "score"),
    "api.serve": ("Server", "serve"),
    "api.show": ("Summary", "show"),
    "doctor.findings": ("BrokenModel", "Finding"),
    "doctor.overrides": ("Overrides",),
    "engines.remote.options": ("ClientOptions",),
    "errors": ("InputError", "ModelError", "SigserveError"),
}

if not TYPE_CHECKING:
    # `from sigserve import *` takes every name, and in sigserve-runtime scoring is an extra.
    if importlib.util.find_spec("pyarrow") is None:
        __all__ = sorted(set(__all__) - {*_HOMES["api.evaluate"], *_HOMES["api.score"]})

    def __getattr__(name: str) -> Any:
        from sigserve.system.installation import explaining_missing_modules

        for home, names in _HOMES.items():
            if name in names:
                with explaining_missing_modules(f"sigserve.{name}"):
                    return getattr(importlib.import_module(f"sigserve.{home}"), name)
        raise AttributeError(f"module 'sigserve' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)

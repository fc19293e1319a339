"""`samples` on the Edward models, against a call of the model's session for each draw."""

import json
import time

import numpy as np

from benchmarks.measuring import ROOT, Result, interleaved

TARGET = 10
_SAMPLES = 1000
_ROUNDS = 5


def _rate(work, draws, times=1):
    started = time.perf_counter()
    for _ in range(times):
        work()
    return draws * times / (time.perf_counter() - started)


def _case(name):
    import sigserve
    from sigserve.doctor.diagnosis import open_model
    from sigserve.engines import runner
    from sigserve.engines.open import open_runner
    from sigserve.formats.finding.locate import locate

    folder = ROOT / "tests/corpus" / name
    rows = np.array(json.loads((folder / "case.json").read_text())["inputs"]["X"]["value"], np.float32)
    model = open_model(locate(folder / "model"), sigserve.Overrides()).model
    session, signature = open_runner(model, is_busy=True), model.signatures["serving_default"]
    with sigserve.load(folder / "model") as loaded:
        rates = interleaved(
            _ROUNDS,
            single=lambda: _rate(lambda: runner.call(session, signature, {"X": rows}), 1, _SAMPLES),
            batched=lambda: _rate(lambda: loaded.sample(rows, samples=_SAMPLES), _SAMPLES, 20),
            seeded=lambda: _rate(lambda: loaded.sample(rows, samples=_SAMPLES, seed=1), _SAMPLES, 20),
        )
    session.close()
    for key, title in (("batched", "Samples"), ("seeded", "Seeded samples")):
        yield Result(
            f"{title} of `{name}`",
            f"{rates[key]:,.0f} draws/s",
            f"{rates['single']:,.0f} draws/s, with a call for each",
            rates[key] / rates["single"],
            TARGET,
            details=f"{_SAMPLES:,} draws of {len(rows)} rows, with their statistics",
        )


def draws(_folder):
    for name in ("edward_linear_regression", "edward_logistic_regression"):
        yield from _case(name)

"""Batch scoring of `mlp`: against its bare engine, against a script, and in memory as the rows grow."""

import functools
import logging
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.measuring import ROOT, Result, interleaved, model, peak, timer

ROWS, WIDTH = 1_000_000, 100
BATCHES = (64, 256, 1024, 4096)


def table(folder, rows, suffix):
    """A file of an id and 100 float32 columns, written on first use with the defaults of Arrow's writers."""
    path, random = folder / f"rows{rows}.{suffix}", np.random.default_rng(0)
    if not path.exists():
        values = {f"f{index}": random.standard_normal(min(rows, ROWS), np.float32) for index in range(WIDTH)}
        part = pa.table({"id": np.arange(min(rows, ROWS)), **values})
        with (pq.ParquetWriter if suffix == "parquet" else pyarrow.csv.CSVWriter)(
            path, part.schema
        ) as writer:
            for _ in range(rows // len(part)):
                writer.write_table(part)
    return path


@functools.cache
def converted(folder):
    """The model, and its engines with nothing of ours around them. Like `optimize`, it fills the cache."""
    from sigserve import Overrides
    from sigserve.doctor.diagnosis import open_model
    from sigserve.engines.selection import backends
    from sigserve.engines.selection.choice import fastest_runner
    from sigserve.formats.finding.locate import locate
    from sigserve.system import cache

    logging.getLogger("sigserve").setLevel(logging.ERROR)
    path = model(folder, "mlp")
    runner = fastest_runner(open_model(locate(path), Overrides()).model)
    return path, {
        f"{each.engine}, threads: {each.threads}": backends.load(
            each.engine, cache.read(each.content), each.threads
        )
        for each in runner.planner.known().plan.signatures[0].candidates
        if each.content and each.seconds
    }


def bare_rate(engine, batch, seconds=0.25):
    values = [np.random.default_rng(0).standard_normal((batch, WIDTH), np.float32)]
    engine(values)
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        engine(values)
        calls += 1
    return calls * batch / (time.perf_counter() - started)


def parquet(folder):
    import sigserve

    path, engines = converted(folder)
    trials = {
        (name, batch): functools.partial(bare_rate, engines[name], batch)
        for name in engines
        for batch in BATCHES
    }
    rates = {key: max(trial(), trial()) for key, trial in trials.items()}
    name, batch = max(rates, key=rates.get)

    def seconds(rows):
        source, started = table(folder, rows, "parquet"), time.perf_counter()
        sigserve.score(path, source, folder / "scores.parquet", keep="id", overwrite=True)
        return time.perf_counter() - started

    found = interleaved(
        7, bare=lambda: bare_rate(engines[name], batch, 2), ours=lambda: ROWS / (seconds(ROWS) - seconds(1))
    )
    yield Result(
        "`score` of a million Parquet rows, without its start",
        f"{found['ours']:,.0f} rows/s",
        f"{found['bare']:,.0f} rows/s, the fastest engine alone",
        found["ours"] / found["bare"],
        0.7,
        details=f"{name}, batch size {batch}",
    )


def command(folder, source, suffix):
    output = folder / f"scores.{suffix}"
    return "sigserve", "score", converted(folder)[0], source, "--keep=id", "--output", output, "--overwrite"


def csv(folder):
    source = table(folder, ROWS, "csv")
    script = (
        "python",
        ROOT / "benchmarks/scoring_peer.py",
        converted(folder)[0] / "1",
        source,
        folder / "peer.csv",
    )
    found = interleaved(3, ours=timer(*command(folder, source, "csv")), peer=timer(*script))
    ours, peer = (pyarrow.csv.read_csv(folder / name)["y"] for name in ("scores.csv", "peer.csv"))
    np.testing.assert_allclose(ours, peer, atol=1e-5)
    yield Result(
        "`score` of a million CSV rows, whole process",
        f"{found['ours']:.1f} s",
        f"{found['peer']:.1f} s, a script with pandas and TensorFlow",
        found["peer"] / found["ours"],
        2.5,
    )


def memory(folder):
    for suffix, few in (("parquet", 300_000), ("csv", 100_000)):
        small, large = (command(folder, table(folder, rows, suffix), suffix) for rows in (few, 10 * few))
        found = interleaved(1, small=lambda c=small: peak(c), large=lambda c=large: peak(c))
        yield Result(
            f"`score` of {10 * few:,} rows of {suffix}, peak memory",
            f"{found['large']:.0f} MB",
            f"{found['small']:.0f} MB, for {few:,} rows",
            found["large"] / found["small"],
            1.2,
            is_ceiling=True,
        )

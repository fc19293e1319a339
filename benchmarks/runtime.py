"""sigserve-runtime, installed alone: its size, its memory, its start and its rates."""

import functools
import subprocess
import sys
import time

from benchmarks import load, servers, serving
from benchmarks.measuring import BIN, ROOT, Result, interleaved

MOST_INSTALLED_MB, MOST_RESIDENT_MB = 350, 120
STOCK_START = """
import sys, numpy, tensorflow as tf
tf.saved_model.load(sys.argv[1]).signatures["serving_default"](x=numpy.zeros((1, 100), "float32"))
print(flush=True)
"""


def installed(folder):
    """A new environment, with bytecode as pip writes it."""
    environment = folder / "env-runtime"
    uv = [BIN / "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, environment], check=True)
    options = ["--python", environment, "--constraint", ROOT / "requirements.lock", "--compile-bytecode"]
    subprocess.run([*uv, "pip", "install", *options, ROOT / "runtime"], check=True)
    return environment


def bundle_of(case, folder):
    path = folder / "bundles" / case.name
    command = [BIN / "sigserve", "convert", case.path, "--to=bundle", f"--output={path}", "--force"]
    subprocess.run(command, check=True, capture_output=True)
    return path


def megabytes_under(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir()) / 1e6


def size(environment):
    used, full = megabytes_under(environment), megabytes_under(BIN.parent)
    return Result(
        "The runtime's installed size",
        f"{used:,.0f} MB",
        f"{MOST_INSTALLED_MB} MB",
        used / MOST_INSTALLED_MB,
        1,
        is_ceiling=True,
        details=f"The environment of this benchmark has {full:,.0f} MB",
    )


def start(case, serve):
    request = case.json_requests()[:1]

    def ours():
        started = time.perf_counter()
        with serve() as server:
            found = load.rest(server.rest_port, request, 1, 0)
            seconds = time.perf_counter() - started
        case.checked(found)
        return seconds

    found = interleaved(3, ours=ours, stock=lambda: serving.seconds_to_answer(STOCK_START, case.path))
    return Result(
        "The runtime's start to first answer, `mlp`",
        f"{found['ours']:.2f} s",
        f"{found['stock']:.2f} s, `tf.saved_model.load`",
        found["stock"] / found["ours"],
        8,
    )


def under_load(case, serve):
    """The rates, and then the memory that the runtime holds after them."""
    requests = case.grpc_requests()

    def streams(server):
        return lambda: case.checked(load.grpc_streams(server.grpc_port, requests, 64, serving.SECONDS))

    with serve() as small, servers.sigserve([case.optimized()]) as full:
        serving.settled(full)
        for title, calls in {
            "REST, 1 connection": lambda s: case.over_rest(s, 1),
            "gRPC, 64 streams": streams,
        }.items():
            found = serving.medians({"runtime": calls(small), "full": calls(full)})
            yield Result(
                f"The runtime's requests by {title}, `mlp`",
                serving.rate(found["runtime"]),
                f"{serving.rate(found['full'])}, the full server",
                found["runtime"].rate / found["full"].rate,
                1,
                details="; ".join(serving.latencies(*each) for each in found.items()),
            )
        resident = small.megabytes()
        yield Result(
            "The runtime's resident memory, `mlp`, summed over its processes",
            f"{resident:,.0f} MB",
            f"{MOST_RESIDENT_MB} MB",
            resident / MOST_RESIDENT_MB,
            1,
            is_ceiling=True,
            details=f"The full server has {full.megabytes():,.0f} MB",
        )


def runtime(folder):
    environment, case = installed(folder), serving.case(folder, "mlp")
    serve = functools.partial(servers.sigserve, [bundle_of(case, folder)], programs=environment / "bin")
    yield size(environment)
    yield start(case, serve)
    yield from under_load(case, serve)

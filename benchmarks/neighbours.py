"""The latency of a small model while a large one is saturated in the same server."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import load, servers, serving
from benchmarks.measuring import BIN, Result
from benchmarks.photos import as_npy
from sigserve.system import machine

SECONDS, PAUSE, LARGE_CLIENTS = 2.0, 0.002, 8


def _drop_in(folder, paths, *flags):
    rest, grpc = servers.free_ports(2)
    config = f"--model_config_file={servers.model_config(folder, paths)}"
    ports = [f"--port={grpc}", f"--rest_api_port={rest}", "--host=127.0.0.1"]
    return servers.running([BIN / "tensorflow_model_server", *ports, config, *flags], rest, grpc)


def _paced(port, requests):
    """A real caller has a machine of its own, so this one asks not to wait for a processor."""
    machine.prefer_quick_wakeups()
    return load.paced(port, requests, PAUSE, SECONDS)


def neighbours(folder):
    small, large = serving.case(folder, "mlp"), serving.case(folder, "resnet50")
    paths = [small.optimized(), large.optimized()]
    pictures = [load.post(f"/v1/models/{large.name}:predict", as_npy(each)) for each in large.inputs]
    for flags in ([], ["--enable_batching"]):
        with (
            _drop_in(folder, paths, *flags) as server,
            ProcessPoolExecutor(2, get_context("spawn")) as clients,
        ):
            port, rates = serving.settled(server).rest_port, []

            def alone(port=port, clients=clients):
                return small.checked(clients.submit(_paced, port, small.json_requests()).result())

            def beside(port=port, clients=clients, rates=rates):
                saturating = clients.submit(load.rest, port, pictures, LARGE_CLIENTS, SECONDS + 0.5)
                time.sleep(0.3)
                found = alone()
                rates.append(saturating.result().rate)
                return found

            found = serving.medians({"alone": alone, "beside": beside})
        yield Result(
            f"p99 of `mlp` beside a saturated `resnet50`{''.join(f', with `{flag}`' for flag in flags)}",
            f"{found['beside'].p99 * 1e3:.2f} ms",
            f"{found['alone'].p99 * 1e3:.2f} ms, alone",
            found["beside"].p99 / found["alone"].p99,
            3,
            is_ceiling=True,
            details=f"p50 {found['beside'].p50 * 1e3:.2f} ms and {found['alone'].p50 * 1e3:.2f} ms; "
            f"`resnet50`: {sorted(rates)[len(rates) // 2]:.1f}/s",
        )

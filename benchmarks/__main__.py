"""Run the named suites, or all, and print a Markdown table. The exit status is 1 if a target is missed.

BENCHMARK_FOLDER keeps the models, the peers and the cache between runs. TENSORFLOW_MODEL_SERVER is the path
of the C++ server, to measure it as one more peer.
"""

import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    draws,
    gpu,
    looking,
    measuring,
    neighbours,
    overload,
    page,
    photos,
    rollout,
    runtime,
    scoring,
    serving,
    splitting,
    swaps,
)

SUITES = {
    "page": page.page,
    "show": looking.show,
    "rest": serving.rest,
    "peers": serving.peers,
    "crowd": serving.crowd,
    "engines": serving.engines,
    "split": splitting.split,
    "grpc": serving.grpc,
    "gpu": gpu.gpu,
    "draws": draws.draws,
    "photos": photos.photos,
    "restart": serving.restart,
    "runtime": runtime.runtime,
    "bodies": overload.bodies,
    "retries": overload.retries,
    "neighbours": neighbours.neighbours,
    "rollout": rollout.rollout,
    "swaps": swaps.swaps,
    "tree": looking.tree,
    "scaling": looking.scaling,
    "memory": looking.memory,
    "score-parquet": scoring.parquet,
    "score-csv": scoring.csv,
    "score-memory": scoring.memory,
}


def main(names):
    if unknown := set(names) - SUITES.keys():
        sys.exit(f"There is no suite {min(unknown)}. The suites are {', '.join(SUITES)}.")
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python "
        f"{platform.python_version()}, TensorFlow {version('tensorflow')}\n"
    )
    print(measuring.HEADER)
    missed = False
    with tempfile.TemporaryDirectory() as temporary:
        scratch = os.path.abspath(os.environ.get("BENCHMARK_FOLDER") or temporary)
        os.makedirs(scratch, exist_ok=True)
        os.environ.update(
            SIGSERVE_CACHE_DIR=f"{scratch}/cache", SIGSERVE_ENGINE="auto", TF_CPP_MIN_LOG_LEVEL="3"
        )
        for name in names or SUITES:
            for result in SUITES[name](Path(scratch)):
                print(result.row(), flush=True)
                missed |= not result.is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

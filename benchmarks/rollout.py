"""What shadowing a tenth of the traffic costs the callers of a server that is not saturated."""

import contextlib
import json
import os
import random
import select
import shutil
import statistics
import time
import urllib.request
from time import perf_counter

from benchmarks import load, servers, serving
from benchmarks.measuring import Result

ROUNDS, SECONDS, CONNECTIONS = 5, 1.3, 16
# Requests a second: a sixth of what one worker can answer, or less.
RATES = {"mlp": 2000, "lstm": 400}


def at_random_times(port, requests, rate, seconds, seed):
    """Arrivals that do not wait for answers, so that a pause of the server delays all that it would."""
    draws, latencies, answers, whole = random.Random(seed), [], set(), {}
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(load._connected(port)) for _ in range(CONNECTIONS)]
        flying, started = {}, perf_counter()
        due = started
        while flying or due < started + seconds:
            may_send = free and due < started + seconds
            if may_send and perf_counter() >= due:
                connection, index = free.pop(), draws.randrange(len(requests))
                flying[connection] = index, perf_counter()
                connection.sendall(requests[index])
                due += draws.expovariate(rate)
                continue
            for connection in select.select(flying, [], [], max(due - perf_counter(), 0) if may_send else 60)[
                0
            ]:
                index, sent_at = flying.pop(connection)
                answers.add((index, load._answer(connection, whole)))
                latencies.append(perf_counter() - sent_at)
                free.append(connection)
    return load.summary(latencies, seconds, answers)


def _ask(server, path, document=None):
    body = None if document is None else json.dumps(document).encode()
    with urllib.request.urlopen(f"http://127.0.0.1:{server.rest_port}{path}", body) as answer:
        return answer.read()


def _measure(server, case, rate):
    """Rounds with and without a rollout take turns on one server, and have the same arrivals."""
    route, requests = f"/v2/repository/models/{case.name}", case.json_requests()
    without, shadowed, compared = [], [], 0
    for seed in range(ROUNDS + 1):
        _ask(server, f"{route}/rollback", {})
        without.append(case.checked(at_random_times(server.rest_port, requests, rate, SECONDS, seed)))
        _ask(server, f"{route}/rollout", {"shadow": "10%", "version": 2})
        shadowed.append(case.checked(at_random_times(server.rest_port, requests, rate, SECONDS, seed)))
        time.sleep(0.7)  # for the last shadow calls
        report = json.loads(_ask(server, f"{route}/rollout"))["report"]
        compared += report["compared"] / report["answered"]["old"] / (ROUNDS + 1)
        if report["differ"]["count"] or report["errors"]["count"]:
            raise RuntimeError(f"Two copies of {case.name} are reported to differ: {report}")
    if compared < 0.08:
        raise RuntimeError(f"Only {compared:.1%} of the requests were compared, so the cost says nothing.")
    before, after = (statistics.median(each.p99 for each in rounds[1:]) for rounds in (without, shadowed))
    return Result(
        f"p99 of `{case.name}` at {rate:,} requests a second, with a tenth of them shadowed",
        f"{after * 1e3:.3g} ms",
        f"{before * 1e3:.3g} ms, with no rollout",
        after / before,
        1.1,
        is_ceiling=True,
        details=f"{compared:.1%} were compared",
    )


def rollout(folder):
    cases, bases = [serving.case(folder, name) for name in RATES], folder / "rollout"
    shutil.rmtree(bases, ignore_errors=True)
    for case in cases:
        for version in ("1", "2"):
            shutil.copytree(case.optimized() / "1", bases / "models" / case.name / version)
    state = {"env": os.environ | {"SIGSERVE_STATE_DIR": str(bases / "state")}}
    with servers.sigserve([bases / "models"], "--rollout=shadow=10%", **state) as server:
        while b'"settled": false' in _ask(server, "/status"):
            time.sleep(0.2)
        time.sleep(4)  # TensorFlow is loaded beside another engine after a pause
        for case in cases:
            yield _measure(server, case, RATES[case.name])

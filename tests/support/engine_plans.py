"""Study a model in the tests' own process, which has TensorFlow loaded, and run it on each engine."""

import contextlib
import http.client
import json

import pytest
from support.servers import Client

from sigserve.engines.adaptive import AdaptiveRunner
from sigserve.engines.open import open_runner
from sigserve.engines.selection import timing
from sigserve.engines.selection.planner import Planner
from sigserve.engines.selection.verification import Verifier
from sigserve.probing import probes
from sigserve.system import machine


class _InThisProcess:
    def call(self, function, *arguments):
        return function(*arguments)


def studied(model, device="auto"):
    """The plan, which is also left in the cache. Its timings are brief, since no test depends on them."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "_ROUNDS": 1,
            "_MOST_ROUNDS": 1,
            "_ROUND_SECONDS": 0,
            "_TIMED_ROWS": (1, 16),
        }.items():
            patch.setattr(timing, name, value)
        return Planner(model, machine.cpus(), device).try_engines(_InThisProcess())


@contextlib.contextmanager
def on_engine(model, planned, name):
    with contextlib.closing(AdaptiveRunner(model, lambda _: open_runner(model), None)) as runner:
        assert runner.adopt(planned, name) and runner.status.name == name, runner.status
        yield runner
        runner.wait_for_checks()


def client_of(server):
    return Client(*(int(address.rpartition(":")[2]) for address in (server.rest_url, server.grpc_address)))


def all_at_once(client, target, bodies):
    """The answers to requests that were all sent before any answer was read, so that they may be joined."""
    with contextlib.ExitStack() as stack:
        connections = [http.client.HTTPConnection("127.0.0.1", client.rest_port, timeout=60) for _ in bodies]
        for connection in connections:
            stack.callback(connection.close)
            connection.connect()
        for connection, body in zip(connections, bodies, strict=True):
            connection.request("POST", f"/v1/models/{target}", json.dumps(body))
        return [json.load(connection.getresponse()) for connection in connections]


def admit_spoiled(model, spoil, has_ties=False):
    """Verify an engine that gives `spoil(outputs)` where TensorFlow gives `outputs`. Raises Refused."""
    signature = model.signatures["serving_default"]
    fetches = probes.fetches_of(signature)
    prober = probes.Prober(signature, probes.sampled(model, signature, 0))
    with contextlib.closing(open_runner(model)) as reference:

        def backend(values, may_wait=True):
            return spoil(*reference.run(dict(zip(prober.shapes, values, strict=True)), fetches))

        Verifier(reference, fetches, prober, [], has_ties).admit(backend)

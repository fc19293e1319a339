"""On generated graphs, every engine agrees with TensorFlow row by row: joined or alone, served or scored.

SIGSERVE_TEST_SEEDS=100:400 tries other graphs.
"""

import os
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from support.builders import stock_session
from support.common import opened
from support.engine_plans import all_at_once, client_of, on_engine, studied
from support.random_graphs import Drawn, rows_for, save_graph

import sigserve
from sigserve.engines import joining, names, registry
from sigserve.engines.selection.planner import Planned
from sigserve.probing import probes

SEEDS = range(*map(int, os.environ.get("SIGSERVE_TEST_SEEDS", "0:5").split(":")))
KEY = "serving_default"
ENGINES = (names.TENSORFLOW, *registry.ENGINES)


class Graph(NamedTuple):
    path: object
    drawn: Drawn
    planned: Planned
    x: np.ndarray
    alone: dict
    """Stock TensorFlow's answers for each row alone."""
    together: dict
    """Its answers for the first rows in one request, by their number."""

    def check(self, found, expected, how):
        how = f"{how}, on {self.drawn.names}"
        np.testing.assert_array_equal(np.ravel(found["label"]), expected["label"], how)
        gaps = np.abs(np.reshape(found["y"], expected["y"].shape) - expected["y"])
        wrong = ~(gaps <= 1e-4 * np.abs(expected["y"]) + 1e-5 * expected["scales"])
        assert not wrong.any(), f"{how}: rows {np.flatnonzero(wrong.any(1))} differ by {gaps[wrong]}"

    def engines(self, among):
        timed = {each.engine for each in self.planned.plan.signatures[0].candidates if 1 in each.seconds}
        return [name for name in among if name in timed | {names.TENSORFLOW}]


def stacked(answers):
    return {key: np.concatenate([answer[key] for answer in answers]) for key in ("y", "label")}


def with_scales(answer, x):
    """The answer, and how large each value of `y` gets in its own column for rows like its own."""
    moves = np.random.default_rng(1).uniform(-1, 1, (8, *x.shape))
    return answer(x) | {"scales": np.max([np.abs(answer(x * move)["y"]) for move in moves], 0, initial=1)}


@pytest.fixture(scope="module", params=SEEDS)
def graph(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    drawn = save_graph(request.param, path := folder / "drawn")
    with stock_session(path) as stock, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGSERVE_CACHE_DIR", str(folder / "cache"))

        def each_alone(x):
            return stacked([stock(KEY, {"x": row[None]}) for row in x])

        x = rows_for(request.param, lambda row: each_alone([row])["label"][0])
        together = {size: with_scales(lambda x: stock(KEY, {"x": x}), x[:size]) for size in (3, 16, 32)}
        yield Graph(path, drawn, studied(opened(path)), x, with_scales(each_alone, x), together)


def test_every_engine_answers_a_request_as_tensorflow_does(graph):
    model = opened(graph.path)
    signature = model.signatures[KEY]
    tensor, fetches = signature.inputs["x"].tensor, probes.fetches_of(signature)
    for name in graph.engines(ENGINES):
        with on_engine(model, graph.planned, name) as engine:

            def ask(x, runner=engine):
                return dict(zip(signature.outputs, runner.run({tensor: x}, fetches), strict=True))

            graph.check(stacked([ask(row[None]) for row in graph.x]), graph.alone, f"{name}, alone")
            for size, expected in graph.together.items():
                graph.check(ask(graph.x[:size]), expected, f"{name}, {size} rows in one request")
            if joining.joinable_shapes(model, signature, engine):
                joined = ask(graph.x, joining.EachRowAlone(model, signature, engine))
                graph.check(joined, graph.alone, f"{name}, joined")


def test_what_keeps_rows_apart_is_proven_to(graph):
    model = opened(graph.path)
    reason = joining.joining_of(model, model.signatures[KEY]).reason
    is_in_old_loop = graph.drawn.is_of_tensorflow_1 and "TensorFlow 1 loop" in reason
    assert not reason or graph.drawn.mixes or is_in_old_loop, (reason, graph.drawn.names)


def test_scored_rows_get_their_own_answers(graph):
    table = pa.table({"x": graph.x.tolist()})
    for name in graph.engines(ENGINES):
        scored = sigserve.score(graph.path, table, engine=name).table
        found = {"label": scored["label"].to_numpy(), "y": np.array(scored["y"].to_pylist())}
        graph.check(found, graph.alone, f"{name}, scored")


def test_requests_that_wait_together_get_their_own_answers(graph):
    bodies = [{"inputs": [row.tolist()]} for row in graph.x]
    for name in graph.engines(ENGINES):
        with sigserve.serve(graph.path, rest_port=0, grpc_port=0, engine=name) as server:
            client = client_of(server)
            for _ in range(4):
                answers = [answer["outputs"] for answer in all_at_once(client, "drawn:predict", bodies)]
                graph.check(stacked(answers), graph.alone, f"{name}, served")
            assert [version["engine"]["name"] for version in client.status("drawn").values()] == [name]

"""How quickly, and in how little memory, `show` and `check` read models."""

import compileall
import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import sigserve
from benchmarks.measuring import ROOT, Result, interleaved, model, peak, timer
from sigserve.protos.core import GraphDef

SAVE_WEIGHTS = """
import sys, tensorflow as tf, sigserve
weights = tf.Variable(tf.random.normal([int(sys.argv[2]), 250_000]))
sigserve.export(lambda i: tf.gather(weights, i)[:, :2], sys.argv[1], inputs=tf.TensorSpec([None], tf.int32))
"""


def stock_show(folder):
    return timer("saved_model_cli", "show", "--all", "--dir", folder)


def compile_sources():
    """As an install does. An editable one leaves it to imports, which PYTHONDONTWRITEBYTECODE forbids."""
    compileall.compile_dir(Path(sigserve.__file__).parent, quiet=1)


def show(folder):
    compile_sources()
    for name in ("tiny", "mlp", "mobilenetv2"):
        version = model(folder, name) / "1"
        found = interleaved(5, ours=timer("sigserve", "show", version), stock=stock_show(version))
        yield Result(
            f"`show` of `{name}`",
            f"{found['ours']:.3f} s",
            f"{found['stock']:.2f} s, `saved_model_cli show --all`",
            found["stock"] / found["ours"],
            20,
        )


def tree(folder):
    cases = [
        path.parent
        for path in sorted((ROOT / "tests/corpus").glob("*/case.json"))
        if "keras_" not in json.loads(path.read_text())["format"]
    ]
    for number, case in zip(range(200), itertools.cycle(cases)):
        shutil.copytree(case / "model", folder / "tree" / f"{case.name}_{number}")
    found = interleaved(
        3,
        ours=timer("sigserve", "check", folder / "tree", status=1),
        stock=stock_show(model(folder, "tiny") / "1"),
    )
    yield Result(
        "`check` of 200 small models",
        f"{found['ours']:.2f} s",
        f"{found['stock']:.2f} s, `saved_model_cli show --all` of one",
        found["ours"] / found["stock"],
        2,
        is_ceiling=True,
    )


def write_layers(path, nodes):
    """A frozen network of `nodes` nodes, with no signature, and dropout that must be fed."""
    graph, single = GraphDef(versions={"producer": 134}), {"type": 1}
    for name in ("keep", "x"):
        graph.node.add(
            name=name, op="Placeholder", attr={"dtype": single, "shape": {"shape": {"unknown_rank": True}}}
        )
    weight = {
        "dtype": 1,
        "tensor_shape": {"dim": [{"size": 2}, {"size": 2}]},
        "float_val": [0.5, 0.25, -0.5, 1],
    }
    for layer in range(nodes // 8):
        last = graph.node[-1].name
        graph.node.add(name=f"l{layer}/w", op="Const", attr={"dtype": single, "value": {"tensor": weight}})
        steps = [
            ("MatMul", [last, "/w"]),
            ("Shape", ["/MatMul"]),
            ("RandomUniform", ["/Shape"]),
            ("Add", ["keep", "/RandomUniform"]),
        ]
        steps += [("Floor", ["/Add"]), ("RealDiv", ["/MatMul", "keep"]), ("Mul", ["/RealDiv", "/Floor"])]
        for op, inputs in steps:
            types = {"T": {"type": 3}, "dtype": single} if op == "RandomUniform" else {"T": single}
            graph.node.add(
                name=f"l{layer}/{op}",
                op=op,
                input=[f"l{layer}{i}" if i[0] == "/" else i for i in inputs],
                attr=types,
            )
    path.write_bytes(graph.SerializeToString())
    return path


def scaling(folder):
    cases = {
        str(nodes): timer("sigserve", "check", write_layers(folder / f"{nodes}.pb", nodes), status=1)
        for nodes in (8, 10_000, 100_000)
    }
    start, small, large = interleaved(3, **cases).values()
    yield Result(
        "`check` of 100,000 nodes, time per node",
        f"{(large - start) * 10:.0f} µs",
        f"{(small - start) * 100:.0f} µs, at 10,000 nodes",
        (large - start) / (small - start) / 10,
        1.5,
        is_ceiling=True,
    )


def memory(folder):
    def checking(megabytes):
        subprocess.run(
            [sys.executable, "-c", SAVE_WEIGHTS, folder / f"weights{megabytes}", str(megabytes)],
            check=True,
            capture_output=True,
        )
        return lambda: peak(["sigserve", "check", folder / f"weights{megabytes}"])

    found = interleaved(3, small=checking(10), large=checking(1000))
    yield Result(
        "`check` of 1,000 MB of weights, peak memory",
        f"{found['large']:.0f} MB",
        f"{found['small']:.0f} MB, for 10 MB of weights",
        found["large"] / found["small"],
        1.2,
        is_ceiling=True,
    )

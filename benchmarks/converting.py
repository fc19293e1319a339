"""Count the test models that `sigserve convert` and plain tf2onnx each turn into a right ONNX file.

    python -m benchmarks.converting [PATH...]

It reports on each model as it goes, and prints a Markdown table at the end.
It takes some minutes. tf2onnx runs the code in a Keras file's Lambda layers, so give it only files you trust.
"""

import json
import logging
import multiprocessing
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sigserve
from benchmarks.measuring import ROOT
from sigserve.analysis import effects, purity
from sigserve.doctor.overrides import Overrides
from sigserve.engines.onnx_session import as_onnx_input
from sigserve.engines.open import open_runner, open_with_signatures
from sigserve.formats.finding.locate import locate
from sigserve.probing import probes, tolerance

AGREES, DIFFERS, FAILS = "agrees", "is written, but differs or does not run", "is not written"
_FOLDERS = ("tests/formats/tfjs_graphs/*", "tests/tfjs_layers/*/*")
_SECONDS = 120


class Outcome(NamedTuple):
    """What the two tools made of one model."""

    path: Path
    kind: str
    ours: str
    theirs: str
    note: str


def fixtures():
    cases = sorted(ROOT.glob("tests/corpus/*/case.json"))
    corpus = [case.parent / json.loads(case.read_text("utf-8"))["path"] for case in cases]
    return corpus + [path for pattern in _FOLDERS for path in sorted(ROOT.glob(pattern)) if path.is_dir()]


def tf2onnx_flags(model, key):
    """What a user who knows the model would pass. A bare graph gets the tensors that we found."""
    signature, location = model.signatures[key], model.location
    ends = [
        f"--inputs={','.join(spec.tensor for spec in signature.dense_inputs.values())}",
        f"--outputs={','.join(dict.fromkeys(probes.fetches_of(signature)))}",
    ]
    tags = ",".join(model.meta_graph.meta_info_def.tags)
    return {
        "saved_model": [f"--saved-model={location.folder}", f"--tag={tags}"],
        "hub_module": [f"--saved-model={location.folder}", "--tag="],
        "frozen_graph": [f"--graphdef={location.file}", *ends],
        "checkpoint": [f"--checkpoint={location.file}", *ends],
        "session_bundle": [f"--checkpoint={location.file}", *ends],
        "keras": [f"--keras={location.file}"],
    }.get(model.format.name, [f"--tfjs={location.file}"])


def run_tf2onnx(flags, log, is_legacy):
    """In a process of its own, as `python -m tf2onnx.convert`, perhaps with TF_USE_LEGACY_KERAS=1."""
    import tensorflow
    import tf_keras
    from tf2onnx import convert

    if is_legacy:
        tensorflow.keras = tf_keras
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["tf2onnx", "--opset=17", *flags]
    convert.main()


def judged(file, signature, calls):
    """Tensors are matched by name where the file has ours, and otherwise by their order or their values."""
    import onnxruntime

    if not file.exists():
        return FAILS
    try:
        onnxruntime.set_default_logger_severity(4)
        session = onnxruntime.InferenceSession(file)
        names = [each.name for each in session.get_inputs()]
        for feeds, expected in calls:
            given = {}
            for place, (key, spec) in enumerate(signature.dense_inputs.items()):
                name = next((name for name in (key, spec.tensor) if name in names), None) or names[place]
                given[name] = as_onnx_input(feeds[spec.tensor])
            found = [np.asarray(each) for each in session.run(None, given)]
            for wanted in map(as_onnx_input, expected):
                if all(tolerance.disagreement([wanted], [each]) for each in found):
                    return DIFFERS
    except Exception:  # ONNX Runtime's errors have no common base
        return DIFFERS
    return AGREES


def compared(path, scratch, processes):
    """None for a model that has state or randomness, or that cannot be run at all."""
    try:
        model = open_with_signatures(locate(path), Overrides()).model
        runner = open_runner(model)
        key = "serving_default" if "serving_default" in model.signatures else next(iter(model.signatures))
        signature = model.signatures[key]
        requests = [probes.sampled(model, signature, seed, rows) for seed, rows in ((0, 1), (1, 3))]
        calls = [(feeds, runner.run(feeds, probes.fetches_of(signature))) for feeds in requests]
        runner.close()
    except sigserve.SigserveError:
        return None
    if effects.changes_state(model.graph, model.nodes_for(signature)) or "random" in purity.impurity(
        model, signature
    ):
        return None
    ours, theirs, note = scratch / "ours.onnx", scratch / "theirs.onnx", ""
    flags = [*tf2onnx_flags(model, key), f"--output={theirs}"]
    for is_legacy in (True, False) if model.format.name == "keras" else (False,):
        if judged(theirs, signature, calls) != AGREES:
            process = processes.Process(target=run_tf2onnx, args=(flags, scratch / "log", is_legacy))
            process.start()
            process.join(_SECONDS)
            process.kill()
    try:
        sigserve.convert(path, ours, to="onnx")
    except sigserve.SigserveError as error:
        note = " ".join(error.message.splitlines()[1:2])
    specs = [*signature.dense_inputs.values(), *signature.dense_outputs.values()]
    kind = "With strings" if any(spec.dtype.name == "string" for spec in specs) else model.format.title
    return Outcome(path, kind, judged(ours, signature, calls), judged(theirs, signature, calls), note)


def row(name, outcomes):
    counts = [len(outcomes)]
    for results in ([each.ours for each in outcomes], [each.theirs for each in outcomes]):
        counts += [len(results) - results.count(FAILS), results.count(AGREES)]
    return f"| {name} | {' | '.join(map(str, counts))} |"


def main(paths):
    logging.getLogger("sigserve").setLevel(logging.ERROR)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tf2onnx.convert", "tf_keras", "sigserve.engines.open"])
    by_kind, left_out = defaultdict(list), 0
    for path in map(Path, paths or fixtures()):
        with tempfile.TemporaryDirectory() as scratch:
            outcome = compared(path, Path(scratch), processes)
        if outcome:
            by_kind[outcome.kind].append(outcome)
            print(*outcome, sep="\t", file=sys.stderr)
        left_out += not outcome
    print("| Kind | Models | sigserve writes | and agrees | tf2onnx writes | and agrees |")
    print("|---" * 6 + "|")
    with_strings = by_kind.pop("With strings", [])
    for kind, outcomes in sorted(by_kind.items(), key=lambda item: item[0].lower()):
        print(row(kind[0].upper() + kind[1:], outcomes))
    print(row("**All without strings**", [each for outcomes in by_kind.values() for each in outcomes]))
    print(row("With strings", with_strings))
    print(f"\n{left_out} models have state or randomness, or cannot be run.")


if __name__ == "__main__":
    main(sys.argv[1:])

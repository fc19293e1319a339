"""A bundle of version 1, and in expected.json what TensorFlow says of the model that it was made from.

    python bundle_v1.py       with tensorflow==2.22.0, and a sigserve that writes version 1

Every later release must open this bundle as it is, so do not write it again: add one for the new version.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from google.protobuf import json_format
from tensorflow.python.tools import saved_model_utils

import sigserve

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS))
from support.bundled_model import save_model  # noqa: E402

OUTPUT = TESTS / "engines/bundle_v1"
REQUESTS = [
    {"ids": [[1, 9, 4]], "x": [[0.5, -1.0]]},
    {"ids": [[row % 10] * 40 for row in range(7)], "x": [[row * 1e4, 2.0] for row in range(7)]},
]

with tempfile.TemporaryDirectory() as scratch:
    source = save_model(tf, Path(scratch, "model"))
    shutil.rmtree(OUTPUT, ignore_errors=True)
    sigserve.convert(source, OUTPUT, to="bundle")
    loaded = tf.saved_model.load(source).signatures
    calls = []
    for request in REQUESTS:
        outputs = loaded["serving_default"](ids=tf.constant(request["ids"], tf.int64), x=request["x"])
        calls.append(
            {"inputs": request, "outputs": {key: value.numpy().tolist() for key, value in outputs.items()}}
        )
    example = tf.train.Example(features={"feature": {"x": {"float_list": {"value": [1.0, 2.0]}}}})
    regressed = loaded["regress"](inputs=tf.constant([example.SerializeToString()]))["outputs"]
    stored = saved_model_utils.get_meta_graph_def(str(source), "serve").signature_def
    signatures = {key: json_format.MessageToDict(stored[key]) for key in loaded}
    expected = {"predict": calls, "regress": float(regressed[0, 0]), "signatures": signatures}
    (OUTPUT / "expected.json").write_text(json.dumps(expected, sort_keys=True) + "\n")

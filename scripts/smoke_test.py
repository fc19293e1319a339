"""Check sigserve-runtime on another system: serve a bundle there, and call it from here with stock clients.

.venv/bin/python scripts/smoke_test.py COMMAND...

COMMAND starts `tensorflow_model_server`, under an emulator or in a container, and gets further flags. It must
see this machine's temporary folder and loopback address. docs/platforms.md has examples.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tritonclient.grpc
import tritonclient.http

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support.common import CASES, cli, model_path, to_array
from support.servers import Client, eventually, free_ports, process, refused

MODEL = "checkpoint_training"
X, PROBS = to_array(CASES[MODEL]["inputs"]["x"]), to_array(CASES[MODEL]["outputs"]["probs"])


def check(what, probs):
    np.testing.assert_allclose(probs, np.broadcast_to(PROBS, np.shape(probs)), rtol=1e-4, atol=1e-5)
    print(f"{what}: off by at most {np.abs(probs - PROBS).max():.1e}", flush=True)


def call_in_every_way(client):
    check("REST", client.post("m:predict", {"instances": X.tolist()})["predictions"])
    check("gRPC", client.predict("m", {"x": X})["probs"])
    for library, port in ((tritonclient.http, client.rest_port), (tritonclient.grpc, client.grpc_port)):
        sent = library.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)
        with library.InferenceServerClient(f"127.0.0.1:{port}") as triton:
            check(library.__name__, triton.infer("m", [sent]).as_numpy("probs"))
    many = client.predict("m", {"x": np.tile(X, (20_000, 1))})["probs"]
    check("A large request", many.reshape(-1, *PROBS.shape))
    client.post("m:predict", {"instances": [[1, 2]]}, status=400)
    with refused("NOT_FOUND", "Servable not found"):
        client.predict("absent", {"x": X})


def replace_version(client, base, file):
    """Publish a file of the bundle as the next version, and delete the one that was served."""
    old = max(client.states("m"))
    (base / "next").mkdir()
    shutil.copy(file, base / "next")
    (base / "next").rename(base / str(old + 1))
    eventually(lambda: client.states("m").get(old + 1) == "AVAILABLE", 300)
    shutil.rmtree(base / str(old))
    check(f"A new version, {file.suffix}", client.predict("m", {"x": X}, version={"value": old + 1})["probs"])


def main(command):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)  # an image runs as another user
        base = Path(scratch, "m")
        cli("convert", model_path(MODEL), "--to", "bundle", "--output", base)
        files = [Path(scratch, f"model.{kind}") for kind in ("onnx", "tflite")]
        for file in files:
            cli("convert", model_path(MODEL), "--to", file.suffix[1:], "--output", file)
        rest_port, grpc_port = free_ports(2)
        flags = ["--host=127.0.0.1", f"--port={grpc_port}", f"--rest_api_port={rest_port}"]
        with process(
            [*command, *flags, "--model_name=m", f"--model_base_path={base}"], "Exporting"
        ) as server:
            try:
                client = Client(rest_port, grpc_port)
                print(json.dumps(client.status("m")[1]))
                call_in_every_way(client)
                for file in files:
                    replace_version(client, base, file)
            finally:
                print(server.log())
    print("Passed.")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)

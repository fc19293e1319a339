"""The short form of the stress run, in which each kind of event happens once, and the container's start."""

import os
import subprocess
import sys

import pytest
from support.builders import publish
from support.common import BIN, ROOT
from support.servers import Client, free_ports, process


@pytest.mark.usefixtures("cold_start")
def test_no_request_is_lost_or_answered_wrongly():
    command = [sys.executable, "-m", "benchmarks.stress", "--seconds=0"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "\n0 faults" in done.stdout, done.stdout + done.stderr


def test_the_entry_point_of_the_image_takes_the_stock_variables(tmp_path):
    publish(tmp_path / "two words", 4)
    rest, grpc = free_ports(2)
    command = [
        "sh",
        ROOT / "deploy/entrypoint.sh",
        "--host=127.0.0.1",
        f"--port={grpc}",
        f"--rest_api_port={rest}",
    ]
    variables = {
        "MODEL_NAME": "two words",
        "MODEL_BASE_PATH": str(tmp_path),
        "PATH": f"{BIN}:{os.environ['PATH']}",
    }
    with process(command, "Exporting HTTP", env=os.environ | variables):
        assert Client(rest, grpc).post("two%20words:predict", {"instances": [1]}) == {"predictions": [5]}

"""On Linux, the commands that tests start are forks of a process that has imported TensorFlow.

That saves each of them seconds. A test of the start itself, or one that looks into a process, asks
for the fixture `cold_start`. With SIGSERVE_TEST_FORK_SERVER set to nothing, every command starts cold.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ADDRESS = "SIGSERVE_TEST_FORK_SERVER"
FOLDER = Path(__file__).with_name("fork_server")


def pytest_configure(config):
    if sys.platform != "linux" or ADDRESS in os.environ:  # pytest's workers share the first one
        return
    scratch = tempfile.TemporaryDirectory()
    config.add_cleanup(scratch.cleanup)
    os.environ[ADDRESS] = f"{scratch.name}/socket"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(FOLDER)]))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(os.environ[ADDRESS])
        listener.listen()
        command = [sys.executable, "-P", FOLDER / "server.py", str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    config.add_cleanup(server.communicate)


def python_path(folder):
    """A value for PYTHONPATH that puts the folder first, and with which commands are still forked."""
    return os.pathsep.join([str(folder), str(FOLDER)])


@pytest.fixture
def cold_start(monkeypatch):
    monkeypatch.setenv(ADDRESS, "")

"""The servers that are measured, each a process tree on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BIN

PEERS = Path(__file__).with_name("peers")


class Running(NamedTuple):
    process: subprocess.Popen
    rest_port: int
    grpc_port: int

    def megabytes(self):
        """Resident, over the process and all below it."""
        listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,rss="], capture_output=True, text=True).stdout
        rows, family = [tuple(map(int, line.split())) for line in listed.splitlines()], {self.process.pid}
        for _ in range(3):
            family |= {process for process, parent, _ in rows if parent in family}
        return sum(kilobytes for process, _, kilobytes in rows if process in family) / 1024


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextlib.contextmanager
def running(command, rest_port, grpc_port=0, log=subprocess.DEVNULL, **options):
    """Yields once the REST port, or else the gRPC port, is open."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=log, stderr=log, start_new_session=True, **options
    )
    try:
        for _ in range(60_000):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", rest_port or grpc_port)) == 0:
                    break
            if process.poll() is not None:
                raise RuntimeError(f"{command} exited with {process.returncode}")
            time.sleep(0.005)
        yield Running(process, rest_port, grpc_port)
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(40)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def sigserve(paths, *flags, programs=BIN, **options):
    rest, grpc = free_ports(2)
    return running(
        [programs / "sigserve", "serve", *paths, f"--rest-port={rest}", f"--grpc-port={grpc}", *flags],
        rest,
        grpc,
        **options,
    )


def model_config(folder, paths):
    models = "".join(
        f'config {{ name: "{path.name}" base_path: "{path}" model_platform: "tensorflow" }}' for path in paths
    )
    (folder / "models.config").write_text(f"model_config_list {{ {models} }}")
    return folder / "models.config"


def stock_binary(binary, paths, folder):
    """The C++ server, for those who have it. It cannot be held to loopback."""
    rest, grpc = free_ports(2)
    config = model_config(folder, paths)
    flags = [f"--port={grpc}", f"--rest_api_port={rest}", f"--model_config_file={config}"]
    return running([binary, *flags], rest, grpc)


def peer(name, setting, paths, folder):
    """FastAPI comes with the tests' packages. The others pin older libraries, so each has its own."""
    python = Path(sys.executable) if name == "fastapi" else folder / f"env-{name}/bin/python"
    if not python.exists():
        subprocess.run(
            [BIN / "uv", "venv", "--quiet", "--python", sys.executable, python.parent.parent], check=True
        )
        packages = [name, "tensorflow", "uvloop", "httptools"]
        subprocess.run([BIN / "uv", "pip", "install", "--quiet", "--python", python, *packages], check=True)
    (port,) = free_ports(1)
    return running([python, PEERS / f"{name}_app.py", port, setting, *paths], port, cwd=folder)


def idle_grpc():
    (port,) = free_ports(1)
    return running([sys.executable, PEERS / "idle_grpc.py", port], 0, port)

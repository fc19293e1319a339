"""The two deployments of the stress run."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
import urllib.request

from benchmarks import servers
from benchmarks.measuring import BIN, ROOT
from sigserve.system.machine import resident_bytes


def available(port):
    with (
        contextlib.suppress(OSError),
        urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/models/m", timeout=120) as answer,
    ):
        listed = json.load(answer)["model_version_status"]
        return {int(each["version"]) for each in listed if each["state"] in ("AVAILABLE", "UNLOADING")}
    return {None}


def workers_of(server):
    listed = subprocess.run(["pgrep", "-P", str(server.process.pid)], capture_output=True, text=True).stdout
    return list(map(int, listed.split()))


class Workers:
    """The drop-in with two workers. The same one is killed each time, so that the other shows any leak."""

    def __init__(self, stack, folder, log):
        self._folder, self._has_other, self.kills = folder, True, []
        self.rest_port, self.grpc_port = servers.free_ports(2)
        self.managed_ports = [self.rest_port]
        self.edit()
        flags = [
            "--host=127.0.0.1",
            f"--port={self.grpc_port}",
            f"--rest_api_port={self.rest_port}",
            "--workers=2",
        ]
        flags += [f"--model_config_file={folder}/config", "--model_config_file_poll_wait_seconds=1"]
        command = [BIN / "tensorflow_model_server", *flags]
        self._server = stack.enter_context(servers.running(command, self.rest_port, log=log))
        self._survivor = workers_of(self._server)[0]

    def edit(self):
        """In place, as an editor does it, so that a poll may find the file empty or cut short."""
        self._has_other = not self._has_other
        paths = {"m": self._folder / "models/m"} | (
            {"other": ROOT / "examples/relations"} if self._has_other else {}
        )
        models = "".join(f'config {{ name: "{name}" base_path: "{path}" }} ' for name, path in paths.items())
        for text in ("", "model_config_list { config {", f"model_config_list {{ {models} }}"):
            (self._folder / "config").write_text(text)
            time.sleep(0.5)

    def disrupt(self):
        for worker in set(workers_of(self._server)) - {self._survivor}:
            self.kills.append(time.monotonic())
            os.kill(worker, signal.SIGKILL)

    def available(self):
        return available(self.rest_port)

    def megabytes(self):
        return resident_bytes(self._survivor) / 2**20


class Replicas:
    """Two of `sigserve serve` on one folder, behind the nginx configuration that deploy/ has."""

    def __init__(self, stack, folder, log):
        self._folder, self._log, self.kills = folder, log, []
        self.rest_port, self.grpc_port, *ports = servers.free_ports(6)
        self._ports, self._stacks = (
            [ports[:2], ports[2:]],
            [stack.enter_context(contextlib.ExitStack()) for _ in range(2)],
        )
        self._running = [self._start(0), self._start(1)]
        self.managed_ports = [rest for rest, _ in self._ports]
        text = (ROOT / "deploy/nginx.conf").read_text()
        places = {
            "listen 8501": f"listen 127.0.0.1:{self.rest_port}",
            "listen 8500": f"listen 127.0.0.1:{self.grpc_port}",
        }
        for number, (rest, grpc) in enumerate(self._ports, 1):
            places |= {
                f"replica{number}:8501": f"127.0.0.1:{rest}",
                f"replica{number}:8500": f"127.0.0.1:{grpc}",
            }
        scratch = "".join(
            f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        for old, new in (places | {"http {": f"http {{ access_log off; {scratch}"}).items():
            text = text.replace(old, new)
        (folder / "nginx.conf").write_text(text)
        nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or "nginx"
        command = [
            nginx,
            "-c",
            folder / "nginx.conf",
            "-e",
            "stderr",
            "-g",
            f"daemon off; pid {folder}/nginx.pid;",
        ]
        stack.enter_context(servers.running(command, self.rest_port, log=log))

    def _start(self, number):
        rest, grpc = self._ports[number]
        command = [
            BIN / "sigserve",
            "serve",
            self._folder / "models",
            f"--rest-port={rest}",
            f"--grpc-port={grpc}",
        ]
        environment = os.environ | {"SIGSERVE_STATE_DIR": f"{self._folder}/state-{number}"}
        running = servers.running(command, rest, log=self._log, env=environment)
        return self._stacks[number].enter_context(running)

    def edit(self):
        if (other := self._folder / "models/other").exists():
            shutil.rmtree(other)
        else:
            shutil.copytree(ROOT / "examples/relations", other)

    def disrupt(self):
        for number in range(2):
            self._stacks[number].close()
            self._running[number] = self._start(number)

    def available(self):
        return set().union(*(available(rest) for rest, _ in self._ports))

    def megabytes(self):
        return (
            sum(resident_bytes(worker) for server in self._running for worker in workers_of(server)) / 2**20
        )

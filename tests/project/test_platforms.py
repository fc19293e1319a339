"""What can be checked of other systems from this one. `scripts/dev.py lint` checks the types for them."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from support.common import BIN, ROOT

from sigserve.engines.tensorflow import runtime
from sigserve.errors import InputError
from sigserve.server import foreground
from sigserve.server.ports import Ports
from sigserve.system import files, machine
from sigserve.transports.listening import Listening

PLATFORMS = ("aarch64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-pc-windows-msvc")
DISTRIBUTIONS = {
    "sigserve": ["pyproject.toml", "--extra=stores"],
    "sigserve-runtime": [
        "runtime/pyproject.toml",
        *(f"--extra={name}" for name in ("graph", "score", "stores", "tokenizers")),
    ],
}


def resolve(distribution, platform):
    command = [BIN / "uv", "pip", "compile", *DISTRIBUTIONS[distribution], "--constraint=requirements.lock"]
    command += [f"--python-platform={platform}", "--python-version=3.12", "--only-binary=:all:"]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def resolved():
    """All at once, since each mostly waits for the package index."""
    with ThreadPoolExecutor() as pool:
        return {pair: pool.submit(resolve, *pair) for pair in itertools.product(DISTRIBUTIONS, PLATFORMS)}


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_every_dependency_has_a_wheel(resolved, distribution, platform):
    done = resolved[distribution, platform].result()
    assert done.returncode == 0, done.stderr
    assert "onnxruntime==" in done.stdout
    assert ("tensorflow==" in done.stdout) == (distribution == "sigserve")


def test_pip_takes_the_pins_that_uv_chose():
    """The images are built with pip. It heeds an upper limit on the version of Python, and uv does not."""
    pins = {line.split()[0] for line in (ROOT / "requirements.lock").read_text().splitlines()}
    for installed in metadata.distributions():
        about = installed.metadata
        pin = f"{canonicalize_name(about['Name'])}=={about['Version']}"
        if pin in pins:
            assert "3.12" in SpecifierSet(about.get("Requires-Python", "")), pin


def refuse(*arguments, **options):
    raise OSError("A required privilege is not held by the client")


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_aliases_need_no_symbolic_links(tmp_path, monkeypatch, has_hard_links):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/file").write_text("content")
    monkeypatch.setattr(Path, "symlink_to", refuse)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    with files.aliases({"file": tmp_path / "inner/file", "folder": tmp_path}) as scratch:
        assert (scratch / "file").read_text() == (scratch / "folder/inner/file").read_text() == "content"
        assert (scratch / "file").samefile(tmp_path / "inner/file") == has_hard_links
    assert not scratch.exists() and (tmp_path / "inner/file").read_text() == "content"


def test_a_backslash_is_a_pattern_only_where_it_is_no_separator(monkeypatch):
    assert runtime.is_pattern("/models/a\\b")
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        found = [runtime.is_pattern(path) for path in (r"C:\models\a", r"C:\models\a[1]")]
    assert found == [False, True]


def test_memory_is_known_without_proc(monkeypatch):
    total, resident = machine.memory_bytes(), machine.resident_bytes(os.getpid())
    pytest.importorskip("psutil")  # before it could take this for a Mac
    monkeypatch.setattr(sys, "platform", "darwin")
    assert machine.memory_bytes() == total
    assert machine.resident_bytes(os.getpid()) == pytest.approx(resident, rel=0.2)


def test_windows_refuses_workers_and_unix_sockets_at_the_start(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert not foreground._wants_supervisor(1)
    with pytest.raises(InputError, match="cannot fork"):
        foreground._wants_supervisor(2)
    with pytest.raises(InputError, match="UNIX socket on Windows"):
        Ports(Listening(host="127.0.0.1", rest_port=None, grpc_port=None, grpc_socket="socket"))


def test_a_mac_forks_only_if_asked(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert [foreground._wants_supervisor(workers) for workers in (1, 2)] == [False, True]

"""Import TensorFlow once, and run each command that `sitecustomize.py` sends in a fork of this process.

A fork has the command's arguments, variables, folder and open files, and nothing of sigserve imported.

Usage: python -P server.py DESCRIPTOR_OF_A_LISTENING_SOCKET. It ends when its standard input is closed.
"""

import contextlib
import fcntl
import gc
import importlib
import io
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

PACKAGES = ("tensorflow", "keras")
READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "CUDA_", "KERAS_", "TF_CPP_", "TF_ENABLE_", "TF_USE_")
FOLLOWED = ("PYTHONPATH", "PYTHONUNBUFFERED")


class Request(NamedTuple):
    """The process that stands in for the fork."""

    prefix: str
    path: list[str]
    command: list[str]
    variables: dict[str, str]
    folder: str
    descriptors: list[int]
    process: int


class HiddenModules:
    """Keeps TensorFlow out of `sys.modules` until it is imported, since sigserve acts on its being there."""

    def __init__(self):
        importlib.import_module("tensorflow")
        names = [name for name in sys.modules if name.partition(".")[0] in PACKAGES]
        self.modules = {name: sys.modules.pop(name) for name in names}

    def find_spec(self, name, path, target=None):
        if name not in PACKAGES:
            return None
        spec = PathFinder.find_spec(name)
        spec.loader = self
        return spec

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.modules.update(self.modules)


def start_settings(variables):
    """What a fork cannot change any more."""
    names = [name for name in variables if name.startswith(READ_AT_START) and name not in FOLLOWED]
    return {name: variables[name] for name in names}


def serve(listener):
    """Returns in each fork, with its request and the files that came with that."""
    settings, hidden = start_settings(os.environ), None
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            message, files, _, _ = socket.recv_fds(connection, 2**20, 64)
            if not message:  # the sender was killed
                continue
            request = Request(*marshal.loads(message))
            if request.prefix != sys.prefix or start_settings(request.variables) != settings:
                tell(connection, 0)
            else:
                if not hidden:
                    gc.disable()
                    hidden = HiddenModules()
                    sys.meta_path.insert(0, hidden)
                    gc.freeze()  # or each fork's collector would copy all of these pages
                    gc.enable()
                if not os.fork():
                    listener.close()
                    fork_and_watch(connection, files)
                    return request, files
            for file in files:
                os.close(file)
        reap()
    reap()
    os._exit(0)


def tell(connection, number):
    with contextlib.suppress(OSError):
        connection.send(b"%d" % number)


def reap():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_and_watch(connection, files):
    """Returns in the fork. Its parent reports how it ended, and kills it if the stand-in is killed."""
    if not (fork := os.fork()):
        return

    def follow_the_stand_in():
        with contextlib.suppress(OSError):
            connection.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(fork, signal.SIGKILL)

    for file in files:
        os.close(file)
    tell(connection, fork)
    threading.Thread(target=follow_the_stand_in, daemon=True).start()
    tell(connection, os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    os._exit(0)


def take_files(files, descriptors):
    aside = [fcntl.fcntl(file, fcntl.F_DUPFD, max(descriptors) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, descriptor in zip(aside, descriptors, strict=True):
        os.dup2(file, descriptor)
        os.close(file)
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        is_unbuffered = name != "stdin" and bool(os.environ.get("PYTHONUNBUFFERED"))
        file = open(descriptor, old.buffer.mode, 0 if is_unbuffered else -1, closefd=False)  # noqa: SIM115
        by_line = name == "stderr" or file.isatty()
        new = io.TextIOWrapper(file, old.encoding, old.errors, "\n", by_line, is_unbuffered)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def become(request, files):
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.variables)
    take_files(files, request.descriptors)
    sys.path[:] = request.path
    tempfile.tempdir = None
    sys.modules["numpy"].random.seed()
    # A helper ends when its parent does.
    status, own_parent, first = Path(f"/proc/{request.process}/stat"), os.getppid, os.getpid()

    def parent():
        if os.getpid() != first:
            return own_parent()
        try:
            return int(status.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return 1

    os.getppid = parent
    match request.command[1:]:
        case ["-P", "-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case [script, *_] as arguments:
            sys.argv = arguments
            sys.path.insert(0, str(Path(script).resolve().parent))
            runpy.run_path(os.path.abspath(script), run_name="__main__")


if __name__ == "__main__":
    become(*serve(socket.socket(fileno=int(sys.argv[1]))))

"""The entry points. Each command is imported only when it is used."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from sigserve.cli import console, lazy_dataclasses
from sigserve.errors import SigserveError
from sigserve.system import installation

# These read their own flags, by the stock tools' rules.
STOCK_COMMANDS = {
    "saved_model_cli": "sigserve.cli.stock_cli.main",
    "tensorflow_model_server": "sigserve.cli.stock_server.main",
}
# These index graphs, which makes millions of small objects and little garbage.
_BRIEF_COMMANDS = ("show", "check", "saved_model_cli")
# The same goes for the imports of a server, whose workers set a threshold of their own after them.
_SERVERS = ("serve", "tensorflow_model_server")
_ALLOCATIONS_WITHOUT_GARBAGE = 500_000
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000
# The statuses that a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main() -> NoReturn:
    if "_SIGSERVE_COMPLETE" in os.environ:
        from sigserve.cli.completion import complete

        sys.exit(complete())
    arguments = sys.argv[1:]
    lazy_dataclasses.install()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if arguments and arguments[0] in (*_BRIEF_COMMANDS, *_SERVERS):
        gc.set_threshold(_ALLOCATIONS_WITHOUT_GARBAGE)
    atexit.register(gc.freeze)  # collecting TensorFlow's modules at the end would take half a second
    if arguments and arguments[0] in STOCK_COMMANDS:
        _exit_after(lambda: importlib.import_module(STOCK_COMMANDS[arguments[0]]).main(arguments[1:]))
    from sigserve.cli.group import sigserve

    _exit_after(lambda: sigserve.main(arguments, "sigserve"))


def tensorflow_model_server() -> NoReturn:
    sys.argv.insert(1, "tensorflow_model_server")
    main()


def _exit_after(command: Callable[[], int | None]) -> NoReturn:
    console.set_up()
    try:
        with installation.explaining_missing_modules("This command"):
            status = command() or 0
        sys.stdout.flush()
    except SigserveError as error:
        console.error(error.message)
        status = 1
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _PIPE_CLOSED
    except Exception as error:
        if "--verbose" in sys.argv:
            raise
        console.error(
            f"sigserve did not foresee this: {type(error).__name__}: {error}. Please report it, "
            "with the output of --verbose."
        )
        status = 1
    sys.exit(status)

"""The entry point of `tensorflow_model_server`."""

from __future__ import annotations

from collections.abc import Sequence

from sigserve._version import __version__
from sigserve.cli import console, server_log
from sigserve.cli.stock_server import flags
from sigserve.errors import SigserveError
from sigserve.system import installation
from sigserve.text import did_you_mean

_FAILED = 255  # the stock server's exit status
_DECLARED_API = "2.21.0"  # the release whose messages `protos.declared` has


def main(arguments: Sequence[str]) -> int:
    if "--help" in arguments or "-h" in arguments:
        print(flags.usage())
        return 0
    try:
        parsed = flags.parse(arguments)
    except SigserveError as error:
        console.error(error.message)
        print(flags.usage())
        return _FAILED
    if parsed("version"):
        _print_versions()
        return 0
    if parsed("verbose"):
        console.be_verbose()
    server_log.set_up(parsed("log_format"))
    server_log.log_routine_events()
    for argument in parsed.unknown:
        console.say(f"unknown argument: {argument}")
        console.note(
            f"{argument} is ignored.{did_you_mean(argument.lstrip('-').partition('=')[0], flags.FLAGS)}"
        )
    if parsed.unknown:
        print(flags.usage(), flush=True)
    from sigserve.cli.stock_server.startup import start

    try:
        start(parsed)
    except SigserveError as error:
        console.say(f"Failed to start server. Error: {error.code.name}: {error.message}")
        if error.message.startswith("Error parsing text-format"):
            console.error(error.message)  # where the stock server's parser prints it
    return _FAILED


def _print_versions() -> None:
    from importlib.metadata import version

    api, library = _DECLARED_API, "none (sigserve-runtime)"
    if installation.has_tensorflow():
        api, library = version("tensorflow-serving-api"), version("tensorflow")
    print(f"TensorFlow ModelServer: {api}+sigserve.{__version__}")
    print(f"TensorFlow Library: {library}")

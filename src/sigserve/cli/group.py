"""The `sigserve` command, which finds its subcommands by name."""

from __future__ import annotations

import importlib
import shlex
from collections import Counter

import click

from sigserve._version import __version__
from sigserve.system import installation

_COMMANDS = (
    "show",
    "check",
    "fix",
    "convert",
    "run",
    "serve",
    "optimize",
    "bench",
    "compare",
    "score",
    "evaluate",
)
_TENSORFLOW_COMMANDS = ("fix", "convert")
_STOCK_HELP = {
    "saved_model_cli": "Drop-in replacement for saved_model_cli: show, run and scan.",
    "tensorflow_model_server": "Drop-in replacement for TensorFlow Serving, with the same flags.",
}


class _LazyGroup(click.Group):
    """Imports a command's module only when that command is used or listed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *_STOCK_HELP]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """With each summary whole, where click would cut it short."""
        commands = ((name, self.get_command(ctx, name)) for name in self.list_commands(ctx))
        with formatter.section("Commands"):
            formatter.write_dl([(name, found.get_short_help_str(200)) for name, found in commands if found])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _STOCK_HELP:  # only to be listed: `main` runs these before it gets here
            return click.Command(cmd_name, help=_STOCK_HELP[cmd_name])
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"sigserve.cli.commands.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:  # a line that is being completed may have any fault
            _refuse_repeated_flags(click.Context(command, ctx, name, resilient_parsing=True), arguments)
            if name in _TENSORFLOW_COMMANDS and not set(ctx.help_option_names).intersection(arguments):
                installation.require_tensorflow(f"`{shlex.join(['sigserve', *args])}`")
        return name, command, arguments


def _refuse_repeated_flags(context: click.Context, arguments: list[str]) -> None:
    """click would keep the last value, and drop the others without a word."""
    _, _, typed = context.command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(typed).items():
        if times > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            flag = max(option.opts, key=len)
            raise click.UsageError(
                f"{flag} is given {times} times, and takes one value. Give it once.", context
            )


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="sigserve")
def sigserve() -> None:
    """Open, diagnose, repair and serve any saved TensorFlow model.

    MODEL can be a SavedModel folder, a folder of numbered versions, a frozen graph, a checkpoint, a Keras or
    TFLite file, or an archive. Start with `sigserve check MODEL`.

    The exit status is 0 on success, 1 for a problem with the model or the data, and 2 for a wrong command.
    """

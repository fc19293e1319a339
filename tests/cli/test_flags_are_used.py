"""A flag is used, refused, or said to have done nothing."""

import pytest
from click.testing import CliRunner
from support.common import cli, model_path

from sigserve.cli.group import sigserve as commands

MODEL = str(model_path("signature_omits_placeholder"))
OWN_COMMANDS = [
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
]


def refusal(*words):
    result = CliRunner().invoke(commands, words)
    assert result.exit_code == 2, result.output
    return result.stderr


@pytest.mark.parametrize("name", OWN_COMMANDS)
def test_no_flag_with_one_value_may_be_given_twice(name):
    options = [each for each in commands.get_command(None, name).params if each.param_type_name == "option"]
    single = [option for option in options if not (option.multiple or option.is_flag)]
    assert single
    for option in single:
        flag = max(option.opts, key=len)
        assert f"{flag} is given 2 times" in refusal(name, MODEL, option.opts[0], "1", f"{flag}=2")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", MODEL, "--set", "keep_prob=1", "--set", "keep_prob:0=0.5"], "is given twice"),
        (["run", MODEL, "--lambda", "a=m:f", "--lambda", "a=m:g"], '"a" is given twice'),
        (["run", MODEL, "--overwrite"], "--overwrite is for --output"),
        (["show", MODEL, "--nodes", "--json"], "--nodes does not go with --json"),
        (["check", MODEL, "--explain", "all"], "does not go with a PATH"),
        (["compare", MODEL, MODEL, "--count", "5", "--request", "[1]"], "--count is for made-up requests"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(words, message):
    assert message in refusal(*words)


def test_a_flag_without_effect_is_named():
    assert "--pixel-range did nothing" in cli("run", MODEL, "--pixel-range", "0..1").stderr
    assert "did nothing" in cli("fix", MODEL, "--dry-run", "--warmup").stderr
    done = cli("compare", "http://127.0.0.1:1/v1/models/m", MODEL, "--inference-mode", status=1)
    assert "Overrides apply to the first model" in done.stderr

"""The examples of CONTRIBUTING.md, added to a copy of the package just as the page says."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from support.common import BIN, ROOT
from support.forked_commands import python_path
from support.printed import assert_printed

import sigserve

# A block belongs to the last source file that the text before it names.
STEP = re.compile(r"`(src/sigserve/[\w/]+\.py)`|```(py|diff|console)\n(.*?)```", re.DOTALL)


def apply(diff, file):
    context, added = (line[1:] + "\n" for line in diff.splitlines())
    text = file.read_text()
    assert text.count("\n" + context) == 1, f"{file} has no single line {context!r}"
    file.write_text(text.replace("\n" + context, "\n" + context + added))


def run(session, folder):
    variables = {"PYTHONPATH": python_path(folder / "src"), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        done = subprocess.run(
            ["bash", "-c", command], capture_output=True, text=True, cwd=folder, env=os.environ | variables
        )
        assert done.returncode == int(command.endswith("exits 1")), command + done.stdout + done.stderr
        assert_printed(shown, done.stdout)


def test_a_format_a_rule_and_an_engine_are_added_as_shown(tmp_path):
    shutil.copytree(Path(sigserve.__file__).parent, tmp_path / "src/sigserve")
    kinds, file = [], None
    for named, kind, block in STEP.findall((ROOT / "CONTRIBUTING.md").read_text()):
        if named:
            file = tmp_path / named
            continue
        kinds.append(kind)
        if kind == "py":
            assert not file.exists()
            file.write_text(block)
        elif kind == "diff":
            apply(block, file)
        else:
            run(block, tmp_path)
    assert kinds.count("py") == kinds.count("console") == 3

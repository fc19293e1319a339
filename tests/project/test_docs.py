"""The commands and the code in the manual are run here.

Each `sh` or `python` block runs in a new folder that has the checkout's examples and tests. Each line of an
`sh` block is a command of its own, and must exit with 0 unless it ends in `# exits 1`. A server stays up to
the end of its block, on free ports in place of 8500 and 8501. A `text` block that directly follows is that
block's output: each of its lines must be printed, in order, and `...` stands for anything. Blocks of any
other language are not run.
"""

import contextlib
import os
import re
import subprocess
import sys

import pytest
from support import forked_commands
from support.common import BIN, ROOT
from support.printed import assert_printed
from support.servers import free_ports, process

from sigserve.doctor import explain

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# CI runs the first two, and a benchmark must have the machine to itself.
RUN_ELSEWHERE = ("python3 scripts/dev.py test", "python3 scripts/dev.py lint", "python3 scripts/dev.py bench")
MERGED_OUTPUT = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def blocks(language):
    """Each block of code, with the output that the page shows for it."""
    pattern = re.compile(rf"```{language}\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
    return [
        pytest.param(block, shown, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, (block, shown) in enumerate(pattern.findall(page.read_text()))
        if not all(line.startswith(RUN_ELSEWHERE) for line in block.splitlines())
    ]


def commands(block, rest, grpc):
    """Each command, and what it prints once it is ready if it is a server."""
    for line in block.replace("\\\n", " ").splitlines():
        line, _, comment = line.partition("  # ")
        if not line.strip() or line.startswith(RUN_ELSEWHERE):
            continue
        ready = None
        if re.match(r"sigserve serve |python3 scripts/dev.py demo", line) and "--help" not in line:
            ready = "Try it"
            line += " --rest-port 8501" * ("--rest-port" not in line)
            line += " --grpc-port 8500" * ("--grpc-port" not in line)
        elif re.match(r"(sigserve )?tensorflow_model_server .*--rest_api_port", line):
            ready = "Exporting HTTP"
        line = re.sub(r"\b850[01]\b", lambda port: str(grpc if port[0] == "8500" else rest), line)
        yield line.replace("curl ", "curl --fail "), ready, int(comment.endswith("exits 1"))


@pytest.fixture
def clone(tmp_path):
    for name in ("examples", "tests", "scripts", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    # Unbuffered, a command's two streams come out in the order in which a terminal shows them.
    variables = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    return {"cwd": tmp_path, "env": os.environ | variables}


@pytest.mark.parametrize(("block", "shown"), blocks("sh"))
def test_commands(block, shown, clone, request):
    if request.node.callspec.id.startswith("README"):  # a new user's first commands start as they do there
        clone["env"][forked_commands.ADDRESS] = ""
    if "scripts/dev.py demo" in block and not any(ROOT.glob(".venv/installed*")):
        pytest.skip("this would install a second environment")
    rest, grpc = free_ports(2)
    printed = ""
    with contextlib.ExitStack() as servers:
        for line, ready, status in commands(block, rest, grpc):
            if ready:
                printed += servers.enter_context(
                    process(["bash", "-c", f"exec {line}"], ready, **clone)
                ).log()
                continue
            done = subprocess.run(["bash", "-c", line], **MERGED_OUTPUT, **clone)
            assert done.returncode == status, line + done.stdout
            # A command that is meant to exit with 1 gives a report, unless the page shows its error.
            assert "error: " in shown or not re.search(r"^error: ", done.stdout, re.MULTILINE), done.stdout
            printed += done.stdout
    assert_printed(shown, printed.replace(f":{rest}", ":8501").replace(f":{grpc}", ":8500"))


@pytest.mark.parametrize(("block", "shown"), blocks("python"))
def test_code(block, shown, clone):
    (clone["cwd"] / "example.py").write_text(block)
    done = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, **clone)
    assert done.returncode == 0, done.stderr
    assert_printed(shown, done.stdout)


def test_output_that_a_page_gets_wrong_is_noticed():
    assert_printed("a  b\n... d ...\n", "a b c d e")
    for wrong in ("a c", "d\nb"):
        with pytest.raises(AssertionError):
            assert_printed(wrong, "a b c d e")


def test_the_rules_page_is_that_of_the_rules():
    assert (ROOT / "docs/rules.md").read_text() == explain.reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]+)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(errors="replace"), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors


def test_ci_runs_the_commands_of_the_manual():
    assert all(command in (ROOT / ".ci/run").read_text() for command in RUN_ELSEWHERE[:2])


def test_the_chart_is_that_of_the_figures():
    drawn = subprocess.run(
        [sys.executable, "-m", "benchmarks.chart"], cwd=ROOT, capture_output=True, text=True
    )
    assert drawn.stdout == (ROOT / "docs/images/performance.svg").read_text()

"""The commands and the code in the manual are run here."""

import contextlib
import os
import re
import subprocess
import sys

import pytest
from servers import free_ports, process
from support import BIN, ROOT

from sigserve.doctor import explain

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These two are what runs this test, and the benchmark must have the machine to itself.
RUN_ELSEWHERE = ("python3 scripts/dev.py test", "python3 scripts/dev.py lint", "python3 scripts/dev.py bench")


def blocks(language):
    found = [
        (page.stem, block)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    return [
        pytest.param(block, id=f"{name}-{index}")
        for index, (name, block) in enumerate(found)
        if block.strip() not in RUN_ELSEWHERE
    ]


@pytest.fixture
def clone(tmp_path):
    for name in ("examples", "tests", "scripts", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    return {"cwd": tmp_path, "env": os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}}


@pytest.mark.parametrize("block", blocks("sh"))
def test_commands(block, clone):
    if "scripts/dev.py" in block and BIN.parent != ROOT / ".venv":
        pytest.skip("this would install a second environment")
    rest, grpc = free_ports(2)
    block = block.replace("dev.py demo", "dev.py demo --rest-port 8501 --grpc-port 8500").replace(
        "curl ", "curl --fail "
    )
    with contextlib.ExitStack() as servers:
        for line in block.replace("8501", str(rest)).replace("8500", str(grpc)).splitlines():
            if re.search(r"-port[= ]", line):
                ready = "Exporting HTTP" if line.startswith("tensorflow_model_server") else "Try it"
                servers.enter_context(process(["bash", "-c", f"exec {line}"], ready, **clone))
                continue
            done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, **clone)
            is_missed_target = "(missed)" in done.stdout  # speed is for the benchmark to judge
            assert done.returncode == int(line.endswith("exits 1") or is_missed_target), line + done.stderr
            assert "error: " not in done.stderr


@pytest.mark.parametrize("block", blocks("python"))
def test_code(block, clone):
    (clone["cwd"] / "example.py").write_text(block)
    done = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, **clone)
    assert done.returncode == 0, done.stderr


def test_the_rules_page_is_that_of_the_rules():
    assert (ROOT / "docs/rules.md").read_text() == explain.reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]+)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_ci_runs_the_commands_of_the_manual():
    assert all(command in (ROOT / ".ci/run").read_text() for command in RUN_ELSEWHERE[:2])

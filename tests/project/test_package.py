import os
import runpy
import subprocess
import sys

import pytest
from support.common import ROOT, model_path

import sigserve


def test_the_public_names():
    """A name on this list has to keep working in every later release."""
    verbs = {"check", "compare", "evaluate", "export", "fix", "load", "run", "score", "serve", "show"}
    verbs |= {"bench", "Benchmark", "convert", "Converted"}
    results = {"Comparison", "Distribution", "Finding", "Fixed", "LoadedModel", "Report", "Server", "Summary"}
    others = {
        "ClientOptions",
        "BrokenModel",
        "InputError",
        "ModelError",
        "SigserveError",
        "Endpoint",
        "Evaluation",
        "Optimized",
        "optimize",
        "Reject",
        "Scored",
        "Overrides",
        "__version__",
    }
    assert set(sigserve.__all__) == verbs | results | others
    assert all(getattr(sigserve, name) for name in sigserve.__all__)


def test_the_type_stubs_are_those_of_the_messages():
    for path, text in runpy.run_path(ROOT / "scripts/proto_stubs.py")["stubs"]().items():
        assert path.read_text() == text, "Run scripts/proto_stubs.py"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(source, tmp_path):
    def run(*command, **options):
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    if source == "wheel":
        run(sys.executable, "-m", "build", "--installer=uv", "--outdir", tmp_path, ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", "site", package)
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "SIGSERVE_CACHE_DIR": str(tmp_path / "cache"),
    }
    assert str(tmp_path) in run(
        sys.executable, "-c", "import sigserve; print(sigserve.__file__)", env=environment
    )
    assert "curl -d" in run(
        tmp_path / "site/bin/sigserve", "show", model_path("relations_no_tags"), env=environment
    )
    assert "TensorFlow ModelServer" in run(
        tmp_path / "site/bin/tensorflow_model_server", "--version", env=environment
    )
    assert (tmp_path / "site/sigserve/py.typed").exists()

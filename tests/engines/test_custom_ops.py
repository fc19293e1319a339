"""Ops from outside TensorFlow. Each command is a fresh process, in which nothing has registered them."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.common import cli

import sigserve

SAVE = """
import sys, tensorflow as tf
{setup}
spec = tf.TensorSpec([None], {dtype}, "x")
function = tf.function(lambda x: {{"y": op(x)}}, autograph=False).get_concrete_function(spec)
tf.saved_model.save(tf.Module(), sys.argv[1], function)
"""


def save(folder, setup, dtype):
    script = folder.with_name("example.py")
    script.write_text(SAVE.format(setup=setup, dtype=dtype))
    subprocess.run([sys.executable, script, folder], check=True, capture_output=True)
    return folder


def test_an_installed_package_is_imported_and_a_missing_one_named(tmp_path, monkeypatch):
    if importlib.util.find_spec("tensorflow_text") is None:
        pytest.skip("tensorflow-text has no build for this platform")
    model = save(tmp_path / "1", "from tensorflow_text import case_fold_utf8 as op", "tf.string")
    assert json.loads(cli("run", model, "x=STRASSE Groß", "--json").stdout) == {"y": ["strasse gross"]}
    assert "gives the original's answers" in cli("fix", model, "--output", tmp_path / "fixed").stdout
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    assert sigserve.check(model)[0].needs == ("tensorflow-text",)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_a_library_of_ones_own_is_loaded_on_request(tmp_path, tf):
    library = tmp_path / "triple.so"
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    if shutil.which("ld.gold"):  # the usual linker takes ten seconds over TensorFlow's library
        flags.append("-fuse-ld=gold")
    subprocess.run(
        ["g++", "-shared", "-fPIC", Path(__file__).with_name("triple_op.cc"), "-o", library, *flags],
        check=True,
    )
    model = save(tmp_path / "1", f"op = tf.load_op_library({str(library)!r}).triple", "tf.float32")
    assert "--op-library" in cli("run", model, "x=[2]", status=1).stderr
    assert json.loads(cli("run", model, "x=[2]", "--json", "--op-library", library).stdout) == {"y": [6.0]}

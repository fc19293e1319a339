"""Settings that a script loads from JSON or YAML count where no other file could have been meant."""

import pytest
from hypothesis import given
from hypothesis import settings as limits
from hypothesis import strategies as st
from support.script_projects import project, settings, stack

from sigserve.formats.keras.source import read_source

JSON = "import json\nwith open('config.json') as file: c = json.load(file)\n"
YAML = "import yaml\nc = yaml.load(open('config.yml').read(), Loader=yaml.FullLoader)\n"
MODEL = "model = " + stack("c['act']", "c['units']")
TANH = '{"act": "tanh", "units": 4}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("code", "name", "text"), [(JSON, "config.json", TANH), (YAML, "config.yml", "act: tanh\r\nunits: 4\r\n")]
)
def test_the_file_gives_what_the_weights_cannot(tmp_path, code, name, text, encoding):
    (tmp_path / name).write_text(text, encoding)
    path = project(tmp_path, train=code + MODEL)
    assert settings(path, "activation") == ["tanh"]
    source = read_source(path)
    assert tmp_path / name in source.files
    assert source.pairing.chosen.endswith(f"with the settings of {tmp_path / name}")


def test_a_size_that_has_changed_since_comes_from_the_weights(tmp_path):
    (tmp_path / "config.json").write_text('{"act": "tanh", "units": 9}')
    assert settings(project(tmp_path, train=JSON + stack(units="c['units']")), "units") == [4, 2]
    assert read_source(project(tmp_path, train=JSON + MODEL)).config is None


def test_another_file_with_the_same_keys_leaves_the_settings_open(tmp_path):
    (tmp_path / "config.json").write_text(TANH)
    path = project(tmp_path, weights="run/weights.h5", train=JSON + MODEL)
    (tmp_path / "run/used.yaml").write_text("act: relu\nunits: 4")
    assert read_source(path).config is None


def test_a_file_outside_the_project_is_not_read(tmp_path):
    (tmp_path / "config.json").write_text(TANH)
    (tmp_path / "project").mkdir()
    path = project(tmp_path / "project", train=JSON.replace("config", "../config") + MODEL)
    assert read_source(path).config is None


@limits(max_examples=15)
@given(text=st.text("act:[]{}&*!?-,'\"\n 0", max_size=20))
def test_any_other_text_gives_no_model_and_no_error(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("project")
    (folder / "config.yml").write_text(text)
    assert read_source(project(folder, train=YAML + MODEL.replace("act'", "kind'"))).config is None

"""Folders that Transformers wrote must give its numbers, with the head that their weights have."""

import json
import os
import shutil
import sys
from pathlib import Path

import h5py
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.keras_files import assert_outputs, golden

import sigserve

FOLDERS = Path(__file__).parent / "hugging_face_folders"


def copied(case, folder, **changes):
    shutil.copytree(FOLDERS / case, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({key: each for key, each in config.items() if each is not None})
    )
    return folder


def shapes_of(path):
    signature = sigserve.show(path).signatures["serving_default"]
    return {key: each.shape for key, each in {**signature.inputs, **signature.outputs}.items()}


def blocking(path, **overrides):
    (report,) = sigserve.check(path, overrides=sigserve.Overrides(**overrides))
    return next(each for each in report.findings if each.severity == "error" and each.repair == "none")


@pytest.mark.parametrize("name", ["", "config.json", "tf_model.h5.index.json", "tf_model-00002-of-00002.h5"])
def test_any_file_stands_for_the_folder(name):
    tokens = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (-1, -1))
    assert shapes_of(FOLDERS / "sharded_tagger" / name) == tokens | {"logits": (-1, -1, 4)}


def test_a_tree_has_each_model_once():
    assert [report.format for report in sigserve.check(FOLDERS)] == ["hugging_face"] * 2


def test_fix_takes_the_head_of_the_weights_over_a_stale_config(tmp_path):
    source = copied("classifier", tmp_path / "source", architectures=["BertForMaskedLM"], id2label=None)
    fixed = sigserve.fix(source, tmp_path / "fixed")
    (proof,) = fixed.proofs
    assert proof.result == "same"
    assert "Transformers" in proof.detail
    assert "TF_USE_LEGACY_KERAS" not in os.environ
    inputs, outputs = golden(source)
    with sigserve.load(fixed.output) as model:
        assert_outputs(model.run(inputs), outputs)
        unpadded = {key: [rows[0][:4]] for key, rows in inputs.items()}
        assert_outputs(model.run(unpadded), {"logits": outputs["logits"][:1]})


def test_shards_name_no_class_so_their_head_is_a_guess_until_the_config_does(tmp_path):
    source = copied("sharded_tagger", tmp_path, architectures=None)
    assert '"architectures"' in blocking(source, strict=True).remedy
    inputs, outputs = golden(source)
    assert_outputs(sigserve.run(source, inputs), outputs)
    settled = sigserve.check(FOLDERS / "sharded_tagger", overrides=sigserve.Overrides(strict=True))
    assert settled[0].verdict == "repairable"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "would be random"),
        ({"num_hidden_layers": 1}, "more layers than"),
        ({"intermediate_size": 4}, r"the shape \(8, 4\)"),
        ({"model_type": "llama"}, "no TensorFlow code"),
    ],
)
def test_another_models_config_is_refused(tmp_path, changes, message):
    with pytest.raises(sigserve.ModelError, match=message):
        sigserve.load(copied("classifier", tmp_path, **changes))


def test_remote_code_is_refused_until_the_config_does_without(tmp_path):
    source = copied("classifier", tmp_path, auto_map={"TFAutoModel": "modeling.TFMine"})
    assert "remote code" in blocking(source).cause
    assert sigserve.check(copied("classifier", tmp_path))[0].verdict == "repairable"


def test_without_the_extra_it_is_shown_and_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert shapes_of(FOLDERS / "classifier")["logits"] == (-1, 3)
    with pytest.raises(sigserve.ModelError, match=r"pip install 'sigserve\[transformers\]'"):
        sigserve.load(FOLDERS / "classifier")


@pytest.mark.parametrize("lost", ["config.json", "tf_model-00001-of-00002.h5"])
def test_a_lost_file_is_named(tmp_path, lost):
    (copied("sharded_tagger", tmp_path) / lost).unlink()
    assert lost in blocking(tmp_path).cause


def test_a_shard_cannot_lie_outside_the_folder(tmp_path):
    source = copied("sharded_tagger", tmp_path / "source")
    shutil.copy(source / "tf_model-00001-of-00002.h5", tmp_path / "other.h5")
    (source / "tf_model.h5.index.json").write_text('{"weight_map": {"a": "../other.h5"}}')
    assert "not beside it" in blocking(source).cause


def test_renamed_weights_and_a_config_from_notepad(tmp_path):
    source = copied("classifier", tmp_path)
    (source / "tf_model.h5").rename(source / "best.h5")
    (source / "config.json").write_text((source / "config.json").read_text(), "utf-16", newline="\r\n")
    assert shapes_of(source)["logits"] == (-1, 3)


def test_a_keras_model_around_a_transformer_is_not_taken_for_one(tmp_path):
    with h5py.File(copied("classifier", tmp_path) / "tf_model.h5", "r+") as file:
        file.move("bert", "tf_bert_model")
        file.attrs["layer_names"] = ["tf_bert_model", "classifier"]
    assert sigserve.show(tmp_path).format == "keras"


KEYS = "architectures auto_map id2label image_size is_encoder_decoder model_type type_vocab_size vocab_size"
LEAVES = st.none() | st.integers() | st.text(max_size=4) | st.sampled_from(["vit", "t5", "BertModel"])
VALUES = LEAVES | st.lists(LEAVES, max_size=2) | st.dictionaries(st.text(max_size=2), LEAVES, max_size=2)


@settings(max_examples=12)
@given(st.dictionaries(st.sampled_from(KEYS.split()), VALUES))
def test_any_config_gives_a_report(tmp_path, changes):
    assert sigserve.check(copied("sharded_tagger", tmp_path, **changes))[0].findings


@pytest.mark.parametrize("written", ["2", 2.0, None])
def test_segments_stay_however_their_number_is_written(tmp_path, written):
    assert shapes_of(copied("classifier", tmp_path, type_vocab_size=written)) == shapes_of(
        FOLDERS / "classifier"
    )


def test_sizes_in_quotes_give_the_same_numbers(tmp_path):
    config = json.loads((FOLDERS / "classifier/config.json").read_text())
    source = copied("classifier", tmp_path, type_vocab_size="2", hidden_size=float(config["hidden_size"]))
    inputs, outputs = golden(source)
    assert_outputs(sigserve.run(source, inputs), outputs)

"""The object checkpoints of TensorFlow 2: finding them, showing them, and restoring every variable."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.keras_files import guesses, only_output

import sigserve
from sigserve.cli.group import sigserve as commands
from sigserve.formats.checkpoint import object_summary, object_tree
from sigserve.formats.keras import checkpoints
from sigserve.model.dtypes import FLOAT32
from sigserve.model.model import Checkpoint, StoredTensor
from sigserve.protos.core import TrackableObjectGraph

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"
BUILDERS = Path(__file__).parents[2] / "generators/checkpoint_models.py"
KEYED = CHECKPOINTS / "tf2.15/keyed"


def assert_answers(path, golden, **overrides):
    np.testing.assert_allclose(*only_output(path, golden, **overrides), rtol=1e-4, atol=1e-5)


def bare_copy(case, folder):
    shutil.copytree(CHECKPOINTS / case, folder, ignore=shutil.ignore_patterns("*.json"), dirs_exist_ok=True)
    return folder


@pytest.mark.parametrize(
    "case",
    ["tf1.15/keyed", "tf2.4/branches", "keras3/branches", "keras3/words", "keras3/keyed"],
)
def test_it_runs_with_the_architecture_beside_it(case):
    assert_answers(CHECKPOINTS / case, CHECKPOINTS / case / "golden.json")


@pytest.mark.parametrize("release", ["tf1.15", "keras3"])
def test_a_builder_restores_a_subclassed_model(tmp_path, release):
    folder = bare_copy(f"{release}/subclassed", tmp_path)
    assert_answers(
        folder,
        CHECKPOINTS / release / "subclassed/golden.json",
        builder=f"{BUILDERS}:subclassed",
        strict=True,
    )


def test_a_builder_finds_its_own_key_and_fix_compares_with_tensorflows_restoring(tmp_path):
    overrides = sigserve.Overrides(builder=f"{BUILDERS}:critic", strict=True)
    (proof,) = sigserve.fix(KEYED, tmp_path / "fixed", overrides).proofs
    assert "stock Keras" in proof.detail and "not checked" not in proof.detail
    assert_answers(tmp_path / "fixed", KEYED / "discriminator_golden.json")


def test_variables_that_a_builder_has_no_place_for_are_announced(tmp_path):
    (tmp_path / "gate.py").write_text(
        "import keras\n"
        "def build():\n"
        "    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, name='head')], name='some')\n"
    )
    folder, builder = bare_copy("tf2.15/subclassed", tmp_path), f"{tmp_path}/gate.py:build"
    with pytest.raises(sigserve.ModelError, match=r'no place for 10 variables.*"blocks/0/kernel"'):
        sigserve.run(folder, None, sigserve.Overrides(builder=builder, strict=True))
    assert sigserve.run(folder, None, sigserve.Overrides(builder=builder, checkpoint_key="head", strict=True))


def test_the_key_is_guessed_and_can_be_chosen():
    (guess,) = guesses(KEYED)
    assert "--checkpoint-key generator" in guess.remedy
    assert guess.alternatives == ("--checkpoint-key discriminator",)
    assert_answers(KEYED, KEYED / "golden.json", checkpoint_key="generator", strict=True)
    with pytest.raises(sigserve.ModelError, match=r'Give one of .*"discriminator", "generator"'):
        sigserve.show(KEYED, sigserve.Overrides(checkpoint_key="genrator"))


@pytest.mark.parametrize("part", ["", "checkpoint", "ckpt-5", "ckpt-5.index", "ckpt-5.data-00000-of-00001"])
def test_show_prints_the_objects_and_asks_for_no_meta_file(tmp_path, part):
    printed = CliRunner().invoke(commands, ["show", str(bare_copy("tf2.15/keyed", tmp_path) / part)]).output
    words = " ".join(printed.split())
    assert "generator a Keras model | layer-0 kernel (3, 3, 1, 2)" in words
    assert "optimizer an optimizer, which is not restored" in words
    assert "--builder" in words and ".meta" not in words


def test_a_missing_data_file_is_named(tmp_path):
    (bare_copy("tf2.15/keyed", tmp_path) / "ckpt-5.data-00000-of-00001").unlink()
    with pytest.raises(sigserve.ModelError, match=r"ckpt-5.data-00000-of-00001 is missing"):
        sigserve.show(tmp_path)


def test_a_damaged_weight_is_not_served(tmp_path):
    shutil.copytree(CHECKPOINTS / "tf2.4/branches", tmp_path, dirs_exist_ok=True)
    with next(tmp_path.glob("*.data-*")).open("r+b") as shard:
        shard.write(b"spoiled")
    with pytest.raises(sigserve.ModelError, match="fails its checksum"):
        sigserve.run(tmp_path)


def test_steps_are_one_model_and_the_architecture_may_lie_above(tmp_path):
    source, folder = CHECKPOINTS / "tf2.4/branches", tmp_path / "checkpoints"
    folder.mkdir()
    shutil.copy(source / "model.json", tmp_path)
    for step in ("0005", "0010"):
        for file in source.glob("cp-*"):
            shutil.copy(file, folder / file.name.replace("0005", step))
    (report,) = sigserve.check(tmp_path)
    assert report.path.endswith("cp-0010.ckpt.index")
    assert sigserve.show(tmp_path).request


class TestOwnModels:
    """Saved by the installed Keras 2, whose answers are the reference."""

    X = np.array([[0.5, -1, 2]], "float32")

    @pytest.fixture(scope="class")
    def keras(self):
        import tf_keras

        return tf_keras

    def dense(self, keras, *names):
        return keras.Sequential(
            [keras.Input((3,), name="x"), *(keras.layers.Dense(3, name=n) for n in names)]
        )

    def answer(self, path, **overrides):
        (answer,) = sigserve.run(path, {"x": self.X}, sigserve.Overrides(**overrides)).values()
        return answer

    def retrained(self, model):
        model.set_weights([each + 0.25 for each in model.get_weights()])
        return model(self.X).numpy()

    def test_a_saved_model_lends_its_graph_and_its_own_variables_are_no_model(self, keras, tmp_path):
        import tensorflow as tf

        class Scaled(tf.Module):
            def __init__(self, inner):
                self.inner = inner

            @tf.function(input_signature=[tf.TensorSpec((None, 3))])
            def __call__(self, x):
                return self.inner(x / 2)

        model = Scaled(self.dense(keras, "first", "second"))
        tf.saved_model.save(model, str(tmp_path / "export/1"))
        self.retrained(model.inner)
        prefix = tf.train.Checkpoint(net=model).save(tmp_path / "checkpoints/ckpt")
        np.testing.assert_allclose(self.answer(prefix), model(self.X), atol=1e-5)
        assert len(sigserve.check(tmp_path)) == 2
        assert sigserve.show(tmp_path / "export/1/variables/variables.index").format == "saved_model"

    @pytest.mark.parametrize("whole", ["whole.h5", "whole"])
    def test_a_whole_model_lends_its_layers_to_hdf5_weights(self, keras, tmp_path, whole):
        model = self.dense(keras, "first", "second")
        model.save(tmp_path / whole, save_traces=False)
        wanted = self.retrained(model)
        model.save_weights(tmp_path / "best.h5")
        np.testing.assert_allclose(self.answer(tmp_path / "best.h5"), wanted, atol=1e-5)
        named = str(tmp_path / whole)
        assert not guesses(tmp_path / "best.h5", architecture=named)

    def test_models_that_fit_alike_must_be_chosen(self, keras, tmp_path):
        import tensorflow as tf

        models = {"left": self.dense(keras, "only"), "right": self.dense(keras, "only")}
        prefix = tf.train.Checkpoint(**models).write(tmp_path / "ckpt")
        (tmp_path / "model.json").write_text(models["left"].to_json())
        with pytest.raises(sigserve.ModelError, match="--checkpoint-key right"):
            self.answer(prefix)
        np.testing.assert_allclose(
            self.answer(prefix, checkpoint_key="right"), models["right"](self.X), atol=1e-5
        )

    def test_the_error_names_what_is_not_restored(self, keras, tmp_path):
        model = self.dense(keras, "first")
        model.add(keras.layers.Dense(3, use_bias=False, name="second"))
        model.save_weights(tmp_path / "ckpt")
        (tmp_path / "model.json").write_text(self.dense(keras, "first", "second").to_json())
        with pytest.raises(
            sigserve.ModelError, match=r'nothing for 1 of the model.s 4 variables: "second/bias"'
        ):
            self.answer(tmp_path)


NAMES = [
    "layer-0",
    "layer-1",
    "_functional",
    "_operations",
    "0",
    "1",
    "kernel",
    "save_counter",
    "root",
    "iter",
]
EDGES = st.dictionaries(
    st.sampled_from([*NAMES, "beta", "_trainable_variables"]), st.integers(0, 6), max_size=4
)


@settings(max_examples=60)
@given(st.lists(st.tuples(EDGES, st.booleans()), min_size=6, max_size=7))
def test_any_graph_of_objects_is_listed_or_refused(nodes):
    graph, checkpoint = TrackableObjectGraph(), Checkpoint("ckpt", 2, [])
    for number, (edges, is_variable) in enumerate(nodes):
        node = graph.nodes.add(children=[{"local_name": name, "node_id": to} for name, to in edges.items()])
        if is_variable:
            node.attributes.add(name="VARIABLE_VALUE", checkpoint_key=str(number))
            checkpoint.tensors[str(number)] = StoredTensor(FLOAT32, (2,))
    tree = None
    with contextlib.suppress(ValueError):
        tree = object_tree.tree_of(graph, checkpoint)
    if tree:
        object_summary.summarise(tree.root)
        for model in checkpoints.top_models(tree):
            assert len(checkpoints.index_of(tree, model).weights) == len(model.variables())


@pytest.mark.parametrize("name", ["stack", "graph"])
def test_an_early_checkpoint_holds_its_own_architecture(name):
    folder = CHECKPOINTS / "tf1.12/own_config"
    assert_answers(folder / name, folder / f"{name}_golden.json", strict=True)


def test_fix_says_why_a_checkpoint_with_its_own_architecture_has_no_reference(tmp_path):
    arguments = ["fix", str(CHECKPOINTS / "tf1.12/own_config/stack"), "-o", str(tmp_path / "fixed")]
    assert "from the config in a checkpoint" in " ".join(
        CliRunner().invoke(commands, arguments).output.split()
    )


def test_a_renamed_data_file_is_known_by_its_checksums(tmp_path):
    shutil.copytree(KEYED, tmp_path, dirs_exist_ok=True)
    data = (tmp_path / "ckpt-5.data-00000-of-00001").rename(tmp_path / "download")
    (tmp_path / "another").write_bytes(bytes(data.stat().st_size))
    assert_answers(tmp_path / "ckpt-5.index", KEYED / "golden.json")
    (report,) = sigserve.check(tmp_path / "ckpt-5.index")
    assert any('"download", because' in each.remedy for each in report.findings)


def test_a_renamed_data_file_that_fails_a_checksum_is_only_pointed_out(tmp_path):
    data = bare_copy("tf2.15/keyed", tmp_path) / "ckpt-5.data-00000-of-00001"
    renamed = data.rename(tmp_path / "ckpt-5 (1).data-00000-of-00")
    content = renamed.read_bytes()
    renamed.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    with pytest.raises(sigserve.ModelError, match=r"is missing .*\(1\).data-00000-of-00. has its size"):
        sigserve.show(tmp_path / "ckpt-5.index")
    renamed.rename(data).write_bytes(content)
    assert sigserve.show(tmp_path / "ckpt-5.index")


def test_a_checkpoint_of_counters_asks_for_no_architecture(tmp_path, tf):
    (report,) = sigserve.check(tf.train.Checkpoint().save(str(tmp_path / "ckpt")))
    assert not report.needs and any("no weights of a model" in each.cause for each in report.findings)

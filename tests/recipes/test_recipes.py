"""From a photo, a sentence or a row to a label, with the files that lie beside a model."""

import contextlib
import json
import logging
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tf_keras as keras
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import save_v1, v1_session

import sigserve
from sigserve import Overrides
from sigserve.cli.group import sigserve as commands
from sigserve.doctor.diagnosis import open_model
from sigserve.formats.finding.locate import locate
from sigserve.recipes.discovery import find_recipe
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.settings import SettingsReader
from sigserve.recipes.step import RecipeError
from sigserve.recipes.steps import step_types
from sigserve.recipes.steps.labels import Detect

PHOTO = Path(__file__).with_name("opencv") / "noise.png"
MEAN, DEVIATION = np.array([40.0, 50000.0]), np.array([10.0, 20000.0])
WEIGHTS = np.array([[1.0], [-2.0]], np.float32)
layers = keras.layers


@pytest.fixture(autouse=True)
def notes(caplog):
    logger = logging.getLogger("sigserve")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


def typed(*words):
    return CliRunner().invoke(commands, [str(word) for word in words], catch_exceptions=False).stdout


def recipe_of(path, **choices):
    return sigserve.show(path, Overrides(**choices)).recipe


@pytest.fixture(scope="module")
def photo_model():
    return keras.Sequential([layers.Flatten(input_shape=(8, 8, 3)), layers.Dense(3, "softmax")])


@pytest.fixture
def pets(photo_model, tmp_path):
    photo_model.save(tmp_path / "pets.h5")
    (tmp_path / "labels.txt").write_text("cat\ndog\nfox\n")
    return tmp_path / "pets.h5"


@pytest.fixture
def churn(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", (None, 2))
        save_v1(v1, session, tmp_path / "churn", {"x": x}, {"y": v1.sigmoid(x @ WEIGHTS)})
    scale = {"step": "scale", "subtract": list(MEAN), "divide": list(DEVIATION), "ranges": [[-4, 4]] * 2}
    before = [{"step": "columns", "names": ["age", "pay"]}, scale]
    after = [{"step": "classify", "labels": ["stays", "leaves"]}]
    (tmp_path / "recipe.json").write_text(
        json.dumps({"sigserve_recipe": 1, "before": before, "after": after})
    )
    return tmp_path / "churn"


def test_a_photo_gets_its_label(pets, photo_model):
    pixels = np.asarray(keras.utils.load_img(PHOTO, target_size=(8, 8)), "float32")[np.newaxis] / 255
    scores = photo_model(pixels).numpy()[0]
    assert "--pixel-range" in recipe_of(pets).problem
    assert "--resize" in recipe_of(pets, pixel_range="0..1").guesses[0]
    assert "--strict refuses" in recipe_of(pets, pixel_range="0..1", strict=True).problem
    assert not recipe_of(pets, pixel_range="0..1", resize="nearest", strict=True).problem
    printed = typed("run", pets, PHOTO, "--pixel-range", "0..1", "--top", "1")
    assert printed == f"{['cat', 'dog', 'fox'][scores.argmax()]} {scores.max():.2f}\n"
    typed("show", pets, "--pixel-range", "0..1", "--write-recipe", pets.with_name("recipe.json"))
    with sigserve.load(pets) as model:
        np.testing.assert_allclose(
            model.run([PHOTO, PHOTO.read_bytes()])["scores"][1], np.sort(scores)[::-1], 1e-4
        )
        np.testing.assert_allclose(*model.run(pixels).values(), [scores], 1e-4)


def test_wrong_labels_stop_only_the_recipe(pets):
    pets.with_name("labels.txt").write_text("a\nb\nc\nd\n")
    (report,) = sigserve.check(pets, overrides=Overrides(strict=True))
    assert "has 4 labels, and the model gives 3 scores" in report.recipe.problem
    assert report.verdict == "repairable"
    assert not recipe_of(pets, labels="none", pixel_range="0..1").problem
    assert recipe_of(pets, no_recipe=True) is None


def test_side_files_go_to_their_own_model(pets):
    shutil.copy(pets, pets.with_name("flowers.h5"))
    assert "flowers.h5 as well" in recipe_of(pets, pixel_range="0..1").problem
    pets.with_name("labels.txt").rename(pets.with_name("flowers_labels.txt"))
    assert recipe_of(pets) is None
    assert "cat" in recipe_of(pets.with_name("flowers.h5"), pixel_range="0..1").after[0].description


def test_rescaling_and_logits_are_read_from_layers_and_graphs(tmp_path):
    model = keras.Sequential(
        [layers.Rescaling(1 / 255, input_shape=(8, 8, 3)), layers.Flatten(), layers.Dense(2)]
    )
    (tmp_path / "classes.json").write_text('["cat", "dog"]')
    for name in ("model.h5", "model"):
        model.save(tmp_path / name)
        recipe = recipe_of(tmp_path / name)
        assert recipe.before[1].evidence == "the model divides by 255 itself"
        assert recipe.after[0].description.startswith("softmax")
        assert "--strict refuses" in recipe_of(tmp_path / name, strict=True).problem
        assert not recipe_of(tmp_path / name, strict=True, activation="softmax", resize="box").problem


def test_a_sentence_gets_its_label(tmp_path, notes):
    tokenizer = keras.preprocessing.text.Tokenizer()
    tokenizer.fit_on_texts(["a great film", "a dull film"])
    (tmp_path / "tokenizer.json").write_text(tokenizer.to_json())
    (tmp_path / "labels.txt").write_text("bad\ngood\n")
    model = keras.Sequential(
        [layers.Embedding(5, 2, input_length=4), layers.Flatten(), layers.Dense(1, "sigmoid")]
    )
    model.save(tmp_path / "model.h5")
    good = model(keras.utils.pad_sequences(tokenizer.texts_to_sequences(["Great film!"]), 4)).numpy()[0, 0]
    assert f"good {good:.2f}" in typed("run", tmp_path / "model.h5", "Great film!")
    assert "--padding and --truncating" in notes.text
    assert not recipe_of(tmp_path / "model.h5", strict=True, padding="post", truncating="pre").problem
    tokenizer.fit_on_texts(["more words"])
    (tmp_path / "tokenizer.json").write_text(tokenizer.to_json())
    assert "vocabulary of 7, and the model's embedding has only 5" in recipe_of(tmp_path / "model.h5").problem


def test_numbers_are_raw_or_scaled_and_never_taken_silently(churn, notes):
    raw = np.array([[55.0, 42000.0]])
    scaled = (raw - MEAN) / DEVIATION
    leaves = 1 / (1 + np.exp(-scaled @ WEIGHTS))
    with sigserve.load(churn) as model:
        for row in (raw, {"pay": 42000, "age": "55", "id": 7}, {"age": 1.5, "pay": -0.4}):
            assert model.run(row)["labels"][0, 0] == b"leaves"
            np.testing.assert_allclose(model.run(row)["scores"][:, :1], leaves, 1e-5)
        np.testing.assert_allclose(model.run(scaled)["y"], leaves, 1e-5)
        assert "y" in model.run({"x": raw}) and "They may be raw" in notes.text
        with pytest.raises(sigserve.InputError, match=r"--raw.*--scaled"):
            model.run([[0, 1]])
    assert typed("run", churn, "[[0, 1]]", "--scaled").startswith("stays 0.88")
    assert typed("run", churn, "[[0, 1]]", "--raw").startswith("leaves 0.73")
    churn.with_name("rows.csv").write_text("pay;age\n42000;55\n")
    for words in (["age=55", "pay=42000"], ["55,42000"], [churn.with_name("rows.csv")]):
        assert typed("run", churn, *words, "--top", "1") == "leaves 0.91\n"


def test_a_file_that_does_not_fit_stops_bare_numbers(churn, notes):
    file = churn.with_name("recipe.json")
    file.write_text(file.read_text().replace("classify", "clasify"))
    with pytest.raises(RecipeError, match="clasify"):
        sigserve.run(churn, [[55, 42000]])
    assert "y" in sigserve.run(churn, [[1.5, 0]], Overrides(no_recipe=True))
    file.unlink()
    churn.with_name("labels.txt").write_text("a\nb\nc\n")
    with pytest.raises(RecipeError, match=r"(?s)3 labels, and the model gives 1 score.*--no-recipe"):
        sigserve.run(churn, [[1.5, 0]])
    assert "y" in sigserve.run(churn, {"x": [[1.5, 0]]}, Overrides(strict=True))
    assert "3 labels, and the model gives 1 score" in notes.text
    churn.with_name("labels.txt").unlink()
    churn.with_name("scaler.json").write_text('{"mean": [1, 2, 3], "std": [4, 5, 6]}')
    for row in ([[1.5, 0]], {"age": 55, "pay": 42000}):
        with pytest.raises(RecipeError, match=r"(?s)3 numbers.*2 numbers.*--no-recipe"):
            sigserve.run(churn, row)
    with pytest.raises(RecipeError, match=r"(?s)3 numbers.*2 numbers.*--no-recipe"):
        sigserve.score(churn, pa.table({"age": [55], "pay": [42000]}))
    assert "y" in sigserve.run(churn, {"x": [[1.5, 0]]})
    assert "y" in sigserve.run(churn, [[1.5, 0]], Overrides(no_recipe=True))


def test_hooks_go_around_a_run(churn):
    hooks = churn.with_name("churn_hooks.py")
    hooks.write_text("def preprocess(inputs):\n    return {'x': [[len(inputs['x'][0]), 0]]}\n")
    assert json.loads(typed("run", churn, "ab", "--hooks", hooks, "--json"))["y"][0][0] == pytest.approx(
        0.8808, 1e-3
    )


def test_a_recipe_pickles(churn):
    found = pickle.loads(pickle.dumps(find_recipe(open_model(locate(churn), Overrides()).model, Overrides())))
    assert found.require().before({"age": np.array([50.0]), "pay": np.array([1e4])})["x"].tolist() == [
        [1, -2]
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"subtract"', '"substract"', 'before[1] has no setting "substract". Did you mean "subtract"?'),
        ('"classify"', '"clasify"', 'Did you mean "classify"?'),
        ('"stays"', "3", "after[0].labels[0] must be text, and is 3"),
        ('"stays",', '"stays"', "line 1, column"),
        ('"stays",', '"a", "b",', "3 labels, and the model gives 1 score"),
        ('recipe": 1', 'recipe": 2', "Upgrade sigserve"),
        ('["stays", "leaves"]', '{"$file": "../labels.txt"}', "leads out of the recipe's folder"),
    ],
)
def test_a_typo_is_placed(churn, old, new, message):
    file = churn.with_name("recipe.json")
    file.write_text(file.read_text().replace(old, new), "utf-16")
    assert message in recipe_of(churn).problem


SETTINGS = st.sampled_from(
    ["labels", "top", "size", "crop", "names", "mean", "divide", "word_index", "width"]
)
JSON = st.recursive(
    st.none() | st.integers(-2, 9) | st.floats() | st.text(max_size=2), st.lists, max_leaves=4
)


@settings(max_examples=50)
@given(st.sampled_from(sorted(step_types())), st.dictionaries(SETTINGS, JSON, max_size=2))
def test_any_settings_give_a_step_or_a_recipe_error(name, entries):
    with contextlib.suppress(RecipeError):
        recipe = SettingsReader(str).read({"before": [{"step": name, **entries}]}, Recipe, "")
        assert recipe.before[0].describe()


def test_boxes_get_names():
    step = Detect(labels=("cat", "dog"), first_class=1, count="num_detections")
    outputs = {
        "detection_boxes": np.arange(12.0).reshape(1, 3, 4),
        "detection_scores": np.array([[0.4, 0.9, 0.8]]),
        "detection_classes": np.array([[1.0, 2.0, 77.0]]),
        "num_detections": np.array([2.0]),
    }
    found = step.apply(outputs)
    assert found["labels"].tolist() == [[b"dog", b"cat", b""]] and found["count"].tolist() == [2]
    assert found["boxes"][0, 0].tolist() == [4, 5, 6, 7]

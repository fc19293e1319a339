"""Labels and image settings, in the forms that people save, and the files that only look like them."""

import contextlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.saved_side_files import SAVED

from sigserve.model.decision import Support
from sigserve.recipes.conventions import PixelScale
from sigserve.recipes.side_files import read_side_file, side_file_paths
from sigserve.recipes.step import RecipeError

PETS = ("cat", "guinea pig", "dog")
LABEL_MAP = """# pets
item { name: "/m/01" id: 1 display_name: 'c\\303\\244t' keypoints { id: 0 label: "nose" } }
item {
  id: 3,
  name: 'dog # 1'
}"""


def found_in(folder):
    return [clues for path in side_file_paths(folder) for clues in read_side_file(path)]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("labels.txt", "cat\nguinea pig\ndog\n", PETS),
        ("labels.txt", "0 cat\n1 guinea pig\n2 dog\n", PETS),
        ("labels.txt", "2: dog\n0: cat\n1: guinea pig", PETS),
        ("labels.txt", "cat 0\nguinea pig 1\ndog 2", PETS),
        ("labels.txt", "cat, guinea pig, dog", PETS),
        ("labels.txt", "0 Class 1\n1 Class 2\n", ("Class 1", "Class 2")),
        ("labels.txt", "Class 0\nClass 1\n", ("Class 0", "Class 1")),
        ("labels.txt", "1 euro\n5 euro\n10 euro\n", ("1 euro", "5 euro", "10 euro")),
        ("labels.txt", "0\n1\n2\n", ("0", "1", "2")),
        ("labelmap.txt", "???\ncat\n???\ndog\n", ("???", "cat", "???", "dog")),
        (
            "synset_words.txt",
            "n01440764 tench, Tinca tinca\nn01443537 goldfish",
            ("tench, Tinca tinca", "goldfish"),
        ),
        ("classes.txt", "{0: 'cat',\n 1: 'guinea pig',\n 2: 'dog'}", PETS),
        ("class_dict.csv", "class_index,class,height\n0,cat,8\n1,guinea pig,8\n2,dog,8\n", PETS),
        ("pets", "cat\nguinea pig\ndog\n", PETS),
        ("pets", json.dumps(PETS), PETS),
        ("class_indices.json", '{"dog": 2, "cat": 0, "guinea pig": 1}', PETS),
        ("class_indices.json", '{"dog": "2", "cat": 0.0, "guinea pig": 1}', PETS),
        ("out.json", '{"2": "dog", "0": "cat", "1": "guinea pig"}', PETS),
        (
            "index.json",
            '{"0": ["n01440764", "tench"], "1": ["n01443537", "goldfish"]}',
            ("tench", "goldfish"),
        ),
        ("info.json", json.dumps({"accuracy": 0.9, "class_names": PETS, "authors": ["a", "b"]}), PETS),
        ("config.json", json.dumps({"architectures": [], "id2label": dict(enumerate(PETS))}), PETS),
        ("map.pbtxt", LABEL_MAP, ("", "cät", "", "dog # 1")),
    ],
)
def test_labels(name, content, expected, tmp_path):
    variants = [
        content.encode(),
        content.encode("utf-16"),
        f"{content}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
    ]
    for variant in variants:
        (tmp_path / name).write_bytes(variant)
        assert [clues.labels for clues in found_in(tmp_path)] == [expected]


def test_labels_from_pickle_and_numpy(tmp_path):
    (tmp_path / "classes.pkl").write_bytes(pickle.dumps(list(PETS)))
    np.save(tmp_path / "classes.npy", np.array(PETS))
    np.save(tmp_path / "labels.npy", np.array(PETS, object))
    np.save(tmp_path / "class_indices.npy", {name: number for number, name in enumerate(PETS)})
    assert [clues.labels for clues in found_in(tmp_path)] == [PETS] * 4


def test_other_files_tell_nothing(tmp_path):
    others = {
        "README": "Pets\nA classifier",
        "requirements.txt": "numpy\ntensorflow\n",
        "deps.txt": "numpy==1.2\ntensorflow>=2\n",
        "notes.txt": "It was trained for ten epochs on a laptop.\nIt works.\n",
        "history.json": json.dumps({"loss": [0.5, 0.2], "accuracy": [0.7, 0.9]}),
        "train_labels.txt": "cat\ndog\n" * 20,
        "val_labels.txt": "a.jpg cat\nb.jpg dog\n",
        "labels.csv": "id,breed\nab12,pug\ncd34,collie\n",
        "intents.json": json.dumps({"intents": [{"tag": "hello", "patterns": ["Hi", "Hey"]}]}),
        "model.json": json.dumps({"class_name": "Sequential", "config": {"labels": ["a", "b"]}}),
        "about.json": json.dumps({key: ["a", "b"] for key in ("categorical_columns", "tags", "input_names")}),
        "tokenizer_config.json": json.dumps({"model_max_length": 512}),
        "empty": "",
    }
    for name, content in others.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "history.pkl").write_bytes(pickle.dumps({"loss": [0.5, 0.2]}))
    (tmp_path / "labels.pkl").write_bytes(pickle.dumps(np.arange(100) % 3))
    assert found_in(tmp_path) == []


def test_large_data_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "features.pickle").write_bytes(pickle.dumps(np.zeros(100_000)))
    (tmp_path / "reviews.json").write_text(json.dumps([{"text": "good"}] * 30_000))
    (tmp_path / "labels.txt").write_text("positive\nnegative\n" * 30_000)
    monkeypatch.delattr(Path, "read_bytes")
    assert found_in(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.json", '["cat", "dog"', "not valid JSON"),
        ("labels.json", '// pets\n["cat", "dog"]', "first line is a comment"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("map.pbtxt", "item { id: 1 name: 'a' } item { id: 1 name: 'b' }", "repeats the id 1"),
        ("labels.json", '{"999999999": "cat"}', "more than 500,000 labels"),
    ],
)
def test_a_broken_side_file_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(RecipeError, match=f"{name}: .*{message}"):
        found_in(tmp_path)


@given(st.lists(st.sampled_from([*"{}[]\"':, \n\\#01", "item", "id", "name", "cat"]), max_size=20))
def test_any_text_is_read_or_refused(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "any_labels.txt"
    path.write_text("".join(parts))
    with contextlib.suppress(RecipeError):
        assert all(clues.labels for clues in read_side_file(path))


def test_teachable_machine(tmp_path):
    metadata = {"packageName": "@teachablemachine/image", "labels": PETS, "imageSize": 96}
    (tmp_path / "metadata.json").write_text(json.dumps(metadata))
    [clues] = found_in(tmp_path)
    assert (clues.labels, clues.size, clues.crop_to_fit) == (PETS, (96, 96), True)
    assert clues.pixels == PixelScale(127.5, (1.0,))

    (tmp_path / "keras_model.h5").touch()
    (tmp_path / "labels.txt").write_text("0 cat\n1 dog\n")
    labels, photo = read_side_file(tmp_path / "labels.txt")
    assert (labels.labels, photo.pixels, photo.support) == (("cat", "dog"), clues.pixels, Support.LIKELY)


@pytest.mark.parametrize(("name", "is_cropped"), [("converted_tflite_quantized", True), ("pets", False)])
def test_a_quantized_export_of_teachable_machine_is_known_by_its_folder(tmp_path, name, is_cropped):
    (folder := tmp_path / name).mkdir()
    (folder / "model.tflite").touch()
    (folder / "labels.txt").write_text("0 cat\n1 dog\n")
    assert any(clues.crop_to_fit for clues in read_side_file(folder / "labels.txt")) == is_cropped


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"size": 224}, ((224, 224), None, None)),
        ({"size": {"height": 20, "width": 30}}, ((20, 30), None, None)),
        ({"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": 224}, (None, 256, (224, 224))),
        ({"size": 224, "crop_pct": 0.875}, (None, 256, (224, 224))),
        ({"size": 384, "crop_pct": 0.875}, ((384, 384), None, None)),
    ],
)
def test_preprocessor_config(config, expected, tmp_path):
    usual = {"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.25] * 3, "resample": 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(usual | config))
    [clues] = found_in(tmp_path)
    assert (clues.size, clues.shortest_side, clues.crop) == expected
    assert (clues.resize, clues.pixels) == ("bicubic", PixelScale(255, (0.5,) * 3, (0.25,) * 3))


def test_tflite_metadata(tmp_path):
    labels, photo = read_side_file(SAVED / "photos.tflite")
    assert (labels.labels, photo.pixels) == (PETS, PixelScale(1, (127.5,), (64.0,)))
    labels, words = read_side_file(SAVED / "sentences.tflite")
    assert words.support is Support.CERTAIN
    assert (words.tokenizer.numbers("great, Great film"), words.padding) == ([1, 3, 2, 4], "post")

    (tmp_path / "cut.tflite").write_bytes((SAVED / "photos.tflite").read_bytes()[:-30])
    with pytest.raises(RecipeError, match="not packed in it"):
        read_side_file(tmp_path / "cut.tflite")

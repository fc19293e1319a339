"""What counts as evidence, what stops a recipe, and what is said."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import cli

import sigserve
from sigserve import Overrides
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model
from sigserve.model.model import Location
from sigserve.recipes.conventions import PIXEL_RANGES
from sigserve.recipes.discovery import find_recipe
from sigserve.recipes.discovery.scripts.evidence import Scripts
from sigserve.recipes.steps.images import ScalePixels

IMPORTS = """import cv2, json, re, keras, joblib, numpy as np, pandas as pd, tensorflow as tf
from keras.preprocessing.image import load_img, img_to_array
from keras.preprocessing.sequence import pad_sequences
from keras.preprocessing.text import Tokenizer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler; from imblearn.over_sampling import SMOTE
"""
LOAD = "model = keras.models.load_model('model.h5')\n"
PHOTO = "x = img_to_array(load_img(path, target_size=(12, 10)))\n"
TRAIN = "model = keras.Sequential()\nmodel.fit(x, y)\nmodel.save('model.h5')\n"
TABLE = "df = pd.read_csv('customers.csv')\nx = df[['age', 'income', 'id', 'spend']]\n"
TEXTS = "df = pd.read_csv('reviews.csv')\n"
TOKENIZE = "t = Tokenizer(20)\nt.fit_on_texts(texts)\nx = pad_sequences(t.texts_to_sequences(texts), 6)\n"


class Project:
    """A tutorial's model and data, with other scripts."""

    def __init__(self, source, folder):
        self.folder = folder
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.py", "*.npz", "photos"))
        (folder / ".git").mkdir()
        self.model = read_model(locate(folder / "model.h5"))

    def write(self, code, name="train.py"):
        (self.folder / name).write_text(IMPORTS + code)
        return self

    def find(self, strict=False, **choices):
        return find_recipe(self.model, Overrides(**choices), strict)

    def steps(self, **choices):
        recipe = self.find(**choices).require().recipe
        return {step.name: step for step in (*recipe.before, *recipe.after)}


@pytest.fixture
def photos(projects, tmp_path):
    return Project(projects / "generator", tmp_path / "project")


@pytest.fixture
def table(projects, tmp_path):
    return Project(projects / "by_hand", tmp_path / "project")


@pytest.fixture
def texts(projects, tmp_path):
    return Project(projects / "tokenizer_lost", tmp_path / "project")


def pixels(name):
    return ScalePixels(**vars(PIXEL_RANGES[name]))


def test_a_division_of_something_else_is_no_evidence(photos):
    photos.write(LOAD + PHOTO + "shown = x / 255\nmodel.predict(x[None])")
    assert photos.steps()["scale_pixels"] == pixels("0..255")


@pytest.mark.parametrize("other", ["other.h5", "old/model.h5"])
def test_another_models_script_is_no_evidence(photos, other):
    (photos.folder / "old").mkdir()
    shutil.copy(photos.folder / "model.h5", photos.folder / other)
    photos.write(f"{LOAD}{PHOTO}keras.models.load_model('{other}').predict(x / 255)")
    assert photos.find() is None


def test_the_project_next_door_is_no_evidence(photos):
    for name in ("birds", "cars", "notebooks"):
        (photos.folder / name).mkdir()
    model = (photos.folder / "model.h5").rename(photos.folder / "birds" / "model.h5")
    photos.model = read_model(locate(model))
    assert photos.write(PHOTO + TRAIN, "cars/train.py").find() is None
    assert photos.write(PHOTO + TRAIN, "notebooks/train.py").find().takes == "image"


def test_a_saved_model_goes_by_the_name_above_its_version(photos):
    location = Location(photos.folder, photos.folder / "pets" / "2" / "saved_model.pb")
    for path, is_ours in [("pets/2", True), ("pets", True), ("pets/1", False), ("cars/2", False)]:
        photos.write(PHOTO + TRAIN.replace("model.h5", path))
        assert bool(Scripts(location, Overrides()).uses) == is_ours


def test_training_outranks_prediction_which_is_listed(photos):
    photos.write(PHOTO + "x = x / 255\n" + TRAIN).write(LOAD + PHOTO + "model.predict(x)", "app.py")
    step = photos.steps()["scale_pixels"]
    assert step == pixels("0..1")
    assert step.evidence == "train.py:8 (others disagree: pixels in 0..255 in app.py:8)"
    assert "--strict refuses" in photos.find(strict=True).problem
    assert photos.find(no_scripts=True) is None


def test_equals_that_disagree_are_left_to_the_user(photos):
    photos.write(LOAD + PHOTO + "model.predict(x / 255)", "a.py")
    photos.write(LOAD + PHOTO + "model.predict(x / 127.5 - 1)", "b.py")
    assert "--pixel-range" in photos.find().problem
    assert "0..1 in a.py:9; pixels in -1..1 in b.py:9" in photos.find().problem
    assert photos.steps(pixel_range="-1..1")["scale_pixels"] == pixels("-1..1")


def test_a_notebook_with_a_module_of_its_own(photos):
    photos.write("PATH = 'model.h5'\ndef prepare(x):\n    return x[..., ::-1] * (1 / 255)", "helpers.py")
    use = (
        "m = keras.models.load_model(helpers.PATH)\n['b', 'a', 'c'][np.argmax(m.predict(helpers.prepare(x)))]"
    )
    cells = [{"cell_type": "code", "source": code} for code in (IMPORTS + "import helpers\n", PHOTO + use)]
    (photos.folder / "demo.ipynb").write_text(json.dumps({"cells": cells}), "utf-8-sig")
    steps = photos.steps()
    assert (steps["read_image"].colors, steps["scale_pixels"]) == ("bgr", pixels("0..1"))
    assert steps["classify"].labels == ("b", "a", "c")
    assert steps["classify"].evidence.startswith("demo.ipynb:cell2:3")


@pytest.mark.parametrize(
    ("code", "labels"),
    [
        (
            "if p.argmax() == 2: print('a')\nelif p.argmax() == 0: print('b')\nelse: print('c')",
            ("b", "c", "a"),
        ),
        ("print(dict(zip(['c', 'b', 'a'], p[0])))", ("c", "b", "a")),
        ("print({2: 'x', 1: 'y', 0: 'z'}.get(int(p.argmax())))", ("z", "y", "x")),
        ("print(['c', 'b', 'a'][np.argmax(x)], ['c', 'b', 'a'][p.argmin()])", None),
    ],
)
def test_labels_from_what_is_done_with_the_answer(photos, code, labels):
    steps = photos.write(f"{LOAD}{PHOTO}p = model.predict(x)\n{code}").steps()
    assert getattr(steps.get("classify"), "labels", None) == labels


@pytest.mark.parametrize(
    ("labels", "option", "is_doubted"),
    [
        ("'sad', 'Angry', 'calm'", "", True),
        ("'angry', 'Calm', 'sad'", "", False),
        ("'c', 'a', 'b'", "classes=c", False),
    ],
)
def test_a_list_that_is_not_in_the_order_of_missing_class_folders(photos, labels, option, is_doubted):
    loader = f"keras.preprocessing.image.ImageDataGenerator().flow_from_directory('gone', (12, 10), {option})"
    photos.write(f"x = {loader}\n{TRAIN}")
    photos.write(f"{LOAD}{PHOTO}print([{labels}][model.predict(x).argmax()])", "app.py")
    doubts = [each for each in photos.find().warnings() if "wrong order" in each]
    assert ['"Angry", "calm", "sad"' in each for each in doubts] == [True] * is_doubted
    (file := photos.folder / "right.txt").write_text("Angry\ncalm\nsad\n")
    assert "wrong order" not in str(photos.find(labels=str(file)).warnings())


@pytest.mark.parametrize(
    ("change", "named"),
    [("cv2.equalizeHist(x)", "cv2.equalizeHist"), ("x / x.max()", '"/"'), ("x.T", "numpy.ndarray.T")],
)
def test_an_unknown_operation_on_photos(photos, change, named):
    photos.write(f"{PHOTO}x = {change}\n{TRAIN}")
    assert f"{named} (train.py:8)" in photos.find().problem
    assert named in photos.find(skip_unknown=True).warnings()[0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("df.review.apply(lambda text: re.sub('[^a-z]', ' ', text))", "re.sub"),
        ("[' '.join(stemmer.stem(word) for word in text.split()) for text in df.review]", "stem"),
    ],
)
def test_an_unknown_operation_on_texts(texts, change, named):
    texts.write(f"{TEXTS}texts = {change}\n{TOKENIZE}{TRAIN}")
    data = texts.folder / "reviews.csv"
    assert f"{named} (train.py:8)" in texts.find(fit_on=data).problem
    assert texts.steps(fit_on=data, skip_unknown=True)["word_numbers"].num_words == 20


def test_texts_from_a_loop_over_rows(texts, tmp_path):
    texts.write(f"{TEXTS}texts = [row['review'] for _, row in df.iterrows()]\n{TOKENIZE}{TRAIN}")
    assert "word_numbers" in texts.steps(fit_on=texts.folder / "reviews.csv")
    (tmp_path / "other.csv").write_text("text\nhello\n")
    assert 'no column "review"' in texts.find(fit_on=tmp_path / "other.csv").problem


def test_texts_from_elsewhere_are_given_as_lines(texts):
    texts.write(f"texts = [each['text'] for each in json.load(open('intents.json'))]\n{TOKENIZE}{TRAIN}")
    assert "a .txt file" in texts.find(fit_on=texts.folder / "reviews.csv").problem
    (texts.folder / "lines.txt").write_bytes("b a\r\n\r\nc, a\r\n".encode("utf-16"))
    assert texts.steps(fit_on=texts.folder / "lines.txt")["word_numbers"].word_index == {
        "a": 1,
        "b": 2,
        "c": 3,
    }


def test_a_bag_of_stemmed_words(table):
    (table.folder / "words.json").write_text('["be", "go", "hi", "run"]')
    stems = "stems = [stemmer.stem(word) for word in input().split()]\n"
    table.write(f"{LOAD}{stems}model.predict([[1 if word in stems else 0 for word in words]])")
    assert "stem (train.py:8)" in table.find().problem
    assert "bag_of_words" in table.steps(skip_unknown=True)


def test_words_that_are_looked_up_by_hand(texts):
    (texts.folder / "word_index.json").write_text(json.dumps({f"w{n}": n for n in range(1, 30)}))
    look_up = "[index.get(word, 2) + 3 for word in input().lower().split()]"
    texts.write(
        f"{LOAD}index = json.load(open('word_index.json'))\nmodel.predict(pad_sequences([{look_up}]))"
    )
    (made,) = texts.find().require().before({"text": np.array([b"W1 w4! w7"], object)}).values()
    assert made.tolist() == [[0, 0, 0, 4, 5, 10]]


def test_a_logarithm_stops_the_recipe_only_on_the_way(table):
    table.write(TABLE + "df['debt'] = np.log(df['debt'])\n" + TRAIN)
    assert table.steps()["columns"].names == ("age", "income", "id", "spend")
    table.write(TABLE + "x['age'] = np.log1p(x['age'])\n" + TRAIN)
    assert "numpy.log1p (train.py:9)" in table.find().problem
    table.write(TABLE + "y = np.log(df['debt'])\n" + TRAIN)
    assert "the target through numpy.log (train.py:9)" in table.find().problem
    assert list(table.steps(target_scaler="none")) == ["columns"]


@pytest.mark.parametrize(
    "change", ["x.loc[x.age > 60, 'age'] = 60", "x['age'][x.age > 60] = 60", "np.log(x, out=x)"]
)
def test_a_change_in_place_is_not_missed(table, change):
    assert "(train.py:9), which a recipe cannot do" in table.write(f"{TABLE}{change}\n{TRAIN}").find().problem


def test_factorize(table):
    table.write(TABLE + "x['id'] = pd.factorize(df['plan'])[0]\n" + TRAIN)
    data = table.folder / "customers.csv"
    column = table.steps(fit_on=data)["columns"].columns[2]
    assert sorted(column.categories, key=column.code_of.get) == list(pd.factorize(pd.read_csv(data).plan)[1])


def test_a_split_without_a_seed_is_noted(table):
    table.write(TABLE + "x = StandardScaler().fit_transform(train_test_split(x)[0])\n" + TRAIN)
    found = table.find(fit_on=table.folder / "customers.csv")
    assert "a random split that cannot be repeated" in " ".join(found.warnings())
    assert found.require().recipe.before[1].subtract[2] == 20  # the mean of all the ids


def test_resampled_classes_count_alike(table):
    table.write(
        f"{TABLE}x, y = SMOTE().fit_resample(x, df.left)\nx = StandardScaler().fit_transform(x)\n{TRAIN}"
    )
    (table.folder / "few.csv").write_text("age,income,id,spend,left\n1,1,1,1,no\n3,1,1,1,no\n10,1,1,1,yes\n")
    found = table.find(fit_on=table.folder / "few.csv")
    assert "resampled at random" in " ".join(found.warnings())
    assert found.require().recipe.before[1].subtract[0] == 6


def test_a_script_that_is_too_long_is_named(table, caplog):
    table.write("def f():\n    return g() + g()\ndef g():\n    return f() + f()\n" + "f()\n" * 500 + TRAIN)
    assert table.find() is None
    assert 'stopped before the end of "train.py"' in caplog.text


def test_the_training_data_need_not_be_near(table, tmp_path):
    table.write("x = pd.read_csv('/content/bank.csv', sep=';').iloc[:, 1:]\nx = x / x.max()\n" + TRAIN)
    assert "--fit-on bank.csv" in table.find().problem
    (tmp_path / "bank.csv").write_bytes(b"\xef\xbb\xbfn;a;b;c;d\r\n1;2;4;8;1\r\n2;1;5;3;2\r\n\r\n")
    assert table.steps(fit_on=tmp_path / "bank.csv")["scale"].divide == (2, 5, 8, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot be read"), (b"", "no rows"), (b"\0\1\2", "not text"), (b"a,b\n1,2\n", 'no column "age"')],
)
def test_wrong_training_data(table, tmp_path, content, message):
    table.write(TABLE + "x = StandardScaler().fit_transform(x)\n" + TRAIN)
    if content is not None:
        (tmp_path / "data.csv").write_bytes(content)
    assert message in table.find(fit_on=tmp_path / "data.csv").problem


def test_a_data_set_of_a_library(table, tmp_path):
    table.write(
        "import sklearn\nx = StandardScaler().fit_transform(sklearn.datasets.load_iris().data)\n" + TRAIN
    )
    (tmp_path / "iris.csv").write_text("a,b,c,d,target\n1,2,3,4,0\n3,4,5,8,1\n")
    assert table.steps(fit_on=tmp_path / "iris.csv")["scale"].subtract == (2, 3, 4, 6)


def test_a_path_does_not_lead_out_of_the_project(table, tmp_path):
    (tmp_path / "secret.csv").write_text("a,b,c,d\n1,2,3,4\n")
    table.write(
        f"x = pd.read_csv('../secret.csv')\nz = pd.read_csv({str(tmp_path / 'secret.csv')!r})\n{TRAIN}"
    )
    assert table.find() is None


def test_show_and_check_name_the_scaler_and_follow_the_remedy(projects, tmp_path):
    folder = projects / "positions"
    for ask in (sigserve.show, sigserve.check):
        output = " ".join(repr(ask(folder / "model.h5")).split())
        assert "StandardScaler (train.py:" in output
        assert "never saved" in output
    recipe = tmp_path / "kept.json"
    flags = ["--fit-on", str(folder / "customers.csv"), "--write-recipe", str(recipe)]
    cli("show", folder / "model.h5", *flags)
    found = find_recipe(read_model(locate(folder / "model.h5")), Overrides(recipe=recipe), strict=True)
    assert [step.name for step in found.require().recipe.before] == ["columns", "scale"]


def test_one_of_several_joined_tables_is_not_advised_for_fitting(table):
    both = "df = pd.concat([pd.read_csv('customers.csv'), pd.read_csv('more.csv')])\n"
    scaled = "x = StandardScaler().fit_transform(df[['age', 'income', 'id', 'spend']])\n"
    problem = table.write(both + scaled + TRAIN).find().problem
    assert "--fit-on ALL_TABLES_IN_ONE_FILE" in problem and "customers.csv" not in problem
    assert "scale" in table.steps(fit_on=str(table.folder / "customers.csv"))


CALLS = """pad_sequences pd.get_dummies pd.concat pd.DataFrame pd.read_csv np.array np.where np.delete
    cv2.resize cv2.cvtColor cv2.imread load_img train_test_split StandardScaler
    StandardScaler().fit_transform Tokenizer keras.applications.vgg16.preprocess_input tf.image.resize
    joblib.load x.drop x.map x.apply x.replace x.fillna x.sample x.dropna x.astype x.transpose x.convert
    x.transform x.texts_to_matrix x.fit_on_texts x.mean x.get x.flow_from_directory x.rename x.pop
    keras.layers.Rescaling t.texts_to_sequences x.inverse_transform"""
ATOMS = """x x x df x.values x.columns x.cat.codes x.iloc[:,1:] x['age'] x[0] x[x>1] x[:,::-1] 0 1 -1 255
    0.5 1e999 None 'age' 'customers.csv' [] [[]] () {} {'m':1} {1:[]} ['age','sex'] (12,10) [1,2,3] lambda:1
    np.nan"""
KEYWORDS = "axis columns inplace maxlen target_size color_mode random_state test_size classes sep names mode"
expressions = st.recursive(
    st.sampled_from(ATOMS.split()),
    lambda inner: st.one_of(
        st.builds("({}) {} ({})".format, inner, st.sampled_from(["/", "-", "*", "=="]), inner),
        st.builds(
            "{}({})".format, st.sampled_from(CALLS.split()), st.lists(inner, max_size=3).map(", ".join)
        ),
        st.builds(
            "{}(x, {}={})".format, st.sampled_from(CALLS.split()), st.sampled_from(KEYWORDS.split()), inner
        ),
    ),
    max_leaves=4,
)
statements = st.builds(
    "{} = {}\n".format, st.sampled_from(["x", "x", "y", "x['age']", "x[:, 0]"]), expressions
)
STARTS = {"generator": PHOTO, "by_hand": TABLE, "tokenizer_lost": TEXTS + "texts = df.review\n" + TOKENIZE}


@pytest.fixture(scope="module")
def made(projects, tmp_path_factory):
    return {name: Project(projects / name, tmp_path_factory.mktemp("made") / name) for name in STARTS}


@settings(max_examples=120)
@given(st.sampled_from(list(STARTS)), st.lists(statements, max_size=3), st.booleans())
def test_no_script_ends_in_a_traceback(made, name, lines, fits):
    project = made[name].write(STARTS[name] + "".join(lines) + TRAIN)
    found = project.find(fit_on=next(project.folder.glob("*.csv"), None) if fits else None)
    assert found is None or bool(found.problem) != bool(found.pipeline)


@pytest.mark.parametrize("line", ["x = x + x", "x = [x, x]", "x = x.mean() * x.mean() - x"])
def test_a_script_that_grows_without_bound(table, line):
    table.write(TABLE + f"{line}\n" * 400 + TRAIN)
    assert "--no-scripts" in table.find().problem

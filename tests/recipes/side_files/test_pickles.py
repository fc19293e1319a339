"""A pickle is data: it runs nothing, and costs no more than its limits."""

import bz2
import collections
import contextlib
import os
import pickle
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.saved_side_files import unpack

from sigserve.recipes.side_files import read_side_file
from sigserve.recipes.side_files.pickles import files, opcodes, values
from sigserve.recipes.side_files.pickles.records import BadPickle
from sigserve.recipes.step import RecipeError

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=50)
@given(PLAIN, st.sampled_from(PROTOCOLS))
def test_plain_values_come_back(value, protocol):
    assert files.load(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_become_lists(protocol):
    matrix = np.arange(6.0).reshape(2, 3)
    arrays = [matrix, matrix.T, matrix.astype(">i2"), np.array(["é", "cat"]), np.array([1, "a"], object)]
    arrays += [np.zeros(0), np.float32(0.5), np.str_("dog"), np.bool_(True)]
    assert files.load(pickle.dumps(arrays, protocol)) == [array.tolist() for array in arrays]
    assert files.load(pickle.dumps(collections.Counter("aab"), protocol)) == {"a": 2, "b": 1}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_is_only_recorded(protocol, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    content = pickle.dumps(MakesFolder(), protocol)
    assert files.load(content).class_name == "mkdir"
    (tmp_path / "scaler.pkl").write_bytes(content)
    assert read_side_file(tmp_path / "scaler.pkl") == []
    assert not (tmp_path / "made").exists()


def test_small_files_cannot_ask_for_much(monkeypatch):
    monkeypatch.setattr(values, "MOST_VALUES", 10_000)
    monkeypatch.setattr(opcodes, "MOST_INSTRUCTIONS", 10_000)
    monkeypatch.setattr(files, "LARGEST", 2**20)
    doubling = b"\x80\x02)" + b"2\x86" * 80  # a tuple of 2**80 leaves
    cases = {
        doubling + b".": "more than 10,000 values",
        b"\x80\x02}" + doubling[2:] + b"Ns.": "more than 10,000 values",
        b"\x80\x04\x8e" + (2**60).to_bytes(8, "little") + b".": "cut short",
        b"\x80\x02" + b"N" * 20_000: "more than 10,000 instructions",
        zlib.compress(b"\x80\x02" + bytes(2**21)): "more than 1 MiB",
        bz2.compress(b"\x80\x02" + bytes(2**21)): "more than 1 MiB",
    }
    for content, message in cases.items():
        with pytest.raises(BadPickle, match=message):
            files.load(content)
    assert files.load(b"\x80\x02Nr\xff\xff\xff\x7f.") is None  # a far place in the memo
    assert "without end" in str(files.load(b"\x80\x02)" + b"\x85" * 5000 + b"."))
    assert "without end" in str(files.load(b"\x80\x02]2a."))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    unpack("scikit-learn-1.3.2", folder)
    unpack("keras_preprocessing-1.1.2", folder)
    return folder, [path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()]


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_is_read_or_refused(saved, data):
    folder, contents = saved
    content = bytearray(contents[data.draw(st.integers(0, len(contents) - 1))])
    start = data.draw(st.integers(0, len(content)))
    content[start : start + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    (folder / "damaged").write_bytes(content)
    with contextlib.suppress(RecipeError):
        assert isinstance(read_side_file(folder / "damaged"), list)


def test_a_pickle_whose_line_ends_were_changed():
    assert files.load(pickle.dumps(["cat", "dog"], 0).replace(b"\n", b"\r\n")) == ["cat", "dog"]

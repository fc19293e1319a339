"""What operators and callers write for a server: it is read as meant, or refused in our own words."""

import contextlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sigserve import InputError, SigserveError
from sigserve.codecs import arrays, open_inference
from sigserve.codecs.files import raw_bodies
from sigserve.serving.limits import Limits, adjusted
from sigserve.serving.overview import merged
from sigserve.system import machine
from sigserve.transports.access import Access, read_tokens
from sigserve.transports.open_inference.rest import read_inputs

SHAPES = hnp.array_shapes(min_dims=0, max_side=3)
NUMBERS = hnp.arrays(st.sampled_from(["bool", "uint8", "int16", "int64", "float16", "float32"]), SHAPES)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 5)
    | st.integers()
    | st.floats()
    | st.sampled_from(["FP32", "BYTES", "BOOL", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("binary_data_size"), inner),
    max_leaves=6,
)


@given(NUMBERS | hnp.arrays(object, SHAPES, elements=st.binary(max_size=3)))
def test_raw_tensors_read_back(array):
    head = open_inference.header("x", open_inference.datatype(arrays.dtype_of(array)), list(array.shape))
    raw = open_inference.to_raw(array)
    np.testing.assert_array_equal(open_inference.from_raw(head, raw), array, strict=True)
    for spoiled in (raw[:-1], raw + b"\0"):
        with pytest.raises(InputError, match='Input "x"'):
            open_inference.from_raw(head, spoiled)


@given(
    st.dictionaries(st.sampled_from(["name", "datatype", "shape", "data", "parameters"]), VALUES),
    st.binary(max_size=8),
)
def test_any_input_is_read_to_its_shape_or_refused(changes, binary):
    written = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]} | changes
    with contextlib.suppress(InputError):
        ((_, array),) = read_inputs({"inputs": [written]}, memoryview(binary))
        assert list(array.shape) == written["shape"]


@given(
    NUMBERS,
    st.sampled_from("<>"),
    st.sampled_from("CF"),
    st.integers(6, 140),
    st.binary(min_size=1, max_size=2),
)
def test_npy_bodies(array, byte_order, order, place, noise):
    np.save(file := io.BytesIO(), array.astype(array.dtype.newbyteorder(byte_order), order))
    body = file.getvalue()
    np.testing.assert_array_equal(raw_bodies.to_array(body, None, None, 100), array, strict=True)
    with contextlib.suppress(InputError):
        assert raw_bodies.to_array(
            body[:place] + noise + body[place + len(noise) :], None, None, 100
        ).nbytes < len(body)


@given(st.integers(0, 999), st.sampled_from(["", "b", "k", "KB", " MiB", "gb"]), st.text(max_size=8))
def test_sizes_and_limits(number, unit, noise):
    assert machine.parse_size(f"{number}{unit}") == number * 1024 ** "bkmg".index(
        (unit.strip() or "b")[0].lower()
    )
    for setting in (noise, f"body-bytes={noise}", f"json_depth={noise}"):
        with contextlib.suppress(InputError):
            assert min(vars(adjusted(Limits(), [setting])).values()) >= 1


@given(
    st.lists(st.text("abc=_-", min_size=1), min_size=1, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", " \n\n", "\n# the next\n"]),
)
def test_token_files_as_people_save_them(tmp_path_factory, tokens, encoding, between):
    (file := tmp_path_factory.getbasetemp() / "tokens").write_bytes(
        (between.join(tokens) + between).encode(encoding)
    )
    assert read_tokens(file, "UNUSED") == tuple(map(str.encode, tokens))


@pytest.mark.parametrize("text", ["", "\n", "Bearer abc", '"abc"'])
def test_a_token_that_is_absent_or_mistyped_stops_the_start(text, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", text)
    with pytest.raises(InputError, match="SOME_TOKEN"):
        read_tokens(None, "SOME_TOKEN")


@pytest.mark.parametrize(
    ("access", "headers", "is_admitted"),
    [
        (Access(is_local=True), {b"host": b"[::1]:8501"}, True),
        (Access(is_local=True), {b"host": b"localhost:1", b"origin": b"http://localhost:1"}, True),
        (Access(is_local=True), {b"host": b"localhost:1", b"origin": b"http://localhost:2"}, False),
        (Access(is_local=True), {b"host": b"127.0.0.1.example"}, False),
        (Access(is_local=True), {b"origin": b"null"}, False),
        (Access(is_local=True, tokens=(b"a",)), {b"authorization": b"Bearer a"}, False),
        (Access(), {b"host": b"localhost"}, False),
        (Access(reloads_as_stock=True), {}, False),
        (Access(admin_tokens=(b"b",)), {b"authorization": b"bearer b", b"host": b"models.example"}, True),
    ],
)
def test_who_may_manage(access, headers, is_admitted):
    with contextlib.nullcontext() if is_admitted else pytest.raises(SigserveError):
        access.admit_http_manager(headers)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["AVAILABLE", "AVAILABLE"], "AVAILABLE"),
        (["AVAILABLE", "LOADING"], "LOADING"),
        (["AVAILABLE", None], "LOADING"),
        (["AVAILABLE", "END"], "UNLOADING"),
        (["END", None], "END"),
    ],
)
def test_a_version_is_as_far_as_its_slowest_worker(states, expected):
    view = {"reason": "", "engine": None, "joining": {}}
    workers = [{"m": {1: view | {"state": state}} if state else {}} for state in states]
    assert merged(workers)["m"][1]["state"] == expected

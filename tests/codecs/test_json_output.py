"""Answers that are written together read as those that are written one by one."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sigserve.codecs.json import json_output

TYPES = st.sampled_from([np.float32, np.float64, np.int32, np.int64])


@given(hnp.arrays(TYPES, hnp.array_shapes(min_dims=2, max_dims=4, max_side=3)))
def test_each_answer_has_its_own_rows(numbers):
    answers = json_output.dumps_each(numbers, b'{"outputs":%b}')
    found = np.array([json.loads(answer)["outputs"] for answer in answers], numbers.dtype)
    np.testing.assert_array_equal(found, numbers, strict=True)

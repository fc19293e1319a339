"""The shares of rows and requests that differ between two models."""

import numpy as np

from sigserve.probing.agreement import difference
from sigserve.probing.shares import Share, Shares, Tally, of_rows

SCORES = np.tile(np.arange(8, 0, -1, dtype=np.float32), (4, 1))


def test_scores_are_ranked_row_by_row() -> None:
    changed = SCORES.copy()
    changed[0, 1] = 10  # another winner
    changed[1, 5] = 4.5  # another fifth
    changed[2, 7] = 0  # nothing that ranks
    assert of_rows(SCORES, changed) == Shares(Share(3, 4), Share(1, 4), Share(2, 4), largest=3)


def test_a_score_that_becomes_nan_changes_the_label() -> None:
    changed = SCORES.copy()
    changed[0, 7] = changed[1] = np.nan
    changed[2, 7] = -np.inf  # as for a class that is ruled out
    assert of_rows(SCORES, changed) == Shares(Share(3, 4), Share(2, 4), Share(2, 4), largest=0, not_finite=3)
    assert of_rows(changed, changed).top_label == Share(0, 4)


def test_large_integers_are_told_apart() -> None:
    assert difference(np.array([2**60, -1]), np.array([2**60 + 3, 1])).largest == 3


def test_a_tie_within_rounding_is_no_change() -> None:
    assert of_rows(np.array([[1, 1 + 1e-7]]), np.array([[1 + 1e-7, 1]])).top_label == Share(0, 1)


def test_lists_of_labels_have_the_best_first() -> None:
    first, second = np.array([[3, 1], [3, 1], [3, 1]]), np.array([[3, 1], [3, 2], [1, 3]])
    assert of_rows(first, second) == Shares(Share(2, 3), Share(1, 3), Share(2, 3))
    words = np.array([b"cat", b"dog"], object)
    assert of_rows(words, words[[0, 0]]) == Shares(Share(1, 2), Share(1, 2))


def test_a_lone_float_has_no_label_and_another_shape_differs() -> None:
    assert of_rows(np.zeros(2), np.array([0, 0.5])) == Shares(Share(1, 2), largest=0.5)
    assert of_rows(SCORES, SCORES[:, :3]) == Shares(Share(4, 4))
    assert of_rows(SCORES[:0], SCORES[:0]).differ.fraction is None


def test_a_lone_probability_has_changed_if_it_crosses_a_half() -> None:
    first, second = np.array([0.1, 0.4, 0.9, 0.5, 0.2]), np.array([0.3, 0.6, 0.2, 0.5 + 1e-7, np.nan])
    for shape in ((5,), (5, 1)):
        found = of_rows(first.reshape(shape), second.reshape(shape), is_probability=True)
        assert (found.top_label, found.top_k) == (Share(3, 5), Share())


def test_a_request_differs_if_any_row_of_any_output_does() -> None:
    tally = Tally()
    tally.add({"y": SCORES, "id": np.array(1)}, {"y": SCORES, "id": np.array(1)})
    tally.add({"y": SCORES, "id": np.array(1)}, {"y": SCORES, "id": np.array(2)})
    assert tally.requests == Shares(Share(1, 2), Share(1, 2), Share(0, 2), largest=0)
    assert str(tally.rows["y"].differ) == "0 of 8 (0.0%)"

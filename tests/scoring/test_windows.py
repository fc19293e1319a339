"""Sliding windows over time, held against pandas's own."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scoring_jobs import saved, stop_after, write_recipe

import sigserve
from sigserve import InputError, Overrides
from sigserve.recipes.steps.windows import SlidingWindows

SCALE = {"step": "scale", "subtract": [500], "divide": [2], "ranges": [[-4, 4]]}
WINDOWS = {"step": "sliding_windows", "window": 3, "time_column": "day", "group_by": "shop"}
WEIGHTS = [1.0, 10.0, 100.0]


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    return saved(folder, (None, 3, 1), lambda v1, x: v1.reduce_sum(x[:, :, 0] * WEIGHTS, 1))


@pytest.fixture
def model(saved_model, tmp_path):
    write_recipe(tmp_path, [{"step": "columns", "names": ["sales"]}, SCALE, WINDOWS])
    return shutil.copytree(saved_model, tmp_path / "model")


@pytest.fixture
def sales():
    random = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=150).strftime("%Y-%m-%d")
    shops = random.choice(["north", "south", "west"], 150)
    return pd.DataFrame({"day": days, "shop": shops, "sales": random.integers(495, 505, 150).astype(float)})


def expected(sales):
    windows = ((sales["sales"] - 500) / 2).groupby(sales["shop"]).rolling(3)
    return windows.apply(lambda window: window @ WEIGHTS, raw=True).droplevel(0).sort_index()


def test_windows_cross_pieces_files_and_a_resume_but_no_group_or_gap(model, sales, tmp_path):
    sales.loc[[31, 70], "sales"] = np.nan
    sales[:75].to_csv(tmp_path / "a.csv", index=False)
    sales[75:].to_csv(tmp_path / "b.csv", index=False)
    job = (model, [tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "out.csv")
    for rows in (60, 100):
        with pytest.raises(KeyboardInterrupt):
            sigserve.score(*job, keep_rejects=True, batch_size=1, resume=True, progress=stop_after(rows))
    done = sigserve.score(*job, keep_rejects=True, resume=True)
    np.testing.assert_array_equal(pd.read_csv(job[2])["y"], expected(sales))
    assert (done.scored, done.rejected, done.without_window) == (138, 2, 10)
    table = sigserve.score(model, sales).table
    np.testing.assert_array_equal(table["y"], expected(sales).drop([31, 70]))


def test_a_row_of_no_known_group_ends_every_run(model, sales):
    sales.loc[20, "shop"] = None
    done = sigserve.score(model, sales)
    np.testing.assert_array_equal(done.table["y"], pd.concat([expected(sales[:20]), expected(sales[21:])]))


def test_rows_out_of_order_are_never_windowed(model, sales, tmp_path):
    with pytest.raises(InputError, match=r'line \d+: Column "day" has "2020-05.*Sort the rows'):
        sigserve.score(model, sales[::-1])
    write_recipe(tmp_path, [{"step": "columns", "width": 1}, SCALE, {"step": "sliding_windows", "window": 3}])
    with pytest.raises(InputError, match="Sort the rows"):
        sigserve.score(model, sales[::-1])
    sales["day"] = pd.to_datetime(sales["day"]).dt.strftime("%d/%m/%Y")
    with pytest.raises(InputError, match="--time-column Date, with a --time-format"):
        sigserve.score(model, sales.rename(columns={"day": "Date"}))
    flags = Overrides(time_column="day", time_format="%d/%m/%Y", group_by="shop")
    np.testing.assert_array_equal(sigserve.score(model, sales, None, flags).table["y"], expected(sales))
    chosen = sigserve.score(model, sales.assign(cost=1), None, flags, columns={"x": "sales"})
    np.testing.assert_array_equal(chosen.table["y"], expected(sales))
    np.testing.assert_array_equal(sigserve.run(model, sales, flags)["y"], expected(sales).dropna())


def test_a_request_gives_the_windows_of_its_rows(model, sales):
    with sigserve.load(model) as loaded:
        np.testing.assert_array_equal(loaded.run(sales)["y"], expected(sales).dropna())
        with pytest.raises(InputError, match="A window takes 3 rows"):
            loaded.run(sales[:2])
        with pytest.raises(InputError, match="twice"):
            loaded.run(sales.assign(day="2020-01"))


def test_whole_windows_must_be_scaled(model):
    assert list(sigserve.score(model, pd.DataFrame({"x": [[0.5, 0, 1]]})).table["y"]) == [100.5]
    with pytest.raises(InputError, match="whole window"):
        sigserve.score(model, pd.DataFrame({"x": [[501, 500, 502]]}))


def test_a_scaler_for_one_row_suggests_windows_and_serves_both_ends(model, tmp_path):
    (tmp_path / "recipe.json").unlink()
    (tmp_path / "scaler.json").write_text('{"mean": [500], "scale": [2]}')
    series = [502.0, 500.0, 498.0, 504.0]
    forecasts = [(1 - 100) * 2 + 500, (-10 + 200) * 2 + 500]
    done = sigserve.score(
        model, pd.DataFrame({"month": ["1949-01", "1949-02", "1949-03", "1949-04"], "n": series})
    )
    np.testing.assert_array_equal(done.table["y"], [np.nan, np.nan, *forecasts])
    np.testing.assert_array_equal(sigserve.run(model, series)["y"], forecasts)
    assert "--strict refuses" in sigserve.show(model, Overrides(strict=True)).recipe.problem


@given(st.text("0123456789-/.:T Z+e", max_size=26), st.sampled_from([None, "%d/%m/%Y", "%d%d"]))
def test_any_text_is_a_time_or_is_refused(text, form):
    try:
        assert np.isfinite(float(SlidingWindows(window=2, time_format=form).moment_of(text)))
    except InputError as error:
        assert "--time-format" in error.message

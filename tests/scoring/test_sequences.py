"""--group with a model that has state, held against Keras's own `reset_states`."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from support.scoring_jobs import stop_after

import sigserve
from sigserve import InputError, Overrides
from sigserve.cli.group import sigserve as command_line


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """The model's file, rows of interleaved groups, and what Keras makes of each group alone."""
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    network = tf_keras.Sequential([tf_keras.layers.GRU(1, stateful=True, batch_input_shape=(1, 1, 2))])
    path = tmp_path_factory.mktemp("stateful") / "model.h5"
    network.save(path)
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"sensor": random.integers(1, 4, 40), "a": random.random(40), "b": random.random(40)})
    expected = np.zeros(40)
    for _, group in rows.groupby("sensor"):
        network.reset_states()
        for index, row in group.iterrows():
            expected[index] = network(np.float32([[[row["a"], row["b"]]]])).numpy().item()
    return path, rows, expected


def test_groups_may_be_interleaved_and_span_files(case, tmp_path):
    path, rows, expected = case
    rows[:15].to_csv(tmp_path / "a.csv", index=False)
    rows[15:].to_csv(tmp_path / "b.csv", index=False)
    (tmp_path / "bad.csv").write_text("sensor,a,b\n,1,1\n1,x,1\n")
    files = [str(tmp_path / name) for name in ("a.csv", "bad.csv", "b.csv")]
    output = str(tmp_path / "out.csv")
    done = CliRunner().invoke(command_line, ["score", str(path), *files, "--group", "sensor", "-o", output])
    assert "Rejected 2 rows" in done.output
    np.testing.assert_allclose(pd.read_csv(output).to_numpy(), expected[:, np.newaxis], atol=1e-6)
    assert "belongs to no group" in (tmp_path / "out.rejects.csv").read_text()


def test_with_hooks_and_with_windows(case, tmp_path):
    path, rows, expected = case
    hooks = tmp_path / "sequence_hooks.py"
    hooks.write_text("import numpy\ndef preprocess(c):\n    return {'x': numpy.stack([c['a'], c['b']], 1)}")
    for overrides, more in (
        (Overrides(group_by="sensor"), {"hooks": str(hooks)}),
        (Overrides(group_by="sensor", window=1, time_column="none"), {}),
    ):
        table = sigserve.score(path, rows, overrides=overrides, keep="sensor", **more).table
        np.testing.assert_allclose(table.iloc[:, 1], expected, atol=1e-6)


def test_a_stopped_job_is_not_resumed(case, tmp_path):
    path, rows, _ = case
    rows.to_csv(tmp_path / "a.csv", index=False)
    job = (path, tmp_path / "a.csv", tmp_path / "out.csv", Overrides(group_by="sensor"))
    with pytest.raises(KeyboardInterrupt):
        sigserve.score(*job, batch_size=1, progress=stop_after(1))
    with pytest.raises(InputError, match="lost when the job stopped"):
        sigserve.score(*job, resume=True)

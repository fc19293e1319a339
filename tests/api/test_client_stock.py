"""The client against a server that tells nothing of state or rows, and that fails in all the usual ways."""

import contextlib
import itertools
import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stand_in import stand_in

import sigserve
from sigserve import ClientOptions
from sigserve.engines.remote import address, profile, retries
from sigserve.probing import agreement

X = np.arange(1, 1001, dtype=np.float32)


@pytest.fixture(scope="module")
def running():
    with stand_in() as model:
        yield model


@pytest.fixture
def stock(running, monkeypatch):
    running.reset()
    running.waits = []
    real = retries.seconds_before
    monkeypatch.setattr(retries, "seconds_before", lambda *given: running.waits.append(real(*given)) or 0)
    return running


def scores(url, x=X, batch_size=256, **choices):
    return sigserve.score(url, pa.table({"x": x}), batch_size=batch_size, **choices).table["y"].to_numpy()


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_rows_are_batched_after_a_trial_and_a_bad_one_is_rejected(stock, protocol):
    def double(x):
        if 500 in x:
            raise ValueError("500 is bad")
        return 2 * x

    stock.reset(double)
    stock.fault = lambda number: (503, {}) if number % 7 == 0 else None
    done = sigserve.score(getattr(stock, protocol), pa.table({"x": X}), batch_size=256)
    assert done.table["y"].to_pylist() == [2 * x for x in X if x != 500]
    assert [reject.line for reject in done.rejects] == [500] and "500 is bad" in done.rejects[0].reason
    assert len(stock.calls) < 100


def test_rows_that_affect_each_other_are_sent_alone_and_calls_in_flight_are_bounded(stock):
    def centred(x):
        threading.Event().wait(0.0005)
        return 2 * x - x.mean()

    stock.reset(centred)
    assert (scores(stock.grpc, X[:300], client=ClientOptions(concurrency=2)) == X[:300]).all()
    assert stock.most_in_flight <= 2


def test_rows_that_begin_to_affect_each_other_stop_the_job(stock):
    stock.reset(lambda x: x + len(x) * (x > 512))
    with pytest.raises(sigserve.ModelError, match="--batch-size 1"):
        scores(stock.rest)
    assert (scores(stock.rest, X[510:515], batch_size=1) == [511, 512, 514, 515, 516]).all()


def test_each_row_is_sent_once_unless_batches_are_asked_for(stock, caplog):
    def counting():
        calls = itertools.count()
        return lambda x: x + next(calls)

    stock.reset(counting())
    with pytest.raises(sigserve.ModelError, match="leave out --batch-size"):
        scores(stock.rest, X[:20])
    assert stock.calls == [[1], [1]]
    stock.reset(counting())
    with pytest.raises(sigserve.InputError, match="all groups would share"):
        scores(stock.rest, batch_size=None, overrides=sigserve.Overrides(group_by="x"))
    assert (scores(stock.rest, X[:20], batch_size=None) == X[:20] + np.arange(20)).all()
    assert len(stock.calls) == 20 and "--batch-size 256" in caplog.text


@pytest.mark.parametrize("varying", [[1], [2], [1, 2]])
def test_compare_does_not_take_a_state_for_randomness(stock, varying):
    calls = itertools.count(1)
    stock.versions = {1: lambda x: x, 2: lambda x: x} | dict.fromkeys(varying, lambda x: x + next(calls) % 3)
    with pytest.raises(sigserve.ModelError, match=r"has state or draws.*--stateless"):
        sigserve.compare(f"{stock.rest}/versions/1", f"{stock.rest}/versions/2")
    assert len(stock.calls) <= 12


def test_compare_draws_from_servers_that_are_said_to_have_no_state(stock, monkeypatch):
    monkeypatch.setattr(agreement, "DRAWS", 30)
    random = np.random.default_rng(0)
    stock.reset(lambda x: x + random.normal(size=x.shape))
    (output,) = sigserve.compare(stock.rest, stock.rest, count=1, stateless=True).outputs
    assert output.same and "it is random" in output.detail


def test_a_resumed_job_keeps_its_version_and_its_journal_has_no_token(stock, tmp_path):
    pyarrow.csv.write_csv(pa.table({"x": X}), tmp_path / "rows.csv")

    def job(**choices):
        client = ClientOptions(token="hunter2", concurrency=1)
        choices.setdefault("batch_size", 256)
        return sigserve.score(stock.rest, tmp_path / "rows.csv", tmp_path / "y.csv", client=client, **choices)

    def stop_halfway(number):
        stock.versions[2] = lambda x: 3 * x
        return (500, {}) if number > 18 else None

    stock.fault = stop_halfway
    with pytest.raises(sigserve.ModelError, match="answers 500") as caught:
        job()
    assert "hunter2" not in caught.value.message and "[token]" in caught.value.message
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    stock.fault, first = (lambda number: None), stock.versions.pop(1)
    with pytest.raises(sigserve.ModelError, match="begun on version 1"):
        job(resume=True)
    stock.versions[1], stock.calls = first, []
    with pytest.raises(sigserve.InputError, match="resume with --batch-size 256"):
        job(resume=True, batch_size=None)
    assert not stock.calls
    assert job(resume=True).scored == 1000 and not any(2 in call for call in stock.calls)
    assert pyarrow.csv.read_csv(tmp_path / "y.csv")["y"].to_pylist() == list(2 * X)


@pytest.mark.parametrize(
    ("fault", "has_state", "is_repeated"),
    [
        ((503, {}), None, True),
        ((429, {}), None, True),
        ((503, {}), True, False),
        ((503, {"Retry-After": 2}), True, True),
        ((503, {"Retry-After": 9999}), False, False),
        ((0, {}), False, True),
        ((0, {}), None, False),
        ((502, {}), None, False),
        ((500, {}), False, False),
    ],
)
def test_a_call_is_sent_again_only_if_that_is_safe(stock, fault, has_state, is_repeated):
    stock.has_state, stock.fault = has_state, lambda number: fault if number == 1 else None
    with contextlib.nullcontext() if is_repeated else pytest.raises(sigserve.ModelError):
        assert sigserve.run(stock.rest, [4])["y"] == [8]
    assert stock.attempts == 1 + is_repeated
    assert all(wait >= fault[1].get("Retry-After", 0) for wait in stock.waits)


def test_retries_back_off_and_end(stock):
    stock.fault = lambda number: (503, {}) if number <= 6 else None
    with pytest.raises(sigserve.ModelError, match=r"tried 4 times.*--retries"):
        sigserve.run(stock.grpc, [4], client=ClientOptions(retries=3))
    assert stock.waits == sorted(stock.waits) and stock.waits[2] >= 0.5
    assert sigserve.run(stock.grpc, [4])["y"] == [8]


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_a_server_that_does_not_answer_is_given_up(stock, protocol):
    released = threading.Event()
    stock.reset(lambda x: released.wait() and x)
    try:
        with pytest.raises(sigserve.ModelError, match="--timeout"):
            sigserve.run(getattr(stock, protocol), [4], client=ClientOptions(timeout=0.3))
    finally:
        released.set()
    assert stock.attempts <= 1


def test_a_version_that_goes_stops_the_job(stock):
    def replace_version(number):
        if number == 18:
            stock.versions = {2: lambda x: 3 * x}
            return 503, {}
        return None

    stock.fault = replace_version
    with pytest.raises(sigserve.ModelError, match="That version was unloaded"):
        scores(stock.rest, client=ClientOptions(concurrency=1))


def test_a_redirect_is_not_followed(stock):
    with stand_in() as other:
        stock.fault = lambda number: (307, {"Location": f"{other.rest}:predict"})
        with pytest.raises(sigserve.ModelError, match="follows no redirect"):
            sigserve.run(stock.rest, [4], client=ClientOptions(token="hunter2"))
        assert stock.tokens == {"Bearer hunter2"} and not other.tokens


def test_compare_sends_a_token_only_to_its_own_host(stock, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("own")
    monkeypatch.setenv("SIGSERVE_TOKEN", "shared")
    with stand_in() as other:
        places = stock.rest, other.rest.replace("127.0.0.1", "localhost")
        for client in (None, ClientOptions(token_file=tmp_path / "token")):
            with pytest.raises(sigserve.InputError, match="--second-token-file"):
                sigserve.compare(*places, client=client)
        assert not stock.tokens and not other.tokens
        assert sigserve.compare(*places, second_token_file=tmp_path / "token").same
        assert stock.tokens == {None} and other.tokens == {"Bearer own"}
        monkeypatch.delenv("SIGSERVE_TOKEN")
        assert sigserve.compare(*places).same


def test_samples_take_a_call_each_and_a_seed_is_refused(stock):
    draws = itertools.cycle([1, 3])
    stock.reset(lambda x: x * next(draws))
    with sigserve.load(stock.rest) as model:
        assert model.sample([1], samples=4)["y"].mean == [2]
        with pytest.raises(sigserve.InputError, match="only a sigserve server follows a seed"):
            model.run([1], seed=1)
    with pytest.raises(sigserve.InputError, match="Leave out --seed"):
        scores(stock.rest, seed=1)
    assert sigserve.show(stock.grpc).server.has_state is None


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://me:hunter2@127.0.0.1/v1/models/m", "no user or password"),
        ("grpc://127.0.0.1/m?token=hunter2", "takes no query"),
        ("http://127.0.0.1/v1/models/m?token=hunter2", "takes no query"),
        ("grpc://127.0.0.1:8500", "names no model"),
        ("http://127.0.0.1:8501", "names no model"),
        ("http://127.0.0.1:8501/v2/models/m/infer", "names no model"),
        ("http://127.0.0.1:port/v1/models/m", "no valid host and port"),
        ("https://127.0.0.1/files/model.h5", "is on a remote store"),
    ],
)
def test_what_is_no_address_is_refused(url, message):
    with pytest.raises(sigserve.SigserveError, match=message) as caught:
        sigserve.load(url)
    assert "hunter2" not in caught.value.message


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(["http://", "grpc://", "h", ":", "1", "/v1/models/m", "/", "/versions/", "[", "\n"])
    )
)
def test_an_address_is_read_or_refused(parts):
    with contextlib.suppress(sigserve.InputError):
        found = address.parse("".join(parts))
        assert address.parse(str(found)) == found


@settings(max_examples=20)
@given(
    st.recursive(
        st.none() | st.integers(0, 1),
        lambda inner: st.dictionaries(
            st.sampled_from(["version", "signatures", "recipe", "contents"]), inner
        ),
    )
)
def test_a_profile_that_cannot_be_read_tells_nothing(document):
    assert profile.from_json(document).has_state is None

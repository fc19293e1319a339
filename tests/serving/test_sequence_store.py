"""The store of sequences, with no server and a clock of its own."""

import itertools
from dataclasses import replace

import pytest

from sigserve.errors import Code, InputError
from sigserve.serving.limits import Limits
from sigserve.serving.sequences.store import Keep, Kept, Leave, SequenceStore, Take, Turn
from sigserve.serving.sequences.turns import position_in

LIMITS = replace(Limits(), sequences=2, sequence_bytes=10, sequence_seconds=5, queue_length=2)


class Requests:
    def __init__(self):
        self.now, self._numbers = 0, itertools.count()
        self.store = SequenceStore(lambda: self.now)

    def tell(self, step):
        replies = []
        self.store.handle(step, replies.append)
        return replies

    def take(self, name, is_start=False, worker=0):
        turn = Turn("m", name, worker, next(self._numbers))
        return turn, self.tell(Take(turn, is_start, LIMITS))

    def finish(self, turn, state):
        (refusal,) = self.tell(Keep(turn, state and Kept(1, "", state), LIMITS))
        self.tell(Leave(turn))
        return refusal

    def start(self, name, state):
        return self.finish(self.take(name, True)[0], state)

    def look(self, name):
        turn, (found,) = self.take(name)
        self.tell(Leave(turn))
        return getattr(found, "state", found)


def test_turns_come_in_order_and_those_of_a_dead_worker_are_passed_over():
    requests = Requests()
    requests.start("a", b"1")
    (_, first), (second, seen), (_, last) = (requests.take("a", worker=worker) for worker in (1, 0, 0))
    assert (first[0].state, seen, last) == (b"1", [], [])
    assert requests.take("a")[1][0].code is Code.UNAVAILABLE
    requests.store.forget_worker(1)
    assert (seen[0].state, last) == (b"1", [])
    requests.finish(second, b"2")
    assert last[0].state == b"2"


def test_the_limits_refuse_a_call_and_lose_no_state():
    requests = Requests()
    assert [requests.start("a", b"1234"), requests.start("b", b"1234")] == [None, None]
    assert "the limit sequences." in requests.start("c", b"1").message
    assert "the limit sequence_bytes" in requests.finish(requests.take("a")[0], b"1234567").message
    assert requests.look("a") == b"1234"
    requests.finish(requests.take("b")[0], None)
    assert (requests.start("c", b"123456"), requests.look("b")) == (None, "It has ended.")


def test_only_an_idle_sequence_expires_and_a_failed_start_ends_the_earlier_one():
    requests = Requests()
    requests.start("idle", b"1")
    requests.start("busy", b"2")
    busy, _ = requests.take("busy")
    requests.now = 6
    assert "expired" in requests.look("idle")
    requests.tell(Leave(busy))
    requests.now = 10
    assert requests.look("busy") == b"2"
    requests.tell(Leave(requests.take("busy", is_start=True)[0]))
    assert "start failed" in requests.look("busy")


@pytest.mark.parametrize(
    "parameters",
    [
        *({"sequence_id": wrong} for wrong in (-1, 2**64, 1.5, True, [], "x" * 257)),
        {"sequence_id": 1, "sequence_start": "true"},
        {"sequence_id": 0, "sequence_end": True},
        {"sequence_start": True},
    ],
)
def test_bad_parameters_are_refused(parameters):
    with pytest.raises(InputError, match='"sequence_'):
        position_in(parameters)

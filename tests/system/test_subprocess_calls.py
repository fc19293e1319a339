"""The helper process, and the connection to it."""

import contextlib
import os
import resource
import socket
import time

import pytest

from sigserve.system.subprocess_calls import Helper, HelperDied

pytestmark = pytest.mark.usefixtures("cold_start")


def test_a_helper_works_and_keeps_its_time_limit_beside_many_open_connections():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1100):
            stack.enter_context(socket.socket())
        helper = stack.enter_context(contextlib.closing(Helper()))
        large = os.urandom(5_000_001)
        assert helper.call(bytes, large) == large
        assert helper.call(os.write, 1, b"a model may print") == 17
        with pytest.raises(HelperDied, match="did not finish") as caught:
            Helper(seconds=0.1).call(time.sleep, 60)
    with pytest.raises(ProcessLookupError):
        os.kill(caught.value.process, 0)


def test_a_closed_helper_leaves_no_process():
    with contextlib.closing(Helper()) as helper:
        process = helper.call(os.getpid)
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)

"""Share a round's callers among processes, each with an interpreter of its own."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from sigserve.errors import SigserveError
from sigserve.system.subprocess_calls import Helper, HelperDied
from sigserve.transports.load_generator.caller import Tally, Traffic
from sigserve.transports.load_generator.rounds import run_round


class LoadGenerator:
    """A process is started when a round first needs it, and kept until `close`."""

    def __init__(self, processes: int) -> None:
        self._helpers = [Helper(seconds=float("inf")) for _ in range(processes)]
        self._threads = ThreadPoolExecutor(processes, "sigserve-load")

    def run(self, traffic: Traffic, callers: int, seconds: float) -> list[Tally]:
        """The tally of each process."""
        helpers = self._helpers[:callers]
        shares = [len(range(number, callers, len(helpers))) for number in range(len(helpers))]
        running = [
            self._threads.submit(helper.call, run_round, traffic, share, seconds)
            for helper, share in zip(helpers, shares, strict=True)
        ]
        try:
            return [each.result() for each in running]
        except HelperDied as error:
            raise SigserveError(f"The load generator {error.reason}.") from error

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()
        self._threads.shutdown()

"""Keep a server under REST and gRPC load while all that can go wrong does: `python -m benchmarks.stress`.

Versions are swapped, half copied, corrupted and rolled out, the configuration is edited, a worker is killed,
and bad requests are sent. With --replicas, two servers share the store behind nginx, and are restarted in
turn. The exit status is 1 after a wrong answer, a failed request that was not on a killed worker, or growing
memory.
"""

import argparse
import contextlib
import itertools
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from benchmarks import stress_callers, stress_rollouts, stress_sites

MOST_GROWTH = 1.15
# A caller learns of a death when it next uses its connection, which under load is well within this.
NOTICE_SECONDS = 1.0


class Store:
    """Version n answers x + n. `oldest` and `newest` bound the versions that may answer now."""

    def __init__(self, folder, megabytes=4):
        self._megabytes = megabytes
        self.base, self._staging = folder / "models/m", folder / "staging"
        self.base.mkdir(parents=True)
        self.good, self.oldest, self.newest, self._numbers = set(), 1, 0, itertools.count(1)
        self.barred = frozenset()
        """Those that a rollout keeps from answering."""
        self.add(os.rename)

    def write(self, number):
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            x, table = (
                v1.placeholder("float32", [None]),
                v1.Variable(v1.fill([self._megabytes << 18], float(number))),
            )
            y = x + v1.gather(table, v1.cast(x, "int32"))
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(self._staging), {"x": x}, {"y": y})
        return self._staging

    def add(self, copy, is_barred=False):
        self.good.add(number := next(self._numbers))
        if is_barred:
            self.barred |= {number}
        self.newest = number
        copy(self.write(number), self.base / str(number))
        shutil.rmtree(self._staging, ignore_errors=True)

    def add_corrupt(self):
        folder = self.write(number := next(self._numbers))
        damaged = random.choice([folder / "saved_model.pb", *folder.glob("variables/*")])
        data = damaged.read_bytes()
        damaged.write_bytes(
            data[: len(data) // 2] + (bytes(len(data) - len(data) // 2) if ".data-" in damaged.name else b"")
        )
        folder.rename(self.base / str(number))

    def retire_earlier(self):
        self.oldest = self.newest
        for folder in self.base.iterdir():
            if int(folder.name) < self.newest:
                shutil.rmtree(folder)


def copy_slowly(source, target):
    """Each file is left half written for longer than a server waits before it reads a version."""
    for file in sorted(path for path in source.rglob("*") if path.is_file()):
        data, copy = file.read_bytes(), target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data[: len(data) // 2])
        time.sleep(1)
        copy.write_bytes(data)


def run(seconds, site, store):
    def swap(copy):
        store.add(copy)
        deadline = time.monotonic() + 180
        while site.available() != {store.newest}:
            if time.monotonic() > deadline:
                raise RuntimeError(f"Version {store.newest} did not take over.")
            time.sleep(0.1)
        store.retire_earlier()

    def corrupt():
        store.add_corrupt()
        time.sleep(2)

    events = {
        "swaps": lambda: swap(os.rename),
        "corrupt versions": corrupt,
        "kills or restarts": site.disrupt,
        "half copies": lambda: swap(copy_slowly),
        "configuration edits": site.edit,
        "rollouts": lambda: stress_rollouts.roll_out(site, store),
    }
    done, counts, memory = threading.Event(), dict.fromkeys(events, 0), []
    callers = stress_callers.start(site, store, done)
    started = time.monotonic()
    try:
        while not memory or time.monotonic() - started < seconds:
            for name, event in events.items():
                event()
                counts[name] += 1
            memory.append(site.megabytes())
    finally:
        done.set()
        for caller in callers:
            caller.join()
    print(
        f"{time.monotonic() - started:.0f} s: "
        + ", ".join(f"{count} {name}" for name, count in counts.items())
    )
    return judge(callers, site.kills, memory)


def judge(callers, kills, memory):
    faults = []
    for kind, group in itertools.groupby(callers, lambda caller: caller.kind):
        answered = excused = 0
        for caller in group:
            answered += caller.answered
            faults += caller.wrong + [f"A {kind} caller was never answered."] * (not caller.answered)
            for began, ended, error in caller.failed:
                is_excused = any(
                    began - NOTICE_SECONDS <= kill <= ended for kill in kills
                ) and caller.is_cut_off(error)
                excused += is_excused
                faults += [f"{kind}: {error}"] * (not is_excused)
        print(f"{kind}: {answered:,} answered, {excused} cut off with a killed worker")
    if len(memory) >= 8:
        _, early, _, late = map(statistics.median, np.array_split(memory, 4))
        print(f"Resident memory: {early:,.0f} MB in the second quarter, {late:,.0f} MB in the last")
        faults += ["Memory has grown."] * bool(late > early * MOST_GROWTH)
    print(*(f"Fault: {fault}"[:400] for fault in faults[:20]), f"{len(faults)} faults", sep="\n")
    return int(bool(faults))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="each kind of event happens at least once")
    parser.add_argument("--replicas", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        os.environ.setdefault("SIGSERVE_CACHE_DIR", f"{scratch}/cache")
        os.environ.update(SIGSERVE_STATE_DIR=f"{scratch}/state", SIGSERVE_ADMIN_TOKEN=stress_rollouts.TOKEN)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        store, log = Store(folder), stack.enter_context((folder / "log").open("ab"))
        site = (stress_sites.Replicas if given.replicas else stress_sites.Workers)(stack, folder, log)
        status = 1
        try:
            return (status := run(given.seconds, site, store))
        finally:
            if status:
                print((folder / "log").read_text()[-6000:], file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())

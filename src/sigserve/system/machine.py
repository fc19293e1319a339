"""The processors and memory that this process may really use, which a container limits."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
import struct
import sys
import time
from pathlib import Path

_UNITS = "BKMGT"
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # a system call that few C libraries have a function for
_SHORT_SLICE_NANOSECONDS = 300_000


def _words(*paths: str) -> list[str]:
    try:
        return [word for path in paths for word in Path(path).read_text().split()]
    except OSError:
        return []


@functools.cache
def cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Time and period, from cgroups v2 or else v1. With no limit, the first is "max" or -1.
    quota = _words("/sys/fs/cgroup/cpu.max") or _words(
        "/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"
    )
    if len(quota) == 2 and all(map(str.isdecimal, quota)):
        return min(count, math.ceil(int(quota[0]) / int(quota[1])))
    return count


def memory_bytes() -> int | None:
    limits = _words("/sys/fs/cgroup/memory.max") + _words("/sys/fs/cgroup/memory/memory.limit_in_bytes")
    sizes = [int(limit) for limit in limits if limit.isdecimal()]
    if sys.platform == "linux":
        with contextlib.suppress(ValueError, OSError):
            sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    else:
        import psutil

        sizes.append(psutil.virtual_memory().total)
    return min(sizes, default=None)


def resident_bytes(process: int) -> int:
    """0 where the system does not tell."""
    if sys.platform == "linux":
        pages = _words(f"/proc/{process}/statm")
        return int(pages[1]) * os.sysconf("SC_PAGE_SIZE") if pages else 0
    import psutil

    try:
        return int(psutil.Process(process).memory_info().rss)
    except psutil.Error:
        return 0


def busy_seconds() -> float:
    """How long this thread has computed. Linux also tells how long it has waited for a processor to do so."""
    nanoseconds = _words("/proc/thread-self/schedstat")
    return time.thread_time() + (int(nanoseconds[1]) / 1e9 if nanoseconds else 0)


def processor() -> str:
    """Its make and instruction sets, which decide what kernels an engine picks."""
    import platform

    with contextlib.suppress(OSError):
        lines = re.findall(
            r"(?m)^(?:model name|flags|Features|CPU part)\s*:.*", Path("/proc/cpuinfo").read_text()
        )
        return "\n".join([platform.machine(), *sorted(set(lines))])
    return f"{platform.machine()} {platform.processor()}"


def return_free_memory() -> None:
    """The C library keeps what was freed for later use, until it is told to give it back."""
    import ctypes
    import gc

    gc.collect()
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def prefer_quick_wakeups() -> None:
    """Let this thread interrupt a busy one as soon as it has work. Its share of the processor stays the same.

    From 6.12, Linux does that for a thread that asks for short time slices. Elsewhere this does nothing.
    """
    if sys.platform == "linux":
        import ctypes

        number = _SCHED_SETATTR.get(os.uname().machine)
        if number and os.sched_getscheduler(0) == os.SCHED_OTHER:
            # A `struct sched_attr`. Its one flag keeps new threads from inheriting the slice.
            fields = (48, os.SCHED_OTHER, 1, os.nice(0), 0, _SHORT_SLICE_NANOSECONDS, 0, 0)
            ctypes.CDLL(None).syscall(number, 0, struct.pack("IIQiIQQQ", *fields), 0)


def parse_size(text: str) -> int:
    """`512`, `64k`, `1.5 GB` or `2GiB`, all in powers of 1024. Raises ValueError."""
    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?(?:([KMGT])I?)?B?", text.strip().upper())
    if not found:
        raise ValueError(f'"{text[:40]}" is not a size. Write it like 512MB or 2GB.')
    return int(float(found[1]) * 1024 ** _UNITS.index(found[2] or "B"))


def allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = min(hard, 65536) if hard > 0 else 10240
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))

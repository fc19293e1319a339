"""What `bench` found. These are the fields of `bench --json`."""

from __future__ import annotations

from dataclasses import dataclass

from sigserve.engines.profiling.profile import Profile


@dataclass(frozen=True, kw_only=True)
class Latency:
    """Of the requests that were answered, as the caller saw it, in milliseconds."""

    mean: float
    p50: float
    p90: float
    p95: float
    p99: float
    max: float


@dataclass(frozen=True, kw_only=True)
class StageShares:
    """The server's own account of the mean request. The four shares add up to 1."""

    milliseconds: float
    decode: float
    queue: float
    engine: float
    encode: float
    batch_rows: float
    """The mean number of rows in a call of the engine."""
    requests: int
    """How many requests the server counted meanwhile, from anybody."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The requests that failed in one way."""

    kind: str
    requests: int
    message: str
    """That of the first."""


@dataclass(frozen=True, kw_only=True)
class Level:
    """One number of callers."""

    concurrency: int
    seconds: float
    answered: int
    failed: int
    requests_a_second: float
    """Answers only."""
    latency: Latency | None
    """None if nothing was answered."""
    stages: StageShares | None
    """None if the server has no statistics."""
    failures: tuple[Failure, ...]
    client_busy: float
    """The share of the time in which the busiest process of the load generator had work to do."""
    client_was_limit: bool


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The result of `bench`."""

    target: str
    protocol: str
    """Either "rest" or "grpc"."""
    engine: str | None
    """The engine that served. None for a URL, like `device`."""
    device: str | None
    requests: str
    """What was sent, in words."""
    levels: tuple[Level, ...]
    profile: Profile | None
    notes: tuple[str, ...]

    @property
    def best(self) -> Level:
        """The level with the highest rate."""
        return max(self.levels, key=lambda level: level.requests_a_second)

    @property
    def failed(self) -> int:
        return sum(level.failed for level in self.levels)

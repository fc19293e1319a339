"""How a server behaves, whichever command line started it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sigserve.doctor.overrides import Overrides
from sigserve.engines import names
from sigserve.formats.rollout_plan import Plan
from sigserve.protos.serving import ConfigProto
from sigserve.serving.limits import Limits
from sigserve.system import machine

CPUS = machine.cpus()


@dataclass(frozen=True)
class BatchSettings:
    """The stock batcher's parameters. Sizes count rows. The defaults are the stock server's."""

    largest_request: int = 1000
    largest_batch: int = 1000
    wait: float = 0.0
    queued_batches: int = 10
    threads: int = CPUS
    pool_name: str = "model_server_batch_threads"
    allowed_sizes: tuple[int, ...] = ()
    pads: bool = False
    splits: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the flags chose, apart from where the server listens. Times are in seconds."""

    overrides: Overrides = field(default_factory=Overrides)
    is_drop_in: bool = False
    """Look for models, and name their signatures, only as the stock server does."""
    scan_period: float = 1.0
    load_retries: int = 0
    retry_pause: float = 60.0
    load_threads: int = 1
    run_threads: int = 4 * CPUS
    allows_early_labels: bool = False
    roots: tuple[str, ...] = ()
    """Folders and store URLs that callers may have models loaded from. The drop-in adds its base paths."""
    engine: str = names.AUTO
    device: str = names.AUTO
    workers: int = 1
    max_memory: int | None = None
    """For the models of all workers together."""
    settle_seconds: float = 0.5
    """How long a version's files must have stayed the same before it is read."""
    refuses_breaking_changes: bool = False
    hooks: Mapping[str, str] = field(default_factory=dict)
    """Modules, by the name of their model."""
    rollouts: Mapping[str, Plan] = field(default_factory=dict)
    """By the name of their model. That under "" is for every other model."""
    limits: Limits = field(default_factory=Limits)
    warmup_rounds: int = 1
    prefers_tflite: bool = False
    session_config: ConfigProto | None = None
    batching: BatchSettings | None = None
    batching_per_model: bool = False
    checks_method_name: bool = False
    uses_tensor_content: bool = False

    @property
    def engine_threads(self) -> int:
        chosen = self.session_config.intra_op_parallelism_threads if self.session_config else 0
        return min(chosen, CPUS) or max(CPUS // self.workers, 1)

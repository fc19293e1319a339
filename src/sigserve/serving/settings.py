"""How a server behaves, whichever command line started it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from sigserve.doctor.overrides import Overrides

CPUS = os.cpu_count() or 1


@dataclass(frozen=True)
class BatchSettings:
    """Sizes count rows. The defaults are the stock server's."""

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
    overrides: Overrides = field(default_factory=Overrides)
    is_drop_in: bool = False
    """Look for models, and name their signatures, only as the stock server does."""
    scan_period: float = 1.0
    load_retries: int = 0
    retry_pause: float = 60.0
    load_threads: int = 1
    run_threads: int = 4 * CPUS
    allows_early_labels: bool = False
    allows_reload: bool = True
    warmup_rounds: int = 1
    prefers_tflite: bool = False
    session_config: Any = None
    batching: BatchSettings | None = None
    batching_per_model: bool = False
    checks_method_name: bool = False
    uses_tensor_content: bool = False

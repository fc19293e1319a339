"""What the trials of the engines found for a model, and which engine that gives each batch size."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field

from sigserve.engines import names
from sigserve.engines.selection.verification import BOUNDS

Contents = dict[str, bytes]
"""Converted models, by their names in the cache."""
# A second engine means a second copy of the weights, and any engine means a risk, so each must earn it.
_WORTH_A_COPY = 1.3
_WORTH_A_SWITCH = 1.1


def content_key(content: bytes) -> str:
    return f"engine-{hashlib.sha256(content).hexdigest()[:32]}"


@dataclass
class Candidate:
    """One engine with one number of threads, and how it did in its trial."""

    engine: str
    threads: int = 0
    """0 for TensorFlow as it loads the model."""
    seconds: dict[int, float] = field(default_factory=dict)
    """By the number of rows. It is empty for one that was refused, and `note` says why."""
    error: float = 0.0
    """The largest difference from TensorFlow on ordinary inputs."""
    bound: float = 0.0
    """Inputs with a value of greater magnitude go to TensorFlow."""
    note: str = ""
    content: str = ""
    """The name of the converted model in the cache."""
    gpu: str = ""
    """The provider that runs it; empty on the processor."""
    best_rows: int = 0
    """On a GPU, the smallest batch that comes near its highest rate."""
    rows_a_second: float = 0.0
    """In batches of that size."""
    is_out_of_memory: bool = False

    @property
    def restriction(self) -> str:
        if 0 < self.bound < BOUNDS[-1]:
            return f"Inputs with a value beyond {self.bound:g} go to TensorFlow."
        return ""


@dataclass
class SignaturePlan:
    """The trials of one signature."""

    key: str
    shapes: list[list[int]] = field(default_factory=list)
    """Of each input of the engines, with -1 for a free size."""
    verified: list[list[list[int]]] = field(default_factory=list)
    """The shapes of input, less their first axis, that were tried."""
    candidates: list[Candidate] = field(default_factory=list)
    """TensorFlow first."""
    note: str = ""
    """Why no other engine was tried."""
    has_ties: bool = False
    """The converted models have one more output, which flags the rows that lie near a tie."""
    split: str = ""
    """If the engines run only the numeric core: the name in the cache of what TensorFlow runs around it."""
    split_note: str = ""
    """What that is, in a sentence."""

    def shared_by(self, callers: int) -> SignaturePlan:
        """For callers that each keep a processor busy, where an engine's own threads only get in the way."""
        if callers == 1:
            return self
        single = [
            dataclasses.replace(each, seconds={rows: time / callers for rows, time in each.seconds.items()})
            for each in self.candidates[1:]
            if each.threads == 1 and not each.gpu
        ]
        on_gpu = [each for each in self.candidates if each.gpu]
        return dataclasses.replace(self, candidates=self.candidates[:1] + single + on_gpu)

    def tiers_on(self, device: str, engine: str, rows: int | None = None) -> list[tuple[int, Candidate]]:
        """As `tiers`. A GPU that was asked for gets every call, unless it was refused."""
        on_gpu = [each for each in self.candidates if each.gpu and each.seconds]
        if device != names.GPU or not on_gpu:
            return self.tiers(engine, rows)
        return [(0, max(on_gpu, key=lambda each: each.rows_a_second))]

    @property
    def smallest_shapes(self) -> list[list[int]]:
        """Of an input of one row that was verified."""
        pairs = zip(self.shapes, self.verified[0], strict=True)
        return [[max(shape[0], 1), *rest] if shape else [] for shape, rest in pairs]

    def tiers(self, engine: str, rows: int | None = None) -> list[tuple[int, Candidate]]:
        """The fewest rows for which each candidate is used. With `rows`, only the best for that many."""
        if not self.candidates:
            return []
        reference, *others = self.candidates
        usable = [each for each in others if each.seconds and engine in (names.AUTO, each.engine)]
        sizes = sorted(reference.seconds)
        if rows is not None:
            sizes = [size for size in sizes if size < 4 * rows][-1:] or sizes[:1]
        tiers: list[tuple[int, Candidate]] = []
        for size in sizes:
            able = [each for each in usable if size in each.seconds]
            best = min(able, key=lambda each: _cost(each, size), default=reference)
            if engine == names.AUTO and _cost(best, size) * _WORTH_A_SWITCH > reference.seconds[size]:
                best = reference
            if not tiers:
                tiers.append((0, best))
                continue
            is_much_faster = _cost(best, size) * _WORTH_A_COPY < _cost(tiers[-1][1], size)
            # At most two converted copies are loaded. TensorFlow is there in any case.
            if is_much_faster and (len(tiers) == 1 or best is reference):
                tiers.append((size // 2, best))
        return tiers

    def speed_up(self, candidate: Candidate) -> float:
        size = min(candidate.seconds)
        return self.candidates[0].seconds[size] / candidate.seconds[size]


def _cost(candidate: Candidate, rows: int) -> float:
    seconds = candidate.seconds.get(rows, float("inf"))
    # More threads take processors from other requests, and must be woken after a pause.
    return seconds * 1.15 + 2e-4 if candidate.threads > 1 else seconds


@dataclass
class Plan:
    """The trials of a whole model, as the cache keeps them."""

    signatures: list[SignaturePlan] = field(default_factory=list)
    note: str = ""
    """Why the whole model stays on TensorFlow."""

    @property
    def memory_note(self) -> str:
        """What a trial said if no GPU had the memory for a signature. One may have it the next time."""
        for signature in self.signatures:
            full = [each for each in signature.candidates if each.is_out_of_memory]
            if full and not any(each.gpu and each.seconds for each in signature.candidates):
                return full[0].note
        return ""

    def dump(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @classmethod
    def load(cls, data: bytes) -> Plan:
        stored = json.loads(data)
        for signature in stored["signatures"]:
            for each in signature["candidates"]:
                each["seconds"] = {int(rows): seconds for rows, seconds in each["seconds"].items()}
            signature["candidates"] = [Candidate(**each) for each in signature["candidates"]]
        return cls([SignaturePlan(**each) for each in stored["signatures"]], stored["note"])

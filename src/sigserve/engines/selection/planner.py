"""Get a model's plan: from the cache, or else by trying the engines in the helper process."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sigserve.analysis import purity
from sigserve.codecs.arrays import Array
from sigserve.engines import names, registry
from sigserve.engines.gpu import finding
from sigserve.engines.gpu.providers import PROVIDERS
from sigserve.engines.selection.plan import Contents, Plan, SignaturePlan
from sigserve.engines.selection.portable import Portable, content_name
from sigserve.engines.splitting import operations
from sigserve.errors import InputError
from sigserve.model.model import Model, OnnxForm, Traits
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.probing import warmup
from sigserve.probing.probes import Feeds, fetches_of
from sigserve.protos.serving import ConfigProto
from sigserve.system import cache, machine
from sigserve.system.subprocess_calls import Helper, HelperDied

Examples = Mapping[str, Sequence[Feeds]]
_LIBRARIES = ("tensorflow", "numpy", "keras", "tf-keras")
_SETTINGS = ("TF_ENABLE_ONEDNN_OPTS", "CUDA_VISIBLE_DEVICES")
_MOST_SIGNATURES = 4
_MOST_WEIGHT_BYTES = 2**31 - 2**26  # a frozen graph is one protobuf message


def _size_setting(name: str, default: int) -> int:
    try:
        return machine.parse_size(os.environ[name]) if os.environ.get(name) else default
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error


def converting_helper(yields: bool) -> Helper:
    seconds = os.environ.get("SIGSERVE_CONVERT_SECONDS") or "600"
    if not seconds.replace(".", "", 1).isdecimal():
        raise InputError(f'SIGSERVE_CONVERT_SECONDS is "{seconds[:40]}", which is no number of seconds.')
    memory = _size_setting("SIGSERVE_CONVERT_MEMORY", (machine.memory_bytes() or 2**33) // 2)
    return Helper(float(seconds), memory, yields)


def trim_cache() -> None:
    cache.trim(_size_setting("SIGSERVE_CACHE_SIZE", 4 * 2**30))


def _version(package: str) -> str:
    from importlib import metadata  # it is slow to import, and a converted model has no plan

    try:
        return metadata.version(package) if package else ""
    except metadata.PackageNotFoundError:
        return ""


@functools.cache
def environment() -> str:
    """All that a result depends on, other than the model."""

    of_engines = [package for name in registry.ENGINES for package in registry.engine_named(name).packages]
    versions = [_version(package) for package in (*_LIBRARIES, *of_engines)]
    settings = list(map(os.environ.get, _SETTINGS))
    return repr((cache.code_digest(), versions, machine.processor(), settings))


def cache_name(kind: str, *parts: object) -> str:
    return f"{kind}-{hashlib.sha256(repr((environment(), parts)).encode()).hexdigest()[:32]}"


@dataclass
class Planned:
    """A plan, with the converted models that it names."""

    plan: Plan
    contents: dict[str, bytes] = field(default_factory=dict)
    """Converted models that are at hand. The rest are in the cache."""
    is_stored: bool = True


class Planner:
    """Decides which signatures of a model are worth trying, and has them tried once."""

    def __init__(self, model: Model, threads: int, device: str = names.AUTO) -> None:
        self._model, self._threads, self.device = model, threads, device
        self.gpus = {gpu.provider: gpu for gpu in finding.gpus_for(device)}
        self._config = finding.session_config(device)
        examples = warmup.examples(model)
        self._forms = model.onnx_forms() if self.gpus else {}
        self._whole_note = "" if self._forms else _why_not_at_all(model)
        self._notes: dict[str, str] = {}
        self._examples: dict[str, Sequence[Feeds]] = {}
        seen = set()
        for key in sorted(model.signatures, key=lambda key: key != DEFAULT_KEY):
            signature = model.signatures[key]
            binding = (
                frozenset(spec.tensor for spec in signature.dense_inputs.values()),
                fetches_of(signature),
            )
            if key in model.broken_signatures or binding in seen:
                continue
            seen.add(binding)
            if note := _why_not(model, signature, len(self._examples)) or self._why_no_form(key):
                self._notes[key] = note
            else:
                self._examples[key] = examples.get(key, ())

    def _why_no_form(self, key: str) -> str:
        """Why a signature of a model that is converted already stays on the processor."""
        if not self._forms:
            return ""
        if key not in self._forms:
            return "It has no ONNX file, which is what a GPU runs."
        traits = self._model.traits.get(key, Traits())
        if traits.is_random:
            return "It is random, so the answers of a GPU cannot be verified."
        return "It has a loop, which could not be stopped on a GPU." if traits.may_never_finish else ""

    @functools.cached_property
    def name(self) -> str:
        given = [
            (key, tensor, value.shape, _digest(value))
            for key, calls in self._examples.items()
            for feeds in calls
            for tensor, value in feeds.items()
        ]
        gpus = [(gpu, _version(PROVIDERS[key].package)) for key, gpu in self.gpus.items()]
        return cache_name("plan", content_name(self._model), self._threads, given, gpus, bool(self._config))

    def known(self) -> Planned | None:
        """The plan, if it takes no trial to have it."""
        if self._whole_note or not self._examples:
            return Planned(self._completed(Plan(note=self._whole_note)))
        stored = cache.read(self.name)
        return None if stored is None else Planned(Plan.load(stored))

    def try_engines(self, helper: Helper, stale: Planned | None = None) -> Planned:
        """`stale` is a cached plan that will not do, as when its converted model has been lost."""
        with cache.computing(self.name):
            if (planned := self.known()) and (planned != stale or self._whole_note or not self._examples):
                return planned
            planned = self._in_helper(helper)
            if planned.is_stored:
                entries = {**planned.contents, self.name: planned.plan.dump()}
                planned.is_stored = all(cache.write(name, content) for name, content in entries.items())
                trim_cache()
            return planned

    def _in_helper(self, helper: Helper) -> Planned:
        excluded: dict[str, str] = {}
        is_lasting = True
        while True:  # an engine that takes the helper down is left out of the next attempt
            try:
                plan, contents = self._tried(helper, excluded)
                # A model that TensorFlow did not load may have been replaced on disk meanwhile.
                return Planned(
                    self._completed(plan), contents, is_lasting and not (plan.note or plan.memory_note)
                )
            except HelperDied as error:
                is_lasting &= error.is_crash
                if error.stage not in (*registry.ENGINES, *self.gpus):
                    return Planned(
                        Plan(note=f"The helper that tries other engines {error.reason}."), {}, is_lasting
                    )
                excluded[error.stage] = f"Its conversion or trial {error.reason}."

    def _tried(self, helper: Helper, excluded: Mapping[str, str]) -> tuple[Plan, Contents]:
        portable, gpus = Portable(self._model), list(self.gpus.values())
        if self._forms:
            return helper.call(_try_file, portable, self._examples, self._forms, excluded, gpus)
        return helper.call(
            _try_engines, portable, self._examples, self._threads, excluded, gpus, self._config
        )

    def _completed(self, plan: Plan) -> Plan:
        plan.signatures += [SignaturePlan(key, note=note) for key, note in self._notes.items()]
        return plan

    def forbid(self, note: str) -> None:
        """Keep this model on TensorFlow from now on, in every process that shares the cache."""
        cache.write(f"{self.name}.forbidden", note.encode(errors="replace"))

    def why_forbidden(self) -> str:
        return (cache.read(f"{self.name}.forbidden") or b"").decode()


def _try_engines(
    portable: Portable,
    examples: Examples,
    threads: int,
    excluded: Mapping[str, str],
    gpus: Sequence[finding.Gpu],
    config: ConfigProto | None,
) -> tuple[Plan, dict[str, bytes]]:
    """Only the helper process pays for importing the trials."""
    from sigserve.engines.selection.trials import try_engines

    return try_engines(portable, examples, threads, excluded, gpus, config)


def _try_file(
    portable: Portable,
    examples: Examples,
    forms: Mapping[str, OnnxForm],
    excluded: Mapping[str, str],
    gpus: Sequence[finding.Gpu],
) -> tuple[Plan, Contents]:
    from sigserve.engines.selection.file_trials import try_file

    return try_file(portable, examples, forms, excluded, gpus)


def _digest(value: Array) -> bytes:
    """The bytes of an array of strings are only their addresses."""
    return hashlib.sha256(
        repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    ).digest()


def _why_not_at_all(model: Model) -> str:
    if model.engine:
        return f"It is converted already, and {registry.engine_named(model.engine).title} runs it."
    if purity.holds_state(model):
        return "Calls change the model's state, which must stay in one place."
    if model.checkpoint and sum(file.stat().st_size for file in model.checkpoint.files) > _MOST_WEIGHT_BYTES:
        return "Its weights are too large for the converters, which take up to 2 GB."
    return ""


def _why_not(model: Model, signature: Signature, earlier: int) -> str:
    if (other := operations.first_not_plain(signature)) and not operations.has_core(model, signature):
        return f"It takes or gives {other.describe()}, and has no numeric core for another engine to run."
    fed = {spec.tensor for spec in signature.dense_inputs.values()}
    if not fed or len(fed) < len(signature.dense_inputs):
        return "It has no inputs of its own to verify with."
    if earlier >= _MOST_SIGNATURES:
        return f"Only {_MOST_SIGNATURES} signatures of a model are converted."
    return ""

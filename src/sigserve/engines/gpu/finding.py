"""Which GPUs `--device` may use here. A machine without a provider or a device file starts no process."""

from __future__ import annotations

import contextlib
import functools
import logging
from typing import TYPE_CHECKING, NamedTuple

from sigserve.engines import names
from sigserve.engines.gpu.adapters import Adapter
from sigserve.engines.gpu.providers import PROVIDERS
from sigserve.errors import Code, InputError
from sigserve.system.installation import has_tensorflow

if TYPE_CHECKING:
    from sigserve.protos.serving import ConfigProto

log = logging.getLogger("sigserve")
SOFTWARE_VARIABLE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
_PROBE_SECONDS = 120.0
_WHAT_TO_INSTALL = (
    'For any GPU with a Vulkan, Direct3D 12 or Metal driver: pip install "onnxruntime-ep-webgpu". For '
    'NVIDIA\'s with CUDA: pip uninstall onnxruntime, then pip install "onnxruntime-gpu[cuda,cudnn]". '
    "With --device auto, the model runs on the processor."
)


class Gpu(NamedTuple):
    """A device that a provider has been seen to open."""

    provider: str
    adapter: Adapter

    @property
    def device(self) -> str:
        return names.SOFTWARE if self.adapter.is_software else PROVIDERS[self.provider].device

    @property
    def title(self) -> str:
        provider = PROVIDERS[self.provider].title
        if self.device == names.SOFTWARE:
            return f"{self.adapter.name}, a software adapter on the processor ({provider})"
        if self.device == names.CORE_ML:
            return f"{provider}, which chooses between the GPU and the processor"
        return f"{self.adapter.name} ({provider})"


def gpus_for(device: str) -> tuple[Gpu, ...]:
    """Raises InputError if `device` is "gpu" and there is none. Only then does a software adapter count."""
    if device == names.CPU:
        return ()
    is_required = device == names.GPU
    probed = {
        key: _probed(key)
        for key, provider in PROVIDERS.items()
        if (is_required or provider.may_have_hardware()) and provider.is_installed()
    }
    found = tuple(each for each in probed.values() if isinstance(each, Gpu))
    hardware = tuple(each for each in found if not each.adapter.is_software)
    if hardware or (found and is_required):
        return hardware or found
    reasons = " ".join(
        f"{PROVIDERS[key].title}: {why}" for key, why in probed.items() if isinstance(why, str)
    )
    if not is_required:
        _say_once(reasons)
        return ()
    cause = reasons or "ONNX Runtime has no provider for one."
    raise InputError(f"--device gpu finds no GPU. {cause}\n{_WHAT_TO_INSTALL}", Code.FAILED_PRECONDITION)


def session_config(device: str, config: ConfigProto | None = None) -> ConfigProto | None:
    """For TensorFlow, which takes any GPU that it can unless the device is "cpu"."""
    if device != names.CPU or not (PROVIDERS["cuda"].may_have_hardware() and has_tensorflow()):
        return config
    from sigserve.protos.serving import ConfigProto

    limited = ConfigProto.FromString(config.SerializeToString() if config else b"")
    limited.device_count["GPU"] = 0
    return limited


@functools.cache
def _say_once(reasons: str) -> None:
    if reasons:
        log.info("No GPU is used. %s", reasons)


@functools.cache
def _probed(provider: str) -> Gpu | str:
    """Or why there is none. A driver may crash, and one that has started does not survive a fork."""
    from sigserve.system.subprocess_calls import Helper, HelperDied  # most machines never come here

    with contextlib.closing(Helper(_PROBE_SECONDS)) as helper:
        try:
            return helper.call(_probe, provider)
        except HelperDied as error:
            return f"The process that looked for it {error.reason}."


def _probe(provider: str) -> Gpu | str:
    from sigserve.engines.gpu.sessions import probe

    return probe(provider)

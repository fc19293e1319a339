"""Ask the drivers which devices there are, since ONNX Runtime does not say which one it has opened.

This starts a driver, so it runs in a helper process.
"""

from __future__ import annotations

import ctypes
import platform
import struct
import sys
from typing import NamedTuple

# VkPhysicalDeviceProperties begins with the versions of the API and the driver, two ids, a type and a name.
_VULKAN_PROPERTIES = struct.Struct("5I256s")
_VULKAN_PROPERTIES_BYTES = 1024
_VULKAN_INSTANCE_INFO = struct.pack("I", 1).ljust(64, b"\0")  # its type tag, and no layers or extensions
_VULKAN_HARDWARE = (2, 1, 3)  # discrete, integrated and virtual, in the order in which WebGPU prefers them


class Adapter(NamedTuple):
    """A device, in its driver's words."""

    name: str
    driver: str
    is_software: bool = False


class NoAdapter(Exception):
    """The message is a sentence that says what is missing."""


def cuda() -> Adapter:
    """The first that CUDA_VISIBLE_DEVICES leaves."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise NoAdapter("NVIDIA's driver is not installed. A container needs `--gpus all`.") from error
    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if code := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        raise NoAdapter(f"NVIDIA's driver offers no GPU (CUDA error {code}). See CUDA_VISIBLE_DEVICES.")
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return Adapter(name.value.decode(errors="replace"), str(version.value))


def webgpu() -> Adapter:
    """On Linux, WebGPU takes a software driver without a word if no other works."""
    if sys.platform != "linux":
        return of_system()
    found = _vulkan_devices()
    for wanted in _VULKAN_HARDWARE:
        for kind, adapter in found:
            if kind == wanted:
                return adapter
    if not found:
        raise NoAdapter("No Vulkan driver offers a device. Install the one for your GPU.")
    return found[0][1]


def of_system() -> Adapter:
    return Adapter("the system's default adapter", platform.platform())


def _vulkan_devices() -> list[tuple[int, Adapter]]:
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError as error:
        raise NoAdapter("Vulkan's loader is not installed. On Debian, that is libvulkan1.") from error
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(_VULKAN_INSTANCE_INFO, None, ctypes.byref(instance)):
        return []
    handles = (ctypes.c_void_p * 32)()
    count = ctypes.c_uint32(len(handles))
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
        count.value = 0
    found = []
    for handle in handles[: count.value]:
        properties = ctypes.create_string_buffer(_VULKAN_PROPERTIES_BYTES)
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        _, driver, _, _, kind, padded = _VULKAN_PROPERTIES.unpack_from(properties)
        name = padded.partition(b"\0")[0].decode(errors="replace")
        found.append((kind, Adapter(name, str(driver), is_software=kind not in _VULKAN_HARDWARE)))
    vulkan.vkDestroyInstance(instance, None)
    return found

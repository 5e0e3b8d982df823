"""Finds OpenCL devices, and picks the one that the user means."""

from __future__ import annotations

import re

import pyopencl as cl

from armpy_cl.device.caches import protect_pocl
from armpy_core import BackendError, InputError

_CURE = (
    'Install your GPU\'s OpenCL driver, or a CPU driver: `pip install "armpy-cl[pocl]"` on x86-64 Linux, '
    "or the system package pocl-opencl-icd."
)


def devices() -> list[cl.Device]:
    """All usable devices, the best first: GPUs before CPUs, and a newer driver before an older."""
    protect_pocl()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if not platforms:
        raise BackendError(f"there is no OpenCL driver: no .icd file names one that loads. {_CURE}")
    found = [device for platform in platforms for device in _devices_of(platform)]
    if not found:
        names = ", ".join(platform.name for platform in platforms)
        hint = " Mesa's Rusticl also needs RUSTICL_ENABLE set to a driver's name." * (
            "rusticl" in names.lower()
        )
        raise BackendError(f"no OpenCL platform has a device (platforms: {names}). {_CURE}{hint}")
    return sorted(found, key=_merit, reverse=True)


def choose(wanted: object) -> cl.Device:
    """`wanted` is None, "gpu", "cpu", an index into `devices()`, or part of a name."""
    if not (wanted is None or type(wanted) in (int, str)):
        raise InputError(f"the option 'device' is 'gpu', 'cpu', an index or part of a name, not {wanted!r}")
    available = devices()
    for i, device in enumerate(available):
        if wanted is None or str(wanted) == str(i):
            return device
        if isinstance(wanted, str) and not wanted.isdecimal():
            by_kind = wanted.lower() in ("gpu", "cpu")
            if wanted.lower() in (kind(device) if by_kind else describe(device)).lower():
                return device
    listed = "; ".join(f"{i}: {describe(device)}" for i, device in enumerate(available))
    raise BackendError(f"no OpenCL device matches {wanted!r}. There are: {listed}")


def kind(device: cl.Device) -> str:
    if device.type & cl.device_type.GPU:
        return "GPU"
    return "CPU" if device.type & cl.device_type.CPU else "accelerator"


def describe(device: cl.Device) -> str:
    driver = f"{device.platform.name.strip()} {device.driver_version.strip()}"
    return f"{device.name.strip()} ({kind(device)}, {driver})"


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return [device for device in platform.get_devices() if device.available and device.compiler_available]
    except cl.Error:
        return []


def _merit(device: cl.Device) -> tuple[int, bool, int, list[int]]:
    # Mesa's software rasteriser is a device too, and far slower than a driver made for CPUs.
    rank = 0 if "llvmpipe" in device.name else 1 if kind(device) == "CPU" else 2
    size = device.max_compute_units * device.max_clock_frequency if rank == 2 else 0
    return (
        rank,
        not device.host_unified_memory,
        size,
        [int(n) for n in re.findall(r"\d+", device.driver_version)[:2]],
    )

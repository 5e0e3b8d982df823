"""Finds OpenCL devices, and picks the one that the user means."""

from __future__ import annotations

import os
import platform as host
import re
import shutil
from contextlib import suppress
from ctypes import byref, c_uint

import pyopencl as cl

from armpy_cl.device import pinning, pocl
from armpy_cl.device.library import library
from armpy_core import BackendError, InputError


class NoDriver(BackendError):
    pass


def devices() -> list[cl.Device]:
    """All usable devices, the best first: GPUs before CPUs, and a newer driver before an older."""
    pocl.cache_folder()
    with pinning.marking_new_threads():
        platforms = _platforms()
        found = [device for platform in platforms for device in _devices_of(platform)]
    # A driver that is registered twice lists its device twice.
    pinning.pin(pools=len(set(filter(pocl.drives, found))))
    if not found:
        names = ", ".join(platform.name for platform in platforms)
        hint = " Mesa's Rusticl also needs RUSTICL_ENABLE set to a driver's name." * (
            "rusticl" in names.lower()
        )
        raise BackendError(f"no OpenCL platform has a device (platforms: {names}). {_cure()}{hint}")
    return sorted(found, key=_merit, reverse=True)


def matching(wanted: object) -> list[cl.Device]:
    """The devices to try in turn, for None, "gpu", "cpu", an index into `devices()`, or part of a name.

    One that is unfit is taken only by its index or its name.
    """
    if not (wanted is None or type(wanted) in (int, str)):
        raise InputError(f"the option 'device' is 'gpu', 'cpu', an index or part of a name, not {wanted!r}")
    available, text = devices(), str(wanted).lower()
    if wanted is None or text in ("gpu", "cpu"):
        found = [each for each in available if not _flaw(each) and (not wanted or kind(each).lower() == text)]
    elif isinstance(wanted, int) or text.isdecimal():
        found = [each for i, each in enumerate(available) if str(i) == text]
    else:
        found = [each for each in available if text in describe(each).lower()]
    if found:
        return found
    listed = "; ".join(f"{i}: {describe(device)}{_flaw(device)}" for i, device in enumerate(available))
    problem = "is fit for use" if wanted is None else f"matches {wanted!r}"
    raise BackendError(f"no OpenCL device {problem}. There are: {listed}")


def kind(device: cl.Device) -> str:
    if device.type & cl.device_type.GPU:
        return "GPU"
    return "CPU" if device.type & cl.device_type.CPU else "accelerator"


def describe(device: cl.Device) -> str:
    driver = f"{device.platform.name.strip()} {device.driver_version.strip()}"
    return f"{device.name.strip()} ({kind(device)}, {driver})"


def compiler_version(device: cl.Device) -> str:
    """What a binary depends on, beside the device's description."""
    variables = ("POCL_EXTRA_BUILD_FLAGS", "POCL_KERNELLIB_NAME", "POCL_LLVM_CPU_NAME")
    return " ".join([device.platform.version, device.version, *(os.environ.get(x, "") for x in variables)])


def _cure() -> str:
    """It names one package, which exists for this machine."""
    if host.system() != "Linux":
        return "Install your GPU's OpenCL driver."
    if host.machine() == "x86_64":
        package = '`pip install "armpy-cl[pocl]"`'
    else:
        package = "`apt install pocl-opencl-icd`" if shutil.which("apt") else "the system's package pocl"
    return f"Install your GPU's OpenCL driver, or one for the CPU: {package}."


def _platforms() -> list[cl.Platform]:
    # The first call loads the drivers, and pyopencl would stop all other threads for that long.
    library.clGetPlatformIDs(0, None, byref(c_uint()))
    with suppress(cl.Error):
        if platforms := cl.get_platforms():
            return list(platforms)
    raise NoDriver(f"there is no OpenCL driver: no .icd file names one that loads. {_cure()}")


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return [device for device in platform.get_devices() if device.available and device.compiler_available]
    except cl.Error:
        return []


def _flaw(device: cl.Device) -> str:
    """Why the device is no default, to follow its name, or nothing."""
    if re.match(r"OpenCL 1\.[01]\b", device.version) or re.match(
        r"OpenCL C 1\.[01]\b", device.opencl_c_version
    ):
        return ", which is older than OpenCL 1.2"
    if "emulat" in f"{device.name} {device.platform.name}".lower():
        return ", which is an emulator"
    return ""


def _merit(device: cl.Device) -> tuple[int, bool, int, list[int]]:
    # Mesa's software rasteriser is a device too, and far slower than a driver made for CPUs.
    rank = 0 if "llvmpipe" in device.name else 1 if kind(device) == "CPU" else 2
    rank = -1 if _flaw(device) else rank
    size = device.max_compute_units * device.max_clock_frequency if rank == 2 else 0
    return (
        rank,
        not device.host_unified_memory,
        size,
        [int(n) for n in re.findall(r"\d+", device.driver_version)[:2]],
    )

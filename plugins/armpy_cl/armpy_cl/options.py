"""Opens a device as the user's options ask."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyopencl as cl

from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.network import ClDevice
from armpy_cl.device.threads import limited
from armpy_cl.target import Target
from armpy_cl.tuning import store
from armpy_core import InputError

_OPTIONS = ("device", "context", "schedule", "matrix_units", "chains", "tuning")


def open_device(options: Mapping[str, Any], precision: str, thread_limit: int | None) -> ClDevice:
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise InputError(f"backend 'cl' has no option {unknown[0]!r}, only {', '.join(_OPTIONS)} and decline")
    context, schedule = options.get("context"), options.get("schedule")
    matrix_units, tuning = options.get("matrix_units", True), options.get("tuning", True)
    if context is not None and (not isinstance(context, cl.Context) or "device" in options):
        raise InputError("the option 'context' is a pyopencl.Context, and stands instead of 'device'")
    if schedule not in (None, "cpu", "gpu"):
        raise InputError(f"the option 'schedule' is 'cpu' or 'gpu', not {schedule!r}")
    if not isinstance(matrix_units, bool):
        raise InputError(f"the option 'matrix_units' is true or false, not {matrix_units!r}")
    if not isinstance(chains := options.get("chains", True), bool):
        raise InputError(f"the option 'chains' is true or false, not {chains!r}")
    if not isinstance(tuning, bool | str | os.PathLike):
        raise InputError(f"the option 'tuning' is the path of a file, or false, not {tuning!r}")

    hardware = open_hardware(options.get("device"), context)
    tuning_file = None if tuning is False else store.default_file() if tuning is True else Path(tuning)
    tuned = {}
    try:
        tuned = store.read(tuning_file).get(hardware.name, {}) if tuning_file else {}
    except InputError as error:
        warnings.warn(f"running untuned: {error}", stacklevel=2)

    def choose(target: Target) -> Target:
        return replace(
            target,
            cpu_schedule=schedule == "cpu" if schedule else hardware.is_cpu,
            half_storage=precision == "float16",
            matrix_units=matrix_units and hardware.has_matrix_units,
            chains=chains,
            tuned=tuned,
        )

    return ClDevice(hardware, choose, tuning_file, limited(hardware, thread_limit))

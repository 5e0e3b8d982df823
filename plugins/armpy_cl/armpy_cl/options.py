"""Opens a device as the user's options ask."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyopencl as cl

from armpy_cl.device.features import FEATURES
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.network import ClDevice
from armpy_cl.kernels import FAMILIES
from armpy_cl.profiles import PROFILES
from armpy_cl.target import Target
from armpy_cl.tuning import store
from armpy_core import InputError

_SWITCHES = {"matrix_units": True, "half_arithmetic": False, "chains": True}
_OPTIONS = ("device", "context", "schedule", "profile", "without", *_SWITCHES, "tuning")


def open_device(options: Mapping[str, Any], precision: str, thread_limit: int | None) -> ClDevice:
    if unknown := [name for name in options if name not in _OPTIONS]:
        known = f"{', '.join(_OPTIONS)}, thread_limit and decline"
        raise InputError(f"backend 'cl' has no option {unknown[0]!r}, only {known}")
    context, schedule = options.get("context"), options.get("schedule")
    tuning = options.get("tuning", True)
    if context is not None and (not isinstance(context, cl.Context) or "device" in options):
        raise InputError("the option 'context' is a pyopencl.Context, and stands instead of 'device'")
    if schedule not in (None, "cpu", "gpu"):
        raise InputError(f"the option 'schedule' is 'cpu' or 'gpu', not {schedule!r}")
    is_on = {name: options.get(name, default) for name, default in _SWITCHES.items()}
    for name, value in is_on.items():
        if not isinstance(value, bool):
            raise InputError(f"the option {name!r} is true or false, not {value!r}")
    if is_on["half_arithmetic"] and precision != "float16":
        raise InputError("the option 'half_arithmetic' needs the precision float16")
    if not isinstance(tuning, bool | str | os.PathLike):
        raise InputError(f"the option 'tuning' is the path of a file, or false, not {tuning!r}")
    if (profile := options.get("profile")) is not None:
        if not (isinstance(profile, str) and profile in PROFILES):
            raise InputError(f"the option 'profile' is one of {', '.join(PROFILES)}, not {profile!r}")
        if schedule == "cpu":
            raise InputError("a profile is for the GPU schedule, but the option 'schedule' is 'cpu'")
        schedule = "gpu"
    without = _names_turned_off(options.get("without", ())) | (
        {"matrix_units"} if not is_on["matrix_units"] else set()
    )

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
            profile=PROFILES[profile] if profile else target.profile,
            without=without,
            half_arithmetic=is_on["half_arithmetic"],
            chains=is_on["chains"],
        ).with_tuned(tuned)

    return ClDevice(hardware, choose, tuning_file, thread_limit)


def _names_turned_off(given: object) -> frozenset[str]:
    known = sorted({*FEATURES, *(variant.name for family in FAMILIES for variant in family.variants)})
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) and name in known for name in names):
        raise InputError(f"the option 'without' is a list with any of {', '.join(known)}, not {given!r}")
    return frozenset(map(str, names))

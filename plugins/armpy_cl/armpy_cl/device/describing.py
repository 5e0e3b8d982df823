"""What `armpy report` says of a device: its driver's claims, what the probes found, and what follows."""

from __future__ import annotations

from typing import Any

import numpy as np

from armpy_cl.device import features
from armpy_cl.device.network import ClDevice
from armpy_cl.kernels import FAMILIES
from armpy_cl.profiles import ALTERNATIVES, entry_of

_CLAIMS = (
    "vendor", "version", "opencl_c_version", "driver_version", "max_compute_units", "max_clock_frequency",
    "max_work_group_size", "local_mem_size", "global_mem_size", "max_mem_alloc_size", "max_parameter_size",
    "mem_base_addr_align",
)  # fmt: skip


def describe(device: ClDevice) -> dict[str, Any]:
    hardware, target = device.hardware, device.target
    probes = {feature: features.obstacle(device, feature) or "works" for feature in features.FEATURES}
    usable = {
        family.kind(dtype, target): [
            variant.name for variant in family.preferred(dtype, target) if all(map(target.has, variant.needs))
        ]
        for family in FAMILIES
        for dtype in (np.dtype(np.float32), np.dtype(np.int32))
    }
    described = {name: getattr(hardware.device, name) for name in _CLAIMS}
    described |= {"extensions": hardware.extensions, "probes": probes, "variants in order": usable}
    if target.cpu_schedule:
        return described | {"schedule": "cpu", "vector bytes": target.vector_bytes, "vnni": target.has_vnni()}
    # Entries of single problems would tell of the user's models.
    prefix = entry_of(target.profile, "")
    return described | {
        "schedule": "gpu",
        "profile": {name: getattr(target.profile, name) for name in ("name", *ALTERNATIVES)},
        "fitted": {entry: found for entry, found in target.tuned.items() if entry.startswith(prefix)},
    }

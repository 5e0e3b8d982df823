"""Probes for what a variant may need beyond plain OpenCL C 1.2. A device's word is not taken for it."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

from armpy_cl.codegen.kernel import Image, Kernel, Packed
from armpy_cl.device import nvidia, sources
from armpy_cl.device.launching import Launcher
from armpy_core import BackendError, GraphBuilder, TensorInfo
from armpy_core.backend import Array, Tensor

if TYPE_CHECKING:
    from armpy_cl.device.network import ClDevice

# The extensions without which a probe is not worth its build.
EXTENSIONS = {
    "images": (),
    "halves": ("cl_khr_fp16",),
    "subgroups": ("cl_intel_subgroups", "cl_intel_required_subgroup_size"),
    "dot_khr": ("cl_khr_integer_dot_product",),
    "dot_arm": ("cl_arm_integer_dot_product_accumulate_int8",),
    "dot_qcom": ("cl_qcom_dot_product8",),
    "dot_amd": ("cl_amd_device_attribute_query",),
    "warpgroups": (),
}
FEATURES = (*EXTENSIONS, "matrix_units", "relays", "sdot")

_ITEMS = 16

_log = logging.getLogger("armpy")


def obstacle(device: ClDevice, feature: str) -> str:
    """Why the device cannot use a feature, or nothing."""
    hardware = device.hardware
    if feature == "matrix_units":
        return "" if hardware.has_matrix_units else "the device has none that pass their probe"
    if feature == "relays":
        # That probe shows that inline PTX works, on a GPU that is new enough.
        is_fit = nvidia.drives(hardware.device) and hardware.has_matrix_units
        return "" if is_fit else "the device is no NVIDIA GPU from Ampere on"
    if feature == "sdot":
        return "" if hardware.has_sdot_for(device) else "the device is no Arm processor that passes its probe"
    if missing := [name for name in EXTENSIONS[feature] if name not in hardware.extensions]:
        return f"the device has no {missing[0]}"
    if feature == "images" and not hardware.device.image_support:
        return "the device has no images"
    if feature == "warpgroups" and not nvidia.is_hopper(hardware.device):
        return "the device is not of NVIDIA's Hopper generation"
    if feature not in hardware.probed:
        try:
            reason = "" if _answers_rightly(device, feature) else "its probe gave a wrong answer"
        except (cl.Error, BackendError) as error:
            reason = f"its probe failed: {error}"
        if reason:
            _log.info("%s are not used, as %s", feature, reason)
        hardware.probed[feature] = reason
    return hardware.probed[feature]


def _answers_rightly(device: ClDevice, feature: str) -> bool:
    hardware, kernel = device.hardware, Kernel()
    operands, expected = _question(feature)
    items = len(expected)
    memory = Image if feature == "images" else Packed
    for name, value in operands.items():
        kernel.pointer(name, memory(GraphBuilder().constant(value), value.dtype, "probe", np.asarray))
    kernel.pointer("answers", Tensor(TensorInfo((items,), np.int32)), writable=True)
    kernel.sizes(items=items)
    launch = kernel.launch("probe_feature", (1,), items, feature=feature)

    name, programs = sources.name_of("probe", launch.source), hardware.programs
    batch = programs.find(name, device) or programs.build(
        {name: sources.render(launch.source, hardware.compiler, unique_name=name)}, device
    )
    programs.expect_launch(batch, name, items)
    queue, answers = cl.CommandQueue(hardware.context, hardware.device), np.zeros(items, np.int32)
    buffers = [device.constant(each) for each in launch.buffers if isinstance(each, Packed)]
    buffers.append(cl.Buffer(hardware.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=answers))
    launcher = Launcher(batch.program, name).aim(buffers, launch.numbers, launch.groups, items)
    launcher.enqueue_with_event(queue).wait()
    cl.enqueue_copy(queue, answers, buffers[-1])
    return np.array_equal(answers, expected)


def _question(feature: str) -> tuple[dict[str, Array], Array]:
    """The operands of templates/probe_feature.cl.j2, and its right answers."""
    four, weights = np.arange(4 * _ITEMS).reshape(_ITEMS, 4) * 7 % 23 - 11, np.arange(1, 5)
    if feature == "images":
        given = four.reshape(4, -1)
        operands: dict[str, Array] = {"given": given.astype(np.float32), "halves": given.astype(np.float16)}
        return operands, (four - four[::4, ::-1].repeat(4, 0)) @ weights
    if feature == "halves":
        return {"given": four.astype(np.float16)}, (four * four[:, :1] + four[:, ::-1]) @ weights
    if feature == "warpgroups":
        tile = np.arange(64 * 64).reshape(64, 64) % 7 - 3
        item = np.arange(128)
        sums = (tile[:, :16] @ tile[:16])[item // 32 * 16 + item % 32 // 4, 56 + item % 4 * 2]
        return {"given": tile.astype(np.float16)}, sums
    if feature == "subgroups":
        return {"given": four.astype(np.int32)}, np.full(_ITEMS, four.flat[13] + 16)
    pairs = (np.arange(8 * _ITEMS) * 73 % 256).astype(np.uint8).reshape(_ITEMS, 2, 4)
    a = pairs[:, 0].view(np.int8) if feature in ("dot_arm", "dot_amd") else pairs[:, 0]
    products = a.astype(np.int32) * pairs[:, 1].view(np.int8)
    return {"given": pairs.view(np.int32)}, products.sum(1) + np.arange(_ITEMS)

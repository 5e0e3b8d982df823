"""Hopper's own instructions, and machine code for saved networks.

NVIDIA's OpenCL gives only PTX as a binary, and compiles that at each load, one program at a time.
It loads machine code too, which the same driver's CUDA library can make.
"""

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_int, c_size_t, c_void_p

import pyopencl as cl

# Until the comment is opened the kernel fails, where it would otherwise leave the instruction out.
ON_HOPPER = "trap; // on Hopper: "

_PTX, _TARGET, _MAX_REGISTERS = 1, 9, 0  # CU_JIT_INPUT_PTX, CU_JIT_TARGET and CU_JIT_MAX_REGISTERS
_THIS_ARCHITECTURE = 0x10000  # CU_COMPUTE_ACCELERATED_TARGET_BASE


def drives(device: cl.Device) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions


def is_hopper(device: cl.Device) -> bool:
    return drives(device) and _target_of(device) == 90


def for_hopper(ptx: bytes) -> bytes:
    """With the instructions of templates/warpgroups.cl.j2, for which OpenCL's compiler has no target."""
    return ptx.replace(b".target sm_90", b".target sm_90a").replace(ON_HOPPER.encode(), b"")


def machine_code(ptx: bytes, device: cl.Device, registers: int) -> bytes:
    """Empty if it cannot be had. With 0 `registers` the compiler chooses their number."""
    target, options = _target_of(device), {_MAX_REGISTERS: registers} if registers else {}
    # CUDA allows a kernel more than 48 KiB of fixed local memory only in code for one architecture alone.
    general, special = ({**options, _TARGET: each} for each in (target, _THIS_ARCHITECTURE + target))
    return _linked(ptx, general) or _linked(ptx, special)


def _target_of(device: cl.Device) -> int:
    return int(10 * device.compute_capability_major_nv + device.compute_capability_minor_nv)


def _linked(ptx: bytes, options: dict[int, int]) -> bytes:
    names, values = (c_int * len(options))(*options), (c_void_p * len(options))(*options.values())
    context, link, code, size = c_void_p(), c_void_p(), c_void_p(), c_size_t()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return b""
    with ExitStack() as undo:
        # Linking needs some context, but the target is named.
        if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0):
            return b""
        undo.callback(cuda.cuDevicePrimaryCtxRelease_v2, 0)
        if cuda.cuCtxPushCurrent_v2(context):
            return b""
        undo.callback(cuda.cuCtxPopCurrent_v2, byref(c_void_p()))
        if cuda.cuLinkCreate_v2(len(options), names, values, byref(link)):
            return b""
        undo.callback(cuda.cuLinkDestroy, link)
        if cuda.cuLinkAddData_v2(link, _PTX, ptx, c_size_t(len(ptx) + 1), None, 0, None, None):
            return b""
        return (
            b"" if cuda.cuLinkComplete(link, byref(code), byref(size)) else ctypes.string_at(code, size.value)
        )

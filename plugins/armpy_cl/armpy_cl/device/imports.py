"""Makes handles of the caller's memory."""

from __future__ import annotations

import sys
from functools import partial

from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_core import TensorInfo
from armpy_core.backend import Array, Handle, Import


def import_host(device: ClDevice, queue: Queue, array: Array) -> Import | str:
    hardware = device.hardware
    sharing = hardware.sharing
    if sharing is None and hardware.device.host_unified_memory:
        return "the driver works on a copy of host memory"
    alignment = sharing.alignment if sharing else hardware.alignment
    if array.ctypes.data % alignment:
        return f"the array is not aligned to {alignment} bytes, as one from net.empty() is"
    if sharing and array.nbytes % sharing.size_multiple:
        return f"the driver shares only multiples of {sharing.size_multiple} bytes"
    if not (sharing or array.flags.writeable):
        return "read-only memory cannot be pinned"
    buffer = device.wrapped(array)
    if sharing:
        return Import(buffer)
    # The device has its own copy. A transfer with the wrapped pointer brings either side up to date.
    return Import(buffer, "pinned", partial(queue.write, buffer, array), partial(queue.read, buffer, array))


def import_pyopencl(device: ClDevice, array: object, info: TensorInfo, writable: bool) -> Import | str:
    # Whoever has such an array has imported its module, which is slow to import.
    if "pyopencl.array" not in sys.modules:
        return "it is no pyopencl array"
    import pyopencl as cl
    from pyopencl.array import Array as DeviceArray

    hardware = device.hardware
    if not isinstance(array, DeviceArray) or not isinstance(array.base_data, cl.Buffer):
        return "it is no pyopencl array over a cl.Buffer"
    if array.context != hardware.context:
        return (
            "it is in another OpenCL context: load the model with options={'cl': {'context': array.context}}"
        )
    if array.dtype != info.dtype:
        return f"it holds {array.dtype}, not {info.dtype}"
    if not array.flags.c_contiguous:
        return "it is not C-contiguous"
    if array.offset % hardware.alignment:
        return f"its offset is no multiple of {hardware.alignment} bytes"
    whole = array.base_data
    if writable and whole.flags & cl.mem_flags.READ_ONLY:
        return "its buffer is read-only"

    def wait_for_its_owner() -> None:
        array.finish()
        if array.queue:
            array.queue.finish()

    buffer = whole.get_sub_region(array.offset, array.nbytes) if array.offset else whole
    return Import(
        buffer,
        before_run=wait_for_its_owner,
        region=(whole.int_ptr, array.offset, array.offset + array.nbytes),
    )


def export_pyopencl(queue: Queue, handle: Handle, info: TensorInfo) -> object:
    from pyopencl.array import Array as DeviceArray

    return DeviceArray(queue.queue, info.shape, info.dtype, data=handle)

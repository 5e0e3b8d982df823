"""Makes handles of the caller's memory."""

from __future__ import annotations

import mmap
import os
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pyopencl as cl

from armpy_cl import DmaBuf
from armpy_cl.device import driver_memory, extensions
from armpy_cl.device.hardware import Hardware
from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_core import BackendError, TensorInfo
from armpy_core.backend import Array, Handle, Import


def import_host(device: ClDevice, queue: Queue, array: Array, writable: bool) -> Import | str:
    hardware = device.hardware
    if memory := driver_memory.owner_of(hardware, array):
        return queue.borrowed(memory.buffer, memory.loan(writable))
    if extensions.ARM_HOST not in hardware.extensions or array.ctypes.data % hardware.alignment:
        return _wrapped(device, queue, array)
    try:
        return queue.borrowed(device.wrapped(array, extensions.import_host_on_arm), extensions.ARM_LOAN)
    except BackendError as error:
        return f"clImportMemoryARM did not take it: {error}"


def _wrapped(device: ClDevice, queue: Queue, array: Array) -> Import | str:
    hardware = device.hardware
    sharing, is_unified = hardware.sharing, hardware.device.host_unified_memory
    if sharing is None and is_unified and extensions.ARM_HOST not in hardware.extensions:
        return "the driver works on a copy of host memory that is not from net.empty()"
    alignment = sharing.alignment if sharing else hardware.alignment
    if array.ctypes.data % alignment:
        return f"the array is not aligned to {alignment} bytes, as one from net.empty() is"
    if sharing and array.nbytes % sharing.size_multiple:
        return f"the driver shares only multiples of {sharing.size_multiple} bytes"
    if sharing and hardware.never_copies:
        return Import(device.wrapped(array, Hardware.wrap))
    if not array.flags.writeable:
        return "read-only memory cannot be pinned"
    buffer = device.wrapped(array, Hardware.wrap)
    is_shared = sharing and (not _is_mapping(array) or hardware.shares_mappings)
    # Whatever a probe saw, the driver may keep a copy. A transfer with the wrapped pointer is OpenCL's way to
    # bring either side up to date.
    transfers = partial(queue.write, buffer, array), partial(queue.read, buffer, array)
    return Import(buffer, "shared" if is_shared else "pinned", *transfers)


def _is_mapping(memory: object) -> bool:
    while isinstance(memory, np.ndarray | memoryview):
        memory = memory.obj if isinstance(memory, memoryview) else memory.base
    return isinstance(memory, mmap.mmap)


def import_dma_buf(
    device: ClDevice, queue: Queue, given: DmaBuf, info: TensorInfo, writable: bool
) -> Import | str:
    hardware, offered = device.hardware, device.hardware.extensions
    if extensions.KHR_DMA_BUF not in offered and extensions.ARM_DMA_BUF not in offered:
        return f"the driver has neither {extensions.KHR_DMA_BUF} nor {extensions.ARM_DMA_BUF}"
    import fcntl

    try:
        # Before Linux 5.3 this is the one way to its size, and all dma-bufs have one inode.
        nbytes, status = os.lseek(given.fd, 0, os.SEEK_END), os.fstat(given.fd)
        is_read_only = fcntl.fcntl(given.fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    except (OSError, TypeError, OverflowError) as error:
        return f"{given.fd!r} is no open descriptor of a dma-buf: {error}"
    if nbytes < info.nbytes:
        return f"the dma-buf has {nbytes} bytes, and {info} needs {info.nbytes}"
    if writable and is_read_only:
        return "the dma-buf is open only for reading"
    try:
        if extensions.KHR_DMA_BUF in offered:
            buffer, loan = extensions.import_external_dma_buf(hardware, given.fd, nbytes, writable)
        else:
            buffer = extensions.import_dma_buf_on_arm(hardware, given.fd, nbytes, writable)
            loan = extensions.ARM_LOAN
    except BackendError as error:
        return f"the dma-buf was not imported: {error}"
    owner = (status.st_dev, status.st_ino) if status.st_size else given.fd
    return replace(queue.borrowed(buffer, loan), region=(("dma-buf", owner), 0, info.nbytes))


def import_pyopencl(device: ClDevice, array: object, info: TensorInfo, writable: bool) -> Import | str:
    # Whoever has such an array has imported its module, which is slow to import.
    if "pyopencl.array" not in sys.modules:
        return "it is no pyopencl array"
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

    # Writing a sub-buffer while its parent is in use is undefined, and a sub-buffer cannot have its own.
    start, parent = array.offset + whole.offset, whole.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or whole
    assert isinstance(parent, cl.Buffer)
    buffer = parent.get_sub_region(start, array.nbytes) if array.nbytes < parent.size else parent
    return Import(buffer, before_run=wait_for_its_owner, region=(parent.int_ptr, start, start + array.nbytes))


def export_pyopencl(queue: Queue, handle: Handle, info: TensorInfo) -> object:
    from pyopencl.array import Array as DeviceArray

    return DeviceArray(queue.queue, info.shape, info.dtype, data=handle)

"""Imports through cl_arm_import_memory and cl_khr_external_memory, which pyopencl does not offer."""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import suppress
from ctypes import POINTER, byref, c_int, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p
from typing import Any

import pyopencl as cl

from armpy_cl.device.hardware import Hardware
from armpy_cl.device.library import check, library
from armpy_cl.device.loans import Loan
from armpy_core import BackendError
from armpy_core.backend import Array

ARM_HOST = "cl_arm_import_memory_host"
ARM_DMA_BUF = "cl_arm_import_memory_dma_buf"
KHR_DMA_BUF = "cl_khr_external_memory_dma_buf"
# The first revisions of Arm's extension allow no transfers, maps or sub-buffers.
ARM_LOAN = Loan(kernels_only=True)

_IMPORT_TYPE_ARM = 0x40B2
_IMPORT_TYPE_HOST_ARM = 0x40B3
_IMPORT_TYPE_DMA_BUF_ARM = 0x40B4
_IMPORT_DMA_BUF_DATA_CONSISTENCY_WITH_HOST_ARM = 0x41E3
_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR = 0x2067
_INVALID_PROPERTY = -64


def import_host_on_arm(hardware: Hardware, array: Array) -> cl.Buffer:
    """It never copies, and the driver keeps the caches coherent."""
    # The extension leaves this undefined.
    if _is_of_a_device(array.ctypes.data):
        raise BackendError("the array is a mapping of a device's memory: bind a dma-buf as armpy_cl.DmaBuf")
    kind = _IMPORT_TYPE_ARM, _IMPORT_TYPE_HOST_ARM
    return _owned(*_import_on_arm(hardware, kind, array.ctypes.data, array.nbytes, array.flags.writeable))


def import_dma_buf_on_arm(hardware: Hardware, fd: int, nbytes: int, writable: bool) -> cl.Buffer:
    kind, where = (_IMPORT_TYPE_ARM, _IMPORT_TYPE_DMA_BUF_ARM), byref(c_int(fd))
    coherent = *kind, _IMPORT_DMA_BUF_DATA_CONSISTENCY_WITH_HOST_ARM, 1
    memory, status = _import_on_arm(hardware, coherent, where, nbytes, writable)
    # A driver from before that property always keeps the host's view coherent.
    if status == _INVALID_PROPERTY:
        memory, status = _import_on_arm(hardware, kind, where, nbytes, writable)
    return _owned(memory, status)


def import_external_dma_buf(
    hardware: Hardware, fd: int, nbytes: int, writable: bool
) -> tuple[cl.Buffer, Loan]:
    arguments = c_void_p, c_void_p, c_uint64, c_size_t, c_void_p, POINTER(c_int)
    create = ctypes.CFUNCTYPE(c_void_p, *arguments)(("clCreateBufferWithProperties", library))
    # An import that succeeds makes the descriptor the driver's.
    own, status = os.dup(fd), c_int()
    properties = (c_uint64 * 3)(_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR, own, 0)
    memory = create(hardware.context.int_ptr, properties, _access(writable), nbytes, None, byref(status))
    if status.value:
        os.close(own)
    buffer = _owned(memory, status.value)

    def hand_over(name: str, queue: cl.CommandQueue) -> None:
        enqueue = _function(hardware, name, c_int, c_void_p, c_uint, c_void_p, c_uint, c_void_p, c_void_p)
        check(enqueue(queue.int_ptr, 1, byref(c_void_p(memory)), 0, None, None))

    def release(queue: cl.CommandQueue) -> None:
        hand_over("clEnqueueReleaseExternalMemObjectsKHR", queue)
        queue.finish()

    return buffer, Loan(lambda queue: hand_over("clEnqueueAcquireExternalMemObjectsKHR", queue), release)


def _is_of_a_device(address: int) -> bool:
    with suppress(OSError), open("/proc/self/maps", errors="replace") as mappings:
        for line in mappings:
            if address < int(line.split(maxsplit=1)[0].partition("-")[2], 16):
                return bool(re.search(r"dmabuf| /dev/(?!shm/|zero|hugepages/)", line))
    return False


def _import_on_arm(
    hardware: Hardware, properties: tuple[int, ...], where: object, nbytes: int, writable: bool
) -> tuple[int, int]:
    arguments = c_void_p, c_uint64, c_void_p, c_void_p, c_size_t, POINTER(c_int)
    call, status = _function(hardware, "clImportMemoryARM", c_void_p, *arguments), c_int()
    listed = (c_ssize_t * (len(properties) + 1))(*properties)
    return call(
        hardware.context.int_ptr, _access(writable), listed, where, nbytes, byref(status)
    ), status.value


def _function(hardware: Hardware, name: str, result: Any, *arguments: Any) -> Any:
    find = library.clGetExtensionFunctionAddressForPlatform
    find.restype = c_void_p
    address = find(c_void_p(hardware.device.platform.int_ptr), name.encode())
    check(0 if address else cl.status_code.INVALID_OPERATION)
    return ctypes.CFUNCTYPE(result, *arguments)(address)


def _access(writable: bool) -> int:
    return int(cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY)


def _owned(memory: int, status: int) -> cl.Buffer:
    check(status)
    buffer: Any = cl.Buffer.from_int_ptr(memory, retain=False)
    return buffer  # type: ignore[no-any-return]

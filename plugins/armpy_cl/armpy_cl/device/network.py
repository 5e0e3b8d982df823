"""What one network keeps on a device: its choices, its weights and the arrays that it has wrapped."""

from __future__ import annotations

import weakref
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from armpy_cl.codegen.kernel import Packed
from armpy_cl.device.hardware import PAGE, Hardware
from armpy_cl.target import Target, ceil_power_of_two
from armpy_core.backend import Array, Device, Tensor


class ClDevice(Device):
    def __init__(
        self, hardware: Hardware, target: Target, tuning_file: Path | None, cores: cl.Device
    ) -> None:
        super().__init__(hardware.name, speed=10 if hardware.is_cpu else 100)
        self.hardware, self.target, self.tuning_file = hardware, target, tuning_file
        self.cores = cores  # What queues run on: the whole device, or a part of it.
        self._zeros: dict[int, cl.Buffer] = {}
        self._wrapped: dict[tuple[int, bool], tuple[weakref.ref[Array], cl.Buffer]] = {}

    def constant(self, constant: Tensor | Packed) -> cl.Buffer:
        if isinstance(constant, Tensor):
            return self.prepared(constant, lambda value: self._upload(value, value.dtype), "plain")
        tensor, dtype, form, pack = constant
        return self.prepared(tensor, lambda value: self._upload(pack(value), dtype), (form, dtype))

    def zeros(self, nbytes: int) -> cl.Buffer:
        size = ceil_power_of_two(max(nbytes, PAGE))
        if size not in self._zeros:
            self._zeros[size] = self._upload(np.zeros(size, np.uint8), np.dtype(np.uint8))
        return self._zeros[size]

    def wrapped(self, array: Array) -> cl.Buffer:
        """Wrapping may pin pages, which is slow, so the buffer is kept for as long as the array lives."""
        key, wrapped = (id(array), array.flags.writeable), self._wrapped
        if key not in wrapped:
            wrapped[key] = weakref.ref(array, lambda _: wrapped.pop(key, None)), self.hardware.wrap(array)
        return wrapped[key][1]

    def close(self) -> None:
        self._zeros.clear()
        self._wrapped.clear()
        super().close()

    def _upload(self, value: Array, dtype: np.dtype[Any]) -> cl.Buffer:
        hardware, flags = self.hardware, cl.mem_flags
        if not hardware.is_cpu:
            data = np.ascontiguousarray(value, dtype)
            return cl.Buffer(hardware.context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=data)
        # A CPU driver works in this memory, so the one copy that arranges the value is the only one.
        nbytes = value.size * dtype.itemsize
        memory = np.empty(nbytes + hardware.alignment, np.uint8)
        data = memory[-memory.ctypes.data % hardware.alignment :][:nbytes].view(dtype).reshape(value.shape)
        data[...] = value
        return cl.Buffer(hardware.context, flags.READ_ONLY | flags.USE_HOST_PTR, hostbuf=data)

"""The device, its memory and its queue. The host reaches that memory only through queued copies."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from armpy_core import TensorInfo
from armpy_core.backend import Allocator, Array, Device, Import
from armpy_npu.program import ALIGNMENT, FORMAT, aligned


class Npu(Device):
    def __init__(self, layer_bytes: int, sram_bytes: int, memory_bytes: int) -> None:
        super().__init__("simulated int8 accelerator", speed=0, driver=f"program format {FORMAT}")
        self.layer_bytes, self.sram_bytes, self.memory_bytes = layer_bytes, sram_bytes, memory_bytes
        self.bytes_in_use = 0
        self._counting = threading.Lock()

    def reserve(self, nbytes: int) -> None:
        """A negative count gives memory back."""
        with self._counting:
            if nbytes > (free := self.memory_bytes - self.bytes_in_use):
                raise MemoryError(f"{nbytes} bytes are wanted, and {free} are free: raise 'memory_kib'")
            self.bytes_in_use += nbytes


@dataclass(frozen=True, eq=False)
class Buffer:
    """A block of device memory, or the handle of a tensor at its start."""

    contents: Array


class CommandQueue(Allocator):
    """Nothing happens before `finish`, so a missing wait gives stale data here as it would on hardware."""

    def __init__(self, device: Npu) -> None:
        self.sram = np.empty(device.sram_bytes, np.uint8)
        self._device = device
        self._commands: list[Callable[[], object]] = []

    def submit(self, command: Callable[[], object]) -> None:
        self._commands.append(command)

    def finish(self) -> None:
        commands, self._commands = self._commands, []
        for command in commands:
            command()

    def allocate(self, nbytes: int) -> Buffer:
        block = Buffer(np.empty(aligned(nbytes), np.uint8))
        self._device.reserve(block.contents.nbytes)
        return block

    def release(self, block: Buffer) -> None:
        self._device.reserve(-block.contents.nbytes)

    def view(self, memory: Buffer, info: TensorInfo) -> Buffer:
        return _tensor_in(memory, info)

    def write(self, handle: Buffer, array: Array) -> None:
        self.submit(partial(np.copyto, handle.contents, array))

    def read(self, handle: Buffer, array: Array) -> None:
        self.submit(partial(np.copyto, array, handle.contents))

    def pin(self, array: Array) -> Import | str:
        """The DMA engine moves an aligned array straight between the caller's memory and the device's."""
        if array.ctypes.data % ALIGNMENT:
            return f"the address is not aligned to {ALIGNMENT} bytes: get an array from net.empty"
        block = self.allocate(array.nbytes)
        twin = _tensor_in(block, TensorInfo(array.shape, array.dtype))
        upload, download = partial(self.write, twin, array), partial(self.read, twin, array)
        return Import(twin, "pinned", upload, download, release=partial(self.release, block))


def _tensor_in(memory: Buffer, info: TensorInfo) -> Buffer:
    raw = memory.contents.reshape(-1).view(np.uint8)
    return Buffer(raw[: info.nbytes].view(info.dtype).reshape(info.shape))

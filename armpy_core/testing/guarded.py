"""Memory for one tensor, with guard bytes that show a stray write."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from armpy_core.backend.contract import Allocator, Handle, Import
from armpy_core.backend.opened import Backend
from armpy_core.graph import Array, TensorInfo
from armpy_core.testing.faults import Failure, Fault

_GUARD = 4096
# Reading beyond an input gives NaN. Outputs have another filler, so that copying that NaN shows too.
_INPUT_FILLER, _OUTPUT_FILLER = 0xFF, 0x7B


class Guarded(ABC):
    handle: Handle

    def __init__(self, allocator: Allocator, info: TensorInfo, is_output: bool, start: int) -> None:
        self._allocator, self._info, self._is_output = allocator, info, is_output
        self._room = TensorInfo((info.size,), info.dtype, info.quantization)
        self._inside = slice(start, start + info.nbytes)
        self._blank = np.full(
            self._inside.stop + _GUARD, _OUTPUT_FILLER if is_output else _INPUT_FILLER, "u1"
        )

    @abstractmethod
    def erase(self) -> None:
        """Fill the tensor and its guards with a value that no case computes."""

    @abstractmethod
    def write(self, array: Array) -> None: ...

    @abstractmethod
    def read(self) -> Array: ...

    @abstractmethod
    def snapshot(self) -> Array:
        """All bytes, guards included."""

    def hold(self, info: TensorInfo) -> None:  # noqa: B027
        """From now on the tensor has this shape. Only the backend's own memory is used for several."""

    def flat(self) -> Handle:
        """The handle for a tensor of symbolic shape: all the room that there is, with one axis."""
        return self._allocator.view(self.handle, self._room)

    def is_erased(self) -> bool:
        return np.array_equal(self.snapshot(), self._blank)

    def stray_write(self) -> str | None:
        changed = self.snapshot() != self._blank
        if after := int(changed[self._inside.stop :].sum()):
            return f"{after} guard bytes past the end have changed"
        if before := int(changed[: self._inside.start].sum()):
            return f"{before} guard bytes before the start have changed"
        return None


class Allocated(Guarded):
    """The backend's own memory. A tensor lies at the start of its block, so the guard is behind it."""

    def __init__(self, allocator: Allocator, info: TensorInfo, is_output: bool, cleanup: ExitStack) -> None:
        super().__init__(allocator, info, is_output, 0)
        self.block = block = allocator.allocate(self._blank.nbytes)
        cleanup.callback(allocator.release, block)
        self._bytes = allocator.view(block, TensorInfo(self._blank.shape, np.uint8))
        # A view of a handle, as after a reshape.
        self.handle = self._tensor = allocator.view(allocator.view(block, self._room), info)
        self.erase()

    def hold(self, info: TensorInfo) -> None:
        if info.shape != self._info.shape:
            self._info, self._inside = info, slice(0, info.nbytes)
            self._tensor = self._allocator.view(self.block, info)
            self.erase()

    def erase(self) -> None:
        self._allocator.write(self._bytes, self._blank)
        self._allocator.finish()

    def write(self, array: Array) -> None:
        self._allocator.write(self._tensor, array)
        self._allocator.finish()

    def read(self) -> Array:
        return _read(self._allocator, self._tensor, self._info)

    def snapshot(self) -> Array:
        return _read(self._allocator, self._bytes, TensorInfo(self._blank.shape, np.uint8))


class Imported(Guarded):
    """A caller's array with guards on both sides, `offset` bytes into a page of memory from `empty`."""

    def __init__(
        self,
        allocator: Allocator,
        info: TensorInfo,
        is_output: bool,
        empty: Callable[[TensorInfo], Array],
        offset: int,
    ) -> None:
        super().__init__(allocator, info, is_output, _GUARD + offset)
        self._bytes = empty(TensorInfo(self._blank.shape, np.uint8))
        self._array = self._bytes[self._inside].view(info.dtype).reshape(info.shape)
        self.erase()

    @property
    def owner(self) -> object:
        """What any view of the array keeps alive."""
        return self._array.base

    def offer(self, backend: Backend, cleanup: ExitStack) -> bool:
        """Whether the backend imports the array."""
        answer = backend.import_memory(self._allocator, self._array, self._is_output)
        if isinstance(answer, Import):
            self.imported, self.handle = answer, self._allocator.view(answer.handle, self._info)
            cleanup.callback(self._release)
        return isinstance(answer, Import)

    def erase(self) -> None:
        self._bytes[...] = self._blank

    def write(self, array: Array) -> None:
        self._array[...] = array
        if self.imported.before_run:
            self.imported.before_run()
        self._require_same("what the caller writes after the import does not reach the handle")

    def read(self) -> Array:
        if self.imported.mode == "shared":
            self._require_same("it claims 'shared', but what a kernel has written is not in the array")
        if self.imported.after_run:
            self.imported.after_run()
        self._require_same("what a kernel writes to the handle does not reach the caller's array")
        return self._array.copy()

    def snapshot(self) -> Array:
        return self._bytes.copy()

    def _require_same(self, problem: str) -> None:
        self._allocator.finish()
        in_array = self._array.tobytes()
        if _read(self._allocator, self.handle, self._info).tobytes() != in_array:
            raise Failure(Fault.IMPORT_COPIES, problem)

    def _release(self) -> None:
        if self.imported.release:
            self.imported.release()


def _read(allocator: Allocator, handle: Handle, info: TensorInfo) -> Array:
    array = np.empty(info.shape, info.dtype)
    allocator.read(handle, array)
    allocator.finish()
    return array

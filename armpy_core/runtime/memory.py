"""Where values lie, and how they move between the host and the backends."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from armpy_core.backend.contract import Allocator, Handle, Import
from armpy_core.backend.opened import Backend
from armpy_core.backend.releasing import release_each
from armpy_core.errors import BindError
from armpy_core.graph import Array, Shape, TensorInfo, is_symbolic
from armpy_core.planning.host_backend import HOST

# Does a transfer in the runtime's place: (name, backend, whether to the host, bytes, reason, the transfer).
Courier: TypeAlias = Callable[[str, Backend, bool, int, str, Callable[[], object]], object]

_MODES = ("copied", "pinned", "shared")
_MEANINGS = {"shared": "works in the array's memory", "pinned": "transfers from and to pinned memory"}


class Buffer:
    """A block, or an imported array, on one backend. `shape` and `dtype` are of the tensor in it now."""

    def __init__(self, backend: Backend, allocator: Allocator, nbytes: int) -> None:
        self.backend, self.allocator, self.nbytes = backend, allocator, nbytes
        self.shape: Shape = ()
        self.dtype: np.dtype[Any] = np.dtype(np.uint8)
        self.imported: Import | None = None
        self.array: object = None  # Imported memory must outlive the import.
        self.held: list[Any] = []  # The block or the import, from the moment it exists until it is released.
        self._exact: tuple[Shape, np.dtype[Any], Handle] | None = None

    def view(self, info: TensorInfo) -> Handle:
        """A tensor whose size varies gets all of the memory, with one axis."""
        if is_symbolic(info.shape):
            info = TensorInfo((self.nbytes // info.dtype.itemsize,), info.dtype, info.quantization)
        return self.allocator.view(self.imported.handle if self.imported else self.held[0], info)

    @property
    def handle(self) -> Handle:
        """That of the tensor in it now."""
        exact = self._exact
        if not (exact and exact[0] == self.shape and exact[1] == self.dtype):
            exact = self._exact = self.shape, self.dtype, self.view(TensorInfo(self.shape, self.dtype))
        return exact[2]

    def expect(self, info: TensorInfo) -> Buffer:
        """View it ahead of any run, if the tensor's shape is fixed."""
        if not is_symbolic(info.shape):
            self.shape, self.dtype = info.shape, info.dtype
            with self.backend.blame("to view a block"):
                self._exact = info.shape, info.dtype, self.view(info)
        return self

    def write(self, array: Array) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self.allocator.write(self.handle, array)

    def read(self, array: Array) -> None:
        self.allocator.read(self.handle, array)

    def how_to_release(self, thing: Any) -> Callable[[], object] | None:
        if self.array is None:
            return partial(self.allocator.release, thing)
        return thing.release if isinstance(thing, Import) else None


class Bound:
    """An array of the caller's, on the host or on a device, with what each backend made of it.

    `uses` has the mode and its reason, for each backend that works on the array, and for the host.
    """

    def __init__(self, name: str, array: Any, info: TensorInfo, is_output: bool, may_copy: bool) -> None:
        self.name, self.array, self.is_output, self.may_copy = name, array, is_output, may_copy
        self.shape: Shape = info.shape
        self.dtype = info.dtype
        self.on_host = isinstance(array, np.ndarray)
        self.overlapped = ""  # The name of another input with memory in common.
        self.imports: dict[Backend, Buffer | str] = {}
        self.uses: dict[str, tuple[str, str]] = {}
        self.expected: tuple[str, str] | None = None  # The likely use in a stage that has not run yet.

    def misfit(self, shape: Shape) -> BindError:
        return BindError(f"output {self.name!r} came out as {shape}, not as bound {self.shape}")

    def note(self, user: str, mode: str, reason: str) -> None:
        if mode == "copied" and not self.may_copy:
            raise BindError(f"{self.name!r} would have to be copied ({reason})")
        self.uses[user] = mode, reason

    def note_host_reads(self) -> None:
        obstacle = _obstacle(self.array)
        self.note(HOST, "copied" if obstacle else "shared", obstacle or "the host reads it in place")


# A host array is C-contiguous, and nobody writes to it.
Value: TypeAlias = Array | Buffer | Bound


class Memory:
    """The allocators of one workspace, and every buffer that they have made."""

    def __init__(self) -> None:
        self.courier: Courier | None = None
        self.has_work = False  # Whether a workload has been queued since the last wait.
        self._allocators: dict[Backend, list[Allocator]] = {}
        self._buffers: dict[Buffer, None] = {}
        self._in_flight: list[object] = []
        self._after_waiting: list[Callable[[], object]] = []
        self._sources: dict[Buffer, object] = {}

    def allocate(self, backend: Backend, nbytes: int) -> Buffer:
        buffer = self._buffer(backend, nbytes)
        with backend.blame(f"to allocate {nbytes} bytes"):
            buffer.held.append(buffer.allocator.allocate(nbytes))
        return buffer

    def imported(self, backend: Backend, array: Any, info: TensorInfo, writable: bool) -> Buffer | str:
        """The backend's import of an array, or the reason why there is none."""
        if isinstance(array, np.ndarray) and (obstacle := _obstacle(array)):
            return obstacle
        buffer = self._buffer(backend, info.nbytes)
        buffer.array, buffer.shape, buffer.dtype = array, info.shape, info.dtype
        if isinstance(array, np.ndarray):
            answer = backend.import_memory(buffer.allocator, array, writable, buffer.held)
        else:
            answer = backend.import_foreign(buffer.allocator, array, info, writable, buffer.held)
        if isinstance(answer, str):
            del self._buffers[buffer]
            return answer
        buffer.imported = answer
        return buffer

    def import_of(self, bound: Bound, backend: Backend) -> Buffer | str:
        if backend not in bound.imports:
            answer: Buffer | str
            if not backend.can_reconfigure:
                answer = "it cannot reconfigure its workloads"
            elif bound.overlapped and not backend.on_host:
                answer = f"the array overlaps input {bound.overlapped!r}"
            else:
                answer = self.imported(
                    backend, bound.array, TensorInfo(bound.shape, bound.dtype), bound.is_output
                )
            bound.imports[backend] = answer
        return bound.imports[backend]

    def use(self, bound: Bound, backend: Backend) -> Buffer | None:
        """Note that `backend` works on the array. None if it does so on a copy."""
        answer = self.import_of(bound, backend)
        mode, reason = mode_of(backend, answer)
        if not bound.on_host and mode == "copied":
            raise BindError(f"{bound.name!r} is not in host memory, and cannot be imported ({reason})")
        bound.note(backend.name, mode, reason)
        return answer if isinstance(answer, Buffer) else None

    def bring(self, name: str, value: Value, buffer: Buffer) -> None:
        """Queue what makes `buffer` hold the value. One from the host is brought once in a run."""
        if value is buffer or self._sources.get(buffer) is value:
            return
        if isinstance(value, Buffer):
            reason = f"it is on {value.backend.name}"
            self.write(name, self.on_host(name, value, f"{buffer.backend.name} needs it"), buffer, reason)
            self._sources.pop(buffer, None)
            return
        if buffer.imported:
            self._transfer(name, buffer, False, "", buffer.imported.before_run)
        else:
            self.write(name, _contiguous(value.array) if isinstance(value, Bound) else value, buffer)
        self._sources[buffer] = value

    def write(self, name: str, array: Array, buffer: Buffer, reason: str = "") -> None:
        self._in_flight.append(array)
        buffer.shape, buffer.dtype = array.shape, array.dtype
        self._transfer(name, buffer, False, reason, buffer.write, array)

    def copy_of(self, name: str, value: Value, reason: str = "") -> Array:
        """A new array, which is filled by the next `wait`."""
        if isinstance(value, Bound) and not value.on_host:
            bound, value = value, _foreign_buffer(value)
            self.bring(name, bound, value)
        if not isinstance(value, Buffer):
            return np.array(value.array if isinstance(value, Bound) else value, value.dtype, order="C")
        array = np.empty(value.shape, value.dtype)
        self._in_flight.append(array)
        self._transfer(name, value, True, reason, value.read, array)
        return array

    def on_host(self, name: str, value: Value, reason: str, wait: bool = True) -> Array:
        """The value, not to be written."""
        if isinstance(value, Bound) and value.on_host:
            value.note_host_reads()
            return _contiguous(value.array)
        if isinstance(value, np.ndarray):
            return value
        array = self.copy_of(name, value, reason)
        if wait:
            self.wait()
        return array

    def deliver(self, value: Value, bound: Bound) -> None:
        """Have the value in the caller's array by the next `wait`."""
        name = bound.name
        if not all(bound.shape):
            return
        if isinstance(value, Buffer) and value.imported and value.array is bound.array:
            self._transfer(name, value, True, "", value.imported.after_run)
            return
        if not isinstance(value, Buffer):
            bound.note(HOST, "copied", "no workload computes it")
        elif bound.uses.get(value.backend.name, ("",))[0] != "copied":
            bound.note(value.backend.name, "copied", f"{value.backend.name} must keep it in its own memory")
        if not bound.on_host:
            buffer = _foreign_buffer(bound)
            self.claim(bound, buffer)
            self.write(name, self.on_host(name, value, "it is copied into a device array"), buffer)
            self.deliver(buffer, bound)
        elif isinstance(value, Buffer) and not _obstacle(bound.array):
            self._transfer(name, value, True, "", value.read, bound.array)
        else:
            self._after_waiting.append(partial(np.copyto, bound.array, self.on_host(name, value, "", False)))

    def claim(self, bound: Bound, buffer: Buffer) -> None:
        """The owner of a foreign array may still have work queued on it, even if we only write it."""
        if buffer.imported and not bound.on_host:
            self._transfer(bound.name, buffer, False, "", buffer.imported.before_run)

    def after_waiting(self, call: Callable[[], object]) -> None:
        self._after_waiting.append(call)

    def wait(self) -> None:
        for backend, allocators in self._allocators.items():
            try:
                for allocator in allocators:
                    allocator.finish()
            except Exception as error:
                raise backend.failure(error, "in a run") from error
        self._in_flight, self.has_work = [], False
        calls, self._after_waiting = self._after_waiting, []
        for call in calls:
            call()

    def end_run(self, failed: bool) -> None:
        """After a failure, wait for what is queued: it may still write to the caller's arrays."""
        for allocators in self._allocators.values() if failed else ():
            with suppress(Exception):
                allocators[0].finish()
        self._in_flight, self._after_waiting, self._sources = [], [], {}

    def keep_only(self, live: Collection[object]) -> None:
        """Release all other buffers. No work is queued, and no workload points at them."""
        dead = [buffer for buffer in reversed(self._buffers) if buffer not in live]
        release_each([(buffer.held, buffer.how_to_release) for buffer in dead])
        self._buffers = {buffer: None for buffer in self._buffers if buffer in live}

    def close(self) -> None:
        self.keep_only(())
        release_each([(held, lambda allocator: allocator.close) for held in self._allocators.values()])
        self._allocators.clear()

    def _buffer(self, backend: Backend, nbytes: int) -> Buffer:
        held = self._allocators.setdefault(backend, [])
        buffer = Buffer(backend, held[0] if held else backend.allocator(held), nbytes)
        self._buffers[buffer] = None
        return buffer

    def _transfer(
        self,
        name: str,
        buffer: Buffer,
        to_host: bool,
        reason: str,
        call: Callable[..., object] | None,
        *arrays: Array,
    ) -> None:
        try:
            if call and self.courier:
                nbytes = TensorInfo(buffer.shape, buffer.dtype).nbytes
                self.courier(
                    name, buffer.backend, to_host, nbytes, reason, partial(_now, buffer, call, *arrays)
                )
            elif call:
                call(*arrays)
        except Exception as error:
            raise buffer.backend.failure(error, "in a run") from error


def mode_of(backend: Backend, answer: Buffer | str) -> tuple[str, str]:
    """The mode of an import or of its refusal, and the reason."""
    if isinstance(answer, str):
        return "copied", f"{backend.name}: {answer}"
    assert answer.imported
    return answer.imported.mode, f"{backend.name} {_MEANINGS[answer.imported.mode]}"


def worst_of(modes: Collection[tuple[str, str]]) -> tuple[str, str]:
    """The worst mode, with all reasons."""
    reasons = "; ".join(dict.fromkeys(reason for _, reason in modes))
    return min((mode for mode, _ in modes), key=_MODES.index), reasons


def _now(buffer: Buffer, call: Callable[..., object], *arrays: Array) -> None:
    call(*arrays)
    buffer.allocator.finish()


def _foreign_buffer(bound: Bound) -> Buffer:
    for answer in bound.imports.values():
        if isinstance(answer, Buffer):
            return answer
    raise BindError(f"{bound.name!r} is not in host memory, and no backend imports it")


def _contiguous(array: Array) -> Array:
    return np.array(array, array.dtype.newbyteorder("="), order="C") if _obstacle(array) else array


def _obstacle(array: Array) -> str | None:
    """What would stop any backend from importing `array`."""
    if not array.flags.c_contiguous:
        return "the array is not C-contiguous"
    if not array.flags.aligned:
        return f"the array is not aligned to its {array.itemsize}-byte elements"
    if not array.dtype.isnative:
        return "the array has the other byte order"
    return None

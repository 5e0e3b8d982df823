"""The memory of a stream's state that stays where it is. planning/appending.py explains its layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from armpy_core.graph import Array, Shape, Sizes, TensorInfo
from armpy_core.planning.appending import Cache, stored_shape
from armpy_core.planning.plan import Plan
from armpy_core.runtime.memory import Buffer, Memory, Value

# Growing moves a cache and points its workloads at the new place, so it starts with room for many steps.
_FIRST_LENGTH = 4096
_FIRST_BYTES = 256 << 20  # For all caches of a stream together.
_MOST_SPARE_BYTES = 64 << 20


class Rows(NamedTuple):
    """A tensor at the start of a buffer with room to spare, in which its `axis` comes first."""

    buffer: Buffer
    axis: int
    shape: Shape
    dtype: np.dtype[Any]

    def cut(self, length: int) -> Rows | Array:
        shape = (*self.shape[: self.axis], length, *self.shape[self.axis + 1 :])
        return self._replace(shape=shape) if length else np.empty(shape, self.dtype)

    def as_stored(self) -> Buffer:
        self.buffer.shape, self.buffer.dtype = stored_shape(self.shape, self.axis), self.dtype
        return self.buffer


class Caches:
    """`buffers` has the newest of each cache. They outlive a reset, and so do the workloads that use them."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.buffers: dict[str, Buffer] = {}

    def arrange(self, plan: Plan, sizes: Sizes, values: dict[str, Any]) -> bool:
        """Replace the values that do not lie as the plan wants them by copies. False if there are none."""
        misplaced = [
            name
            for name, (_, axis, _, nbytes, _) in plan.caches.items()
            if type(x := values[name]) is not Rows or x.axis != axis or x.buffer.nbytes < sizes[nbytes]
        ]
        strays = {name: x for name, x in values.items() if type(x) is Rows and name not in plan.caches}
        arriving = [name for name in plan.unchanged if type(values[name]) is not Buffer]
        if not (misplaced or strays or arriving):
            return False

        memory, backend = self._memory, plan.placement.backends[0]
        strays |= {name: x for name in misplaced if not _can_move(x := values[name], plan.caches[name])}
        for name, x in strays.items():
            if isinstance(x, Rows) and self.buffers.get(name) is x.buffer:
                del self.buffers[name]
        values.update(self.on_host(strays, "its layout changes"))
        for name in arriving:
            array, values[name] = values[name], memory.allocate(backend, values[name].nbytes)
            memory.write(name, array, values[name], "it is kept as state")
        for name in misplaced:
            _, axis, shape, nbytes, _ = plan.caches[name]
            if name not in self.buffers or self.buffers[name].nbytes < sizes[nbytes]:
                room = _room(sizes[nbytes], sizes[shape[axis]], len(plan.caches))
                self.buffers[name] = memory.allocate(backend, room)
            values[name] = self._moved(name, values[name], axis)
        return True

    def on_host(self, values: Mapping[str, Value | Rows], reason: str = "") -> dict[str, Array]:
        """Copies, in the usual layout."""
        copies = {
            name: self._memory.copy_of(name, x.as_stored() if isinstance(x, Rows) else x, reason)
            for name, x in values.items()
        }
        self._memory.wait()
        for name, x in values.items():
            if isinstance(x, Rows):
                copies[name] = np.ascontiguousarray(copies[name].swapaxes(0, 1)).reshape(x.shape)
        return copies

    def _moved(self, name: str, x: Array | Rows, axis: int) -> Rows:
        buffer = self.buffers[name]
        if isinstance(x, Rows):
            with buffer.backend.blame("to move a cache"):
                nbytes = TensorInfo(x.shape, x.dtype).nbytes
                buffer.allocator.copy(x.as_stored().handle, buffer.held[0], 0, nbytes)
        elif x.size:
            length, outer, inner = stored_shape(x.shape, axis)
            stored = np.ascontiguousarray(x.reshape(outer, length, inner).swapaxes(0, 1))
            self._memory.write(name, stored, buffer, "it is kept as state")
        return Rows(buffer, axis, x.shape, x.dtype)


def _can_move(x: object, cache: Cache) -> bool:
    """Without going by the host."""
    return isinstance(x, Rows) and x.axis == cache.axis and x.buffer.backend.can_copy(x.buffer.allocator)


def _room(nbytes: int, length: int, count: int) -> int:
    first = min(nbytes // length * _FIRST_LENGTH, _FIRST_BYTES // count)
    return min(max(2 * nbytes, first), nbytes + _MOST_SPARE_BYTES)

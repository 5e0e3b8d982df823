"""Runs a loop's body again and again. Only its condition comes to the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping

import numpy as np

from armpy_core._limits import limits
from armpy_core.errors import UnsupportedError
from armpy_core.graph import Array, TensorInfo
from armpy_core.ops.registry import require
from armpy_core.readers.model import Loop
from armpy_core.readers.shared.sizes import require_size
from armpy_core.runtime.memory import Buffer, Memory, Value

_MOST_QUEUED_TRIPS = 64
_LEAST_ROWS = 16


def run_loop(
    loop: Loop,
    operands: Mapping[str, Value],
    run_body: Callable[[dict[str, Value]], Mapping[str, Value]],
    memory: Memory,
    stacks: Mapping[str, Stack],
) -> list[Value]:
    """The loop's outputs. `stacks` has an empty one for each output that it collects."""

    def number(name: str, values: Mapping[str, Value]) -> int:
        return int(memory.on_host(name, values[name], "it decides whether a loop goes on").item())

    trips = number(loop.trips, operands) if loop.trips else limits.loop_iterations + 1
    goes_on = not loop.enters or number(loop.enters, operands)
    values = {name: operands[outer] for name, outer in loop.first.items()}
    for trip in itertools.count():
        if trip >= trips or not goes_on:
            break
        if (trip + 1 if loop.repeats else trips) > limits.loop_iterations:
            raise UnsupportedError("a loop has more iterations than armpy.limits.loop_iterations")
        results = run_body(values | {loop.counter: np.array(trip, np.int64)} if loop.counter else values)
        values = values | {name: results[later] for name, later in loop.carried.items()}
        for name, stack in stacks.items():
            stack.append(name, results[name])
        goes_on = not loop.repeats or number(loop.repeats, results)
        if not (trip + 1) % _MOST_QUEUED_TRIPS:
            memory.wait()
    stacked = {name: stack.whole(name) for name, stack in stacks.items() if stack.length}
    return [values[name] for name in loop.results] + [
        stacked.get(name, none) for name, none in loop.collected
    ]


class Stack:
    """The values that an output has had, one for each trip: on their device, if its allocator can copy.

    `buffers` are those that earlier runs of the loop used. It takes one that is not `needed`, or adds one.
    """

    def __init__(self, memory: Memory, buffers: list[Buffer], needed: Collection[Buffer]) -> None:
        self.length = 0
        self._memory, self._buffers = memory, buffers
        self._buffer = next((buffer for buffer in buffers if buffer not in needed), None)
        self._rows: list[Array] = []
        self._row: TensorInfo | None = None

    def append(self, name: str, value: Value) -> None:
        row = self._row = self._row or TensorInfo(value.shape, value.dtype)
        require(value.shape == row.shape, "a scan output changes its shape between iterations")
        require_size((self.length + 1, *row.shape), row.dtype.itemsize)
        in_place = not self._rows and isinstance(value, Buffer) and value.backend.can_copy(value.allocator)
        if in_place and isinstance(value, Buffer) and (buffer := self._with_room(value, row.nbytes)):
            with buffer.backend.blame("to copy"):
                buffer.allocator.copy(value.handle, buffer.held[0], self.length * row.nbytes, row.nbytes)
        else:
            if self.length and not self._rows:
                self._rows = list(
                    self._memory.on_host(name, self.whole(name), "its rows are not all on one device")
                )
            self._rows.append(
                self._memory.copy_of(name, value, "its backend cannot stack the rows of a loop")
            )
        self.length += 1

    def whole(self, name: str) -> Value:
        if self._rows:
            self._memory.wait()
            return np.stack(self._rows)
        assert self._buffer and self._row
        self._buffer.shape, self._buffer.dtype = (self.length, *self._row.shape), self._row.dtype
        return self._buffer

    def _with_room(self, row: Buffer, row_bytes: int) -> Buffer | None:
        """None if the earlier rows are on another backend."""
        old = self._buffer
        if old and old.backend is row.backend and old.nbytes >= (self.length + 1) * row_bytes:
            return old
        if old and old.backend is not row.backend and self.length:
            return None
        new = self._memory.allocate(row.backend, max(2 * self.length, _LEAST_ROWS) * row_bytes)
        if old and self.length:
            self.whole("")
            with new.backend.blame("to copy"):
                new.allocator.copy(old.handle, new.held[0], 0, self.length * row_bytes)
        self._buffers[:] = [new, *(buffer for buffer in self._buffers if buffer is not old)]
        self._buffer = new
        return new

"""Ready-made parts for a backend that computes in host memory, where a handle is a NumPy array."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from armpy_core.backend.contract import Allocator, Device, Handle, Workload, page_aligned
from armpy_core.graph import Array, Node, Sizes, TensorInfo


class HostAllocator(Allocator):
    def allocate(self, nbytes: int) -> Array:
        return page_aligned(TensorInfo((nbytes,), np.uint8))

    def view(self, memory: Array, info: TensorInfo) -> Array:
        return memory.reshape(-1).view(np.uint8)[: info.nbytes].view(info.dtype).reshape(info.shape)

    def write(self, handle: Array, array: Array) -> None:
        handle[...] = array

    def read(self, handle: Array, array: Array) -> None:
        array[...] = handle


class HostWorkload(Workload):
    """Runs `compute(*input arrays)`, constants among them, and copies the result into the output.

    For a fused node with several outputs, `compute` returns an array for each. It resizes: `compute` gets
    arrays of the run's shapes, and if it `takes_sizes`, the run's `Sizes` before them.
    """

    def __init__(
        self,
        device: Device,
        node: Node,
        compute: Callable[..., Any],
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
        *,
        takes_sizes: bool = False,
    ) -> None:
        self._compute, self._takes_sizes = compute, takes_sizes
        self._shapes = [x.shape for x in (*node.inputs, *node.outputs)]
        # A form of its own, so that it is never mistaken for what the backend prepares itself.
        self._constants = [
            device.prepared(x, _as_constant, form=HostWorkload) if x.is_constant else None
            for x in node.inputs
        ]
        self._point_at(inputs, outputs)

    def reconfigured(self, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> Self:
        """What `armpy_reconfigure` should return."""
        other = copy.copy(self)
        other._point_at(inputs, outputs)
        return other

    def resize(self, sizes: Sizes) -> None:
        shapes = [sizes[shape] for shape in self._shapes]
        self._use(
            sizes,
            [x.reshape(-1)[: math.prod(s)].reshape(s) for x, s in zip(self._whole, shapes, strict=True)],
        )

    def run(self) -> None:
        results = self._compute(*self._arrays)
        is_listed = isinstance(results, list | tuple) and len(results) == 1
        if len(self._outputs) == 1 and not is_listed:
            self._outputs[0][...] = results
            return
        for output, result in zip(self._outputs, results, strict=True):
            output[...] = result

    def _point_at(self, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        self._whole: list[Any] = [
            *(c if x is None else x for x, c in zip(inputs, self._constants, strict=True)),
            *outputs,
        ]
        self._use(Sizes(), self._whole)

    def _use(self, sizes: Sizes, arrays: Sequence[Array]) -> None:
        count = len(self._constants)
        self._arrays = [sizes, *arrays[:count]] if self._takes_sizes else arrays[:count]
        self._outputs = arrays[count:]


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _as_constant(value: Array) -> Array:
    return read_only(np.require(value, requirements=["C", "A"]))

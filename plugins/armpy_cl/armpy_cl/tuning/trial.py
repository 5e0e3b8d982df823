"""Runs one node with given parameters on random data, for its result and its time."""

from __future__ import annotations

import numpy as np

from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_cl.device.workload import KernelWorkload, compile_node
from armpy_cl.target import Target
from armpy_core.backend import Array, Handle, Node, Tensor

# A launch costs the host about this much, which the device's timers do not show.
_LAUNCH_SECONDS = 4e-6


class Trials:
    def __init__(self, device: ClDevice, node: Node) -> None:
        self._device, self._node = device, node
        self._queue = queue = Queue(device)
        self._handles: list[Handle] = [
            None if x.is_constant else queue.allocate(x.info.nbytes) for x in (*node.inputs, *node.outputs)
        ]
        generator = np.random.default_rng(0)
        for x, handle in zip(node.inputs, self._handles, strict=False):
            if handle:
                queue.write(handle, _random(generator, x))
        self._expected = self._results(self._workload(device.target.with_tuned({})))

    def seconds(self, target: Target, to_beat: float = np.inf) -> float | None:
        """None if the result is not that of the untuned kernels, which the conformance kit checks."""
        workload = self._workload(target)
        pairs = zip(self._results(workload), self._expected, strict=True)
        if not all(_agree(result, expected, loosely=target.half_storage) for result, expected in pairs):
            return None
        times = [self._queue.measure(workload) for _ in range(2)]
        if min(times) < 1.5 * to_beat:
            times += [self._queue.measure(workload) for _ in range(9)]
        return float(np.percentile(times, 25)) + _LAUNCH_SECONDS * len(workload.compiled)

    def _workload(self, target: Target) -> KernelWorkload:
        return KernelWorkload(
            self._queue, compile_node(self._device, self._queue, self._node, target), self._handles
        )

    def _results(self, workload: KernelWorkload) -> list[Array]:
        results = [np.empty(y.shape, y.dtype) for y in self._node.outputs]
        outputs = list(zip(self._handles[len(self._node.inputs) :], results, strict=True))
        # What a kernel leaves unwritten must not look right from the trial before.
        for handle, result in outputs:
            self._queue.write(handle, np.full(result.nbytes, 0x7B, np.uint8))
        workload.run()
        for handle, result in outputs:
            self._queue.read(handle, result)
        self._queue.finish()
        return results


def _random(generator: np.random.Generator, x: Tensor) -> Array:
    if x.dtype.kind == "f":
        return generator.standard_normal(x.shape, np.float32).astype(x.dtype, copy=False)
    return generator.integers(0, 2 if x.dtype.kind == "b" else 32, x.shape).astype(x.dtype)


def _agree(result: Array, expected: Array, loosely: bool) -> bool:
    if result.dtype.kind != "f":
        return np.array_equal(result, expected)
    largest = float(np.abs(expected).max(where=np.isfinite(expected), initial=0))
    tolerance = 4e-3 if loosely or result.dtype == np.float16 else 1e-4
    return np.allclose(result, expected, rtol=0, atol=tolerance * largest, equal_nan=True)

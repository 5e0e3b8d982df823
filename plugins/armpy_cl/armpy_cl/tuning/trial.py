"""Runs nodes with given choices on random data, for their results and their time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyopencl as cl

from armpy_cl.device.fallbacks import plainer_targets
from armpy_cl.device.network import ClDevice
from armpy_cl.device.queue import Queue
from armpy_cl.device.workload import KernelWorkload, compile_node
from armpy_cl.target import Target
from armpy_core import BackendError, UnsupportedError
from armpy_core.backend import Array, Handle, Node, Tensor

# A launch costs the host about this much, which the device's timers do not show.
_LAUNCH_SECONDS = 4e-6
_LONG_SECONDS = 0.05  # Such a time is steady enough after two runs.

FAILURES = (cl.Error, BackendError, UnsupportedError)


class Trials:
    """`nodes_for` gives the nodes that lead from the inputs to the outputs."""

    def __init__(
        self,
        device: ClDevice,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        nodes_for: Callable[[Target], Sequence[Node]],
    ) -> None:
        self._device, self._outputs, self._nodes_for = device, outputs, nodes_for
        self._queue = queue = Queue(device)
        self._ends = {x: queue.allocate(x.info.nbytes) for x in (*inputs, *outputs) if not x.is_constant}
        self._between: list[Handle] = []  # Of the latest trial.
        generator = np.random.default_rng(0)
        for x in filter(self._ends.__contains__, inputs):
            queue.write(self._ends[x], _random(generator, x))
        self._reference, self._expected = self._first_that_runs(
            replace(device.target, chains=False).with_tuned({})
        )

    def untuned_seconds(self) -> float:
        return self.seconds(self._reference) or 0.0

    def seconds(self, target: Target, to_beat: float = np.inf) -> float | None:
        """None if the result is not that of the untuned kernels, which the conformance kit checks."""
        workloads = self._workloads(target)
        pairs = zip(self._results(workloads), self._expected, strict=True)
        if not all(_agree(result, expected, loosely=target.half_storage) for result, expected in pairs):
            return None
        times = [sum(map(self._queue.measure, workloads)) for _ in range(2)]
        if min(times) < min(1.5 * to_beat, _LONG_SECONDS):
            times += [sum(map(self._queue.measure, workloads)) for _ in range(9)]
        launches = sum(len(workload.compiled) for workload in workloads)
        return float(np.percentile(times, 25)) + _LAUNCH_SECONDS * launches

    def _first_that_runs(self, untuned: Target) -> tuple[Target, list[Array]]:
        """What an untuned run computes with, which falls back if the driver refuses a kernel."""
        failures = []
        for target in (untuned, *plainer_targets(untuned)):
            try:
                return target, self._results(self._workloads(target))
            except FAILURES as error:
                failures.append(error)
        raise failures[0]

    def _workloads(self, target: Target) -> list[KernelWorkload]:
        queue, workloads = self._queue, []
        queue.finish()  # A trial that failed may have left kernels that use them.
        while self._between:
            queue.release(self._between.pop())
        buffers: dict[Tensor, Handle] = dict(self._ends)
        for node in self._nodes_for(target):
            fresh = {y: queue.allocate(y.info.nbytes) for y in node.outputs if y not in buffers}
            buffers |= fresh
            self._between += fresh.values()
            handles: list[Handle] = [buffers.get(x) for x in (*node.inputs, *node.outputs)]
            workloads.append(KernelWorkload(queue, compile_node(self._device, queue, node, target), handles))
        return workloads

    def _results(self, workloads: Sequence[KernelWorkload]) -> list[Array]:
        results = [np.empty(y.shape, y.dtype) for y in self._outputs]
        outputs = [(self._ends[y], result) for y, result in zip(self._outputs, results, strict=True)]
        # What a kernel leaves unwritten must not look right from the trial before.
        for handle, result in outputs:
            self._queue.write(handle, np.full(result.nbytes, 0x7B, np.uint8))
        for workload in workloads:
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

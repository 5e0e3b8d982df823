"""Holds `armpy_import_foreign` to its contract, with device arrays that the backend makes for the purpose."""

from __future__ import annotations

from collections import Counter
from types import SimpleNamespace

import numpy as np

from armpy_core.backend.contract import Import, Workload
from armpy_core.graph import Array, TensorInfo
from armpy_core.testing.bench import Bench, Task
from armpy_core.testing.faults import Failure, Fault
from armpy_core.testing.guarded import Allocated, Guarded


class Foreign(Allocated):
    """A block that workloads reach only through the import of a device array over it."""

    imported: Import | None = None

    def adopt(self, imported: Import) -> None:
        self.imported, self.handle = imported, self._allocator.view(imported.handle, self._info)

    def erase(self) -> None:
        super().erase()
        self._before_run()

    def write(self, array: Array) -> None:
        super().write(array)
        self._before_run()

    def read(self) -> Array:
        """What is "shared" must be there without `after_run`."""
        early = super().read()
        if self.imported and self.imported.after_run:
            self.imported.after_run()
        return early if self.imported and self.imported.mode == "shared" else super().read()

    def _before_run(self) -> None:
        if self.imported and self.imported.before_run:
            self.imported.before_run()


def try_foreign_arrays(bench: Bench, workload: Workload, task: Task, checked: Counter[str]) -> None:
    if not bench.backend.imports_foreign:
        return
    regions = []

    def foreign(info: TensorInfo, is_output: bool) -> Guarded:
        memory = Foreign(bench.allocator, info, is_output, bench.cleanup)
        if _offer(bench, SimpleNamespace(shape=info.shape), info, is_output):
            raise Failure(Fault.WRONG_FOREIGN, "it imported an object that has a shape and nothing else")
        array = bench.backend.export_foreign(bench.allocator, memory.handle, info)
        if array is not None and (imported := _offer(bench, array, info, is_output)):
            _require_strictness(bench, array, info, is_output, imported)
            memory.adopt(imported)
            bench.lent.append(array)
            regions.append(imported.region)
            checked["foreign imports"] += 1
        return memory

    memory = bench.memory(foreign, task)
    known = [region for region in regions if region]
    for i, (owner, start, end) in enumerate(known):
        if any(owner == other and start < stop and first < end for other, first, stop in known[:i]):
            raise Failure(Fault.WRONG_FOREIGN, "the regions of two separate arrays overlap")
    if regions:
        bench.run(bench.reconfigure(workload, memory), memory, task, Fault.WRONG_FOREIGN)


def _require_strictness(bench: Bench, array: object, info: TensorInfo, writable: bool, first: Import) -> None:
    other = np.dtype(np.int32 if info.dtype == np.float32 else np.float32)
    if _offer(bench, array, TensorInfo(info.shape, other), writable):
        raise Failure(Fault.WRONG_FOREIGN, f"it imported an array of {info.dtype} as {other}")
    again = _offer(bench, array, info, writable) or first
    if first.region and (again.region != first.region or first.region[2] - first.region[1] < info.nbytes):
        problem = f"one array of {info.nbytes} bytes has the regions {first.region} and {again.region}"
        raise Failure(Fault.WRONG_FOREIGN, f"{problem}, so the core would miss overlaps")


def _offer(bench: Bench, array: object, info: TensorInfo, writable: bool) -> Import | None:
    answer = bench.backend.import_foreign(bench.allocator, array, info, writable)
    if isinstance(answer, str):
        return None
    bench.cleanup.callback(lambda held: answer.release and answer.release(), array)
    return answer

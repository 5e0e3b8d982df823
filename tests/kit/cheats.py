"""A right backend with memory of its own, and backends that each spoil one thing about it."""

import copy

import numpy as np
from armpy_ref import plugin as ref

from armpy_core.backend import Allocator, BackendInfo, Import, Workload, fuse, hookimpl


class QueueAllocator(Allocator):
    """Works only in `finish`, so the kit must wait wherever a GPU would need it to."""

    def __init__(self):
        self.queue = []
        self.blocks = 0

    def allocate(self, nbytes):
        self.blocks += 1
        return np.zeros(nbytes, np.uint8)

    def release(self, block):
        self.blocks -= 1

    def close(self):
        assert not self.blocks and not self.queue

    def view(self, memory, info):
        return np.ndarray(info.shape, info.dtype, memory)

    def write(self, handle, array):
        self.queue.append(lambda: np.copyto(handle, array))

    def read(self, handle, array):
        self.queue.append(lambda: np.copyto(array, handle))

    def finish(self):
        while self.queue:
            self.queue.pop(0)()


class Work(Workload):
    def __init__(self, backend, allocator, node, kernel, inputs, outputs):
        self.backend, self.allocator, self.node, self.kernel = backend, allocator, node, kernel
        self.inputs, self.outputs = inputs, outputs

    def run(self):
        self.allocator.queue.append(lambda: self.backend.compute(self))


class Honest:
    @hookimpl
    def armpy_backend(self):
        return BackendInfo("trial", 2)

    @hookimpl
    def armpy_supports(self, node):
        return ref.armpy_supports(node)

    @hookimpl
    def armpy_allocator(self):
        return QueueAllocator()

    @hookimpl
    def armpy_rewrite(self, graph):
        return graph.replace(self.fusions(graph))

    @hookimpl
    def armpy_create_workload(self, device, allocator, node, inputs, outputs):
        return Work(
            self, allocator, node, ref.armpy_create_workload(device, node, inputs, outputs), inputs, outputs
        )

    @hookimpl
    def armpy_reconfigure(self, workload, inputs, outputs):
        return self.reconfigure(workload, inputs, outputs)

    @hookimpl
    def armpy_import_memory(self, allocator, array, writable):
        return self.import_memory(allocator, array, writable)

    def fusions(self, graph):
        for node in graph.nodes:
            reader = graph.sole_consumer(node.output)
            if node.op == "add" and reader and reader.op == "maximum":
                yield fuse("add_maximum", [node, reader])

    def compute(self, work):
        work.kernel.reconfigured(work.inputs, work.outputs).run()

    def reconfigure(self, workload, inputs, outputs):
        other = copy.copy(workload)
        other.inputs, other.outputs = inputs, outputs
        return other

    def import_memory(self, allocator, array, writable):
        return Import(array)


class Pinning(Honest):
    """Right too: it transfers between the array and a twin, and says so."""

    mode = "pinned"

    def import_memory(self, allocator, array, writable):
        twin = array.copy()
        return Import(
            twin, self.mode, lambda: allocator.write(twin, array), lambda: allocator.read(twin, array)
        )


def beyond(handle, offset):
    """The element at `offset` from a handle's start, as a kernel's pointer would reach it."""
    flat = handle.reshape(-1)
    step = offset * flat.itemsize
    return np.lib.stride_tricks.as_strided(flat, (2,), (step,))[1:]


class RaggedTail(Honest):
    def compute(self, work):
        tail = work.outputs[0].reshape(-1)[work.outputs[0].size // 8 * 8 :]
        before = tail.copy()
        super().compute(work)
        tail[...] = before


class WritesPastTheEnd(Honest):
    def compute(self, work):
        super().compute(work)
        beyond(work.outputs[0], work.outputs[0].size)[...] = 0


class WritesBeforeTheStart(Honest):
    def compute(self, work):
        super().compute(work)
        if any(work.outputs[0].ctypes.data == address for address in self.imported):
            beyond(work.outputs[0], -1)[...] = 0

    def import_memory(self, allocator, array, writable):
        self.imported = [array.ctypes.data]
        return Import(array)


class ReadsPastTheEnd(Honest):
    def compute(self, work):
        super().compute(work)
        work.outputs[0] += 0 * beyond(work.inputs[0], work.inputs[0].size)


class UsesInputAsScratch(Honest):
    def compute(self, work):
        super().compute(work)
        work.inputs[0][...] = 0


class AddsToOutput(Honest):
    def compute(self, work):
        before = work.outputs[0].copy()
        super().compute(work)
        work.outputs[0] += before


class RightOnlyOnce(Honest):
    def compute(self, work):
        if not hasattr(work, "has_run"):
            super().compute(work)
        work.has_run = True


class CopiesInputsOnImport(Honest):
    def import_memory(self, allocator, array, writable):
        return Import(array if writable else array.copy())


class CopiesOutputsOnImport(Honest):
    def import_memory(self, allocator, array, writable):
        return Import(array.copy() if writable else array, "pinned")


class CallsTransfersShared(Pinning):
    mode = "shared"


class KeepsOldOutput(Honest):
    def reconfigure(self, workload, inputs, outputs):
        return super().reconfigure(workload, inputs, workload.outputs)


class KeepsOldInputs(Honest):
    def reconfigure(self, workload, inputs, outputs):
        return super().reconfigure(workload, workload.inputs, outputs)


class ChangesOldWorkload(Honest):
    def reconfigure(self, workload, inputs, outputs):
        workload.inputs, workload.outputs = inputs, outputs
        return copy.copy(workload)


class ReleasesWhatIsShared(Honest):
    def reconfigure(self, workload, inputs, outputs):
        other = super().reconfigure(workload, inputs, outputs)
        other.release = lambda: delattr(workload, "kernel")
        return other


class FusesWrongly(Honest):
    def compute(self, work):
        super().compute(work)
        if work.node.subgraph:
            np.minimum(work.outputs[0], 1, out=work.outputs[0])


class DropsANode(Honest):
    def fusions(self, graph):
        for node in super().fusions(graph):
            add = node.subgraph.nodes[0]
            yield type(node)("add", add.inputs, node.outputs, {})


class RoundsTo(Honest):
    """Computes on float32 operands with fewer bits of mantissa, as TF32 does with 10."""

    def __init__(self, bits):
        self.mask = np.uint32(0xFFFFFFFF << (23 - bits) & 0xFFFFFFFF)

    def compute(self, work):
        inputs = [x if x is None else (x.view(np.uint32) & self.mask).view(np.float32) for x in work.inputs]
        work.kernel.reconfigured(inputs, work.outputs).run()


class Replaces(Honest):
    def __init__(self, op, function):
        self.op, self.function = op, function

    def compute(self, work):
        super().compute(work)
        if work.node.op == self.op:
            arrays = [t.value if x is None else x for x, t in zip(work.inputs, work.node.inputs, strict=True)]
            work.outputs[0][...] = self.function(*arrays)


class DeclinesAll(Honest):
    @hookimpl
    def armpy_supports(self):
        return "it is shy"

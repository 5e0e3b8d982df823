"""Right backends with device arrays, resizing or a compiler, and backends that each spoil one thing there."""

import numpy as np
from armpy_ref import plugin as ref
from kit.cheats import Honest, QueueAllocator

from armpy_core.backend import (
    BackendInfo,
    HostWorkload,
    Import,
    Sizes,
    decompose,
    fuse,
    hookimpl,
    numpy_function,
)

REQUANTIZING = ("add", "mul_high", "rounding_shift", "cast", "mul", "div", "round", "minimum", "maximum")


class FusesRequantization(Honest):
    """Fuses an integer product with what follows, and there alone has other functions for some operators."""

    def __init__(self, **functions):
        self.functions = functions

    @hookimpl
    def armpy_supports(self, node):
        return node.op != "quantize" and ref.armpy_supports(node)

    def fusions(self, graph):
        for product in graph.nodes:
            if product.op in ("conv2d", "matmul") and product.output.dtype == np.int32:
                chain = [product]
                while (reader := graph.sole_consumer(chain[-1].output)) and reader.op in REQUANTIZING:
                    chain.append(reader)
                yield fuse("requantized", chain)

    def compute(self, work):
        if not work.node.subgraph:
            return super().compute(work)
        values = dict(zip(work.node.inputs, work.inputs, strict=True))
        for piece in work.node.subgraph.nodes:
            function = self.functions.get(piece.op) or (
                lambda *xs, piece=piece: ref._function(piece)(Sizes(), *xs)
            )
            operands = [x.value if x.is_constant else values[x] for x in piece.inputs]
            values[piece.output] = function(*operands).astype(piece.output.dtype)
        work.outputs[0][...] = values[work.node.output]


class WithScratch(Honest):
    """Each workload has a block of its own."""

    @hookimpl
    def armpy_create_workload(self, device, allocator, node, inputs, outputs):
        return self.with_scratch(super().armpy_create_workload(device, allocator, node, inputs, outputs))

    def reconfigure(self, workload, inputs, outputs):
        return self.with_scratch(super().reconfigure(workload, inputs, outputs))

    def with_scratch(self, work):
        block = work.allocator.allocate(64)
        work.release = lambda: work.allocator.release(block)
        return work


class ForgetsScratch(WithScratch):
    @hookimpl
    def armpy_allocator(self):
        allocator = QueueAllocator()
        allocator.close = lambda: None
        return allocator

    def with_scratch(self, work):
        work.allocator.allocate(64)
        return work


class RemembersWorkloads(Honest):
    def __init__(self, most=None):
        self.most, self.kept = most, []

    def reconfigure(self, workload, inputs, outputs):
        self.kept = [super().reconfigure(workload, inputs, outputs), *self.kept][: self.most]
        return self.kept[0]


class NeverFrees(Honest):
    def __init__(self):
        self.blocks = []

    @hookimpl
    def armpy_allocator(self):
        allocator, kept = QueueAllocator(), self.blocks
        allocator.view = lambda memory, info: (
            kept.append(memory) or np.ndarray(info.shape, info.dtype, memory)
        )
        return allocator


class ForgetsImports(ForgetsScratch):
    with_scratch = WithScratch.with_scratch

    @hookimpl
    def armpy_import_memory(self, allocator, array):
        allocator.allocate(array.nbytes)
        return Import(array)


class RemembersArrays(Honest):
    def __init__(self, most=None):
        self.most, self.kept = most, []

    @hookimpl
    def armpy_import_memory(self, array):
        self.kept = [array.reshape(-1), *self.kept][: self.most]
        return Import(array)


class DeviceArray:
    def __init__(self, memory):
        self.memory, self.shape = memory, memory.shape


class ImportsForeign(Honest):
    @hookimpl
    def armpy_export_foreign(self, handle):
        return DeviceArray(handle)

    @hookimpl
    def armpy_import_foreign(self, array, info):
        return self.refusal(array, info) or self.imported(array.memory)

    def refusal(self, array, info):
        if not isinstance(array, DeviceArray):
            return "it is no device array"
        return array.memory.dtype != info.dtype and "it has another type"

    def imported(self, memory):
        return Import(memory, region=("device", memory.ctypes.data, memory.ctypes.data + memory.nbytes))


class RemembersDeviceArrays(ImportsForeign):
    def __init__(self):
        self.kept = []

    def refusal(self, array, info):
        self.kept.append(array)
        return super().refusal(array, info)


class TrustsAnyObject(ImportsForeign):
    def refusal(self, array, info):
        return array.memory.dtype != info.dtype and "it has another type"


class TrustsTheType(ImportsForeign):
    def refusal(self, array, info):
        return not isinstance(array, DeviceArray) and "it is no device array"


class CopiesForeign(ImportsForeign):
    def imported(self, memory):
        return Import(memory.copy())


class CountsRegionsInElements(ImportsForeign):
    def imported(self, memory):
        return Import(memory, region=(id(memory), 0, memory.size))


class Resizes:
    """ref, but for `resized`, which stands between the core and a workload's `resize`."""

    armpy_supports = staticmethod(ref.armpy_supports)

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("trial", 2, resizes=True)

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        backend = self

        class Work(HostWorkload):
            def resize(self, sizes):
                backend.resized(self, sizes)

        return Work(device, node, ref._function(node), inputs, outputs, takes_sizes=True)

    @hookimpl
    def armpy_reconfigure(self, workload, inputs, outputs):
        other = workload.reconfigured(inputs, outputs)
        other.original, other.sizes = workload, None
        return other

    def resized(self, work, sizes):
        HostWorkload.resize(work, sizes)


class ResizesOnce(Resizes):
    def resized(self, work, sizes):
        work.sizes = getattr(work, "sizes", None) or sizes
        super().resized(work, work.sizes)


class SharesSizes(Resizes):
    def resized(self, work, sizes):
        super().resized(work, sizes)
        if hasattr(work, "original"):
            super().resized(work.original, sizes)


class Copies(Honest):
    def __init__(self, shift=0):
        self.shift = shift

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("trial", 2)

    @hookimpl
    def armpy_allocator(self):
        shift = self.shift

        class Copying(QueueAllocator):
            def copy(self, handle, block, offset, nbytes):
                self.write(block[offset + shift :][:nbytes], handle.reshape(-1).view(np.uint8))

        return Copying()


class Engine:
    """Its program is the graph. `spoil(op, result)` may change each result."""

    def __init__(self, spoil=lambda op, result: result):
        self.spoil = spoil

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("trial", 2)

    @hookimpl
    def armpy_supports(self, node):
        return bool(numpy_function(node) and not decompose(node)) or "it is too heavy"

    @hookimpl
    def armpy_compile(self, device, graph):
        return self.compile(device, graph)

    @hookimpl
    def armpy_load(self, device, graph, compiled):
        return self.load(device, graph, compiled)

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs, program):
        def compute(*arrays):
            values = dict(zip(self.input_keys(program, node), arrays, strict=True))
            for piece in program.nodes:
                operands = [x.value if x.is_constant else values[x] for x in piece.inputs]
                values[piece.output] = self.spoil(piece.op, numpy_function(piece)(*operands))
            results = [values[y] for y in program.outputs.values()]
            return results if len(results) > 1 else results[0]

        return HostWorkload(device, node, np.errstate(all="ignore")(compute), inputs, outputs)

    def compile(self, device, graph):
        return b"program"

    def load(self, device, graph, compiled):
        return graph

    def input_keys(self, program, node):
        return program.inputs.values()


class KeepsProgramsInTheDevice(Engine):
    def compile(self, device, graph):
        vars(device).setdefault("programs", []).append(graph)
        return bytes([len(device.programs) - 1])

    def load(self, device, graph, compiled):
        return device.programs[compiled[0]]


class KnowsTensorsByIdentity(Engine):
    def input_keys(self, program, node):
        return node.inputs

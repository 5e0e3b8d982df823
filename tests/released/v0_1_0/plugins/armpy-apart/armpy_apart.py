"""A backend of hook API 1 with memory and a queue of its own, which relies on all that API 1 promised."""

import numpy as np
from armpy_core.backend import Allocator, BackendInfo, Device, Import, Workload, hookimpl, numpy_function

OPERATORS = """
abs acos acosh add argmax argmin asin asinh atan atanh attention batch_norm bit_and bit_or bit_xor broadcast
cast ceil concat conv2d cos cosh cumsum dequantize div equal erf exp expm1 floor gather gelu layer_norm less
less_equal log log1p logical_not matmul max_pool2d maximum minimum mul mul_high neg pad pow quantize
reduce_max reduce_mean reduce_min reduce_prod reduce_sum rem reshape round rounding_shift rsqrt scatter
shift_left shift_right sigmoid sign sin sinh slice softmax sqrt sub sum_pool2d tan tanh transpose where
""".split()
blocks_held, workloads_held = set(), set()


class Memory:
    def __init__(self, array):
        self.array = array


class Queue(Allocator):
    """Nothing happens before `finish`."""

    def __init__(self):
        self.pending = []

    def allocate(self, nbytes):
        assert type(nbytes) is int
        block = Memory(np.zeros(nbytes, np.uint8))
        blocks_held.add(block)
        return block

    def release(self, block):
        blocks_held.remove(block)

    def view(self, memory, info):
        assert all(type(size) is int for size in info.shape)
        raw = memory.array.reshape(-1).view(np.uint8)
        return Memory(raw[: info.nbytes].view(info.dtype).reshape(info.shape))

    def write(self, handle, array):
        assert array.shape == handle.array.shape and array.flags.c_contiguous
        self.pending.append(lambda: np.copyto(handle.array, array, "no"))

    def read(self, handle, array):
        assert array.shape == handle.array.shape and array.flags.c_contiguous
        self.pending.append(lambda: np.copyto(array, handle.array, "no"))

    def finish(self):
        pending, self.pending = self.pending, []
        for work in pending:
            work()


class Kernel(Workload):
    def __init__(self, device, queue, node, inputs, outputs):
        self.queue, self.node, (output,) = queue, node, outputs
        self.function, self.result = np.matmul if node.op == "matmul" else numpy_function(node), output.array
        self.operands = [
            device.prepared(x, np.array, "copy") if handle is None else handle.array
            for x, handle in zip(node.inputs, inputs, strict=True)
        ]
        assert [x.shape for x in self.operands] == [x.shape for x in node.inputs]
        assert self.result.size and self.result.shape == node.output.shape
        assert not any(np.shares_memory(x, self.result) for x in self.operands)
        workloads_held.add(self)

    def run(self):
        self.queue.pending.append(self.compute)

    def compute(self):
        with np.errstate(all="ignore"):
            self.result[...] = self.function(*self.operands)

    def release(self):
        workloads_held.remove(self)


@hookimpl
def armpy_backend():
    return BackendInfo("apart", api_version=1)


@hookimpl
def armpy_open(options, precision):
    return Device("a device apart", 5)


@hookimpl
def armpy_supports(node):
    assert node.op in OPERATORS
    assert all(type(size) is int for x in (*node.inputs, *node.outputs) for size in x.shape)
    if node.op == "matmul":
        return all(x.dtype == np.float32 for x in node.inputs) or "it multiplies float32 alone"
    return numpy_function(node) is not None or f"it has no kernel for {node.op}"


@hookimpl
def armpy_allocator(device):
    return Queue()


@hookimpl
def armpy_create_workload(device, allocator, node, inputs, outputs):
    return Kernel(device, allocator, node, inputs, outputs)


@hookimpl
def armpy_reconfigure(device, workload, inputs, outputs):
    return Kernel(device, workload.queue, workload.node, inputs, outputs)


@hookimpl
def armpy_import_memory(array):
    return Import(Memory(array), "shared")

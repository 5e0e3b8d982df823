"""The few graphs that these tests share, since each distinct OpenCL kernel takes time to compile."""

import numpy as np

import armpy_core as armpy
from memory.fakes import Island

SIZE = 16


def plus_one(shape=(SIZE,)):
    b = armpy.GraphBuilder()
    return b.build({"y": b.add(b.input("x", shape), 1)})


def sum_of_two():
    b = armpy.GraphBuilder()
    return b.build({"y": b.add(b.input("a", [SIZE]), b.input("b", [SIZE]))})


def load_split(watch, device="cl"):
    """A network on `device`, ref and an island. Each reads an input that another reads, and has an output."""
    b = armpy.GraphBuilder()
    p, q = b.input("p", [SIZE]), b.input("q", [SIZE])
    on_ref = b.mul(p, q)
    on_island = b.sub(q, on_ref)
    outputs = {"sum": b.add(p, on_island), "product": b.mul(p, p), "difference": b.sub(p, q)}
    backends = [watch.over(each) for each in (Island({"sub"}), device, "ref")]
    return armpy.load(b.build(outputs), backends, {device: {"decline": ["mul"]}})


def split_results(p, q):
    return {"sum": p + (q - p * q), "product": p * p, "difference": p - q}


def filled(net, name, start=0):
    """Memory that imports best, holding start, start + 1, ..."""
    array = net.empty(name)
    array[...] = np.arange(start, start + array.size).reshape(array.shape)
    return array


def shifted(net, name, offset):
    """An array that starts `offset` bytes past a page boundary, in the middle of bytes of 0xEE."""
    info = (net.inputs | net.outputs)[name]
    memory = np.full(info.nbytes + 3 * 4096, 0xEE, np.uint8)
    start = 4096 + -memory.ctypes.data % 4096 + offset
    return memory[start : start + info.nbytes].view(info.dtype).reshape(info.shape)


def surroundings_are_intact(array):
    memory = array.base
    start = array.ctypes.data - memory.ctypes.data
    return (memory[:start] == 0xEE).all() and (memory[start + array.nbytes :] == 0xEE).all()

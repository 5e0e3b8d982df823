"""Run by test_strict_driver.py, in a process that loads layer.c. Each test says what the driver offers."""

import gc
import mmap
import os

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl import DmaBuf
from armpy_cl.device import drivers
from memory.graphs import SIZE, plus_one
from numpy.testing import assert_array_equal
from onnx_reader.oracle import parsed

import armpy_core as armpy

X = np.arange(SIZE, dtype=np.float32)
DMA_BUF_DRIVERS = ["arm", "arm coherent", "khr"]


@pytest.fixture
def load(monkeypatch):
    def load(offers, graph=None, backends=("cl",), **options):
        monkeypatch.setenv("STRICT_DRIVER", offers)
        device = drivers.matching(None)[0]
        assert device.platform.name == "Strict"
        return armpy.load(graph or plus_one(), backends, {"cl": {"context": cl.Context([device]), **options}})

    return load


def mapping(fd=-1):
    return np.frombuffer(mmap.mmap(fd, mmap.PAGESIZE), np.float32, SIZE)


@pytest.fixture
def dma_buf():
    """One, and the host's view of it."""
    made = []

    def dma_buf():
        made.append(os.memfd_create("dmabuf"))
        os.ftruncate(made[-1], mmap.PAGESIZE)
        return DmaBuf(made[-1], (SIZE,)), mapping(made[-1])

    yield dma_buf
    for fd in made:
        os.close(fd)


def assert_follows(io, x, y):
    for step in (10, 20):
        x[...], y[...] = X + step, -1
        io.run()
        assert_array_equal(y, X + step + 1)
        assert_array_equal(x, X + step)


@pytest.mark.parametrize("offers", ["", "svm", "heap", "arm"])
def test_arrays_from_empty_are_shared(load, offers):
    with load(offers) as net:
        x, y = net.empty("x"), net.empty("y")
        with net.bind({"x": x}, {"y": y}, copy="never") as io:
            assert io.modes == {"x": "shared", "y": "shared"}
            assert_follows(io, x, y)
            io.replace({"x": y}, {"y": x})
            with pytest.raises(armpy.BindError):
                io.replace({"x": net.empty("x")}, {"y": net.empty("y")[::-1]})
            assert_follows(io, y, x)
        assert_array_equal(net.run({"x": x})["y"], x + 1)
    del net, io
    gc.collect()
    x[...] = y
    assert_array_equal(x, X + 20)


def test_mappings_that_move_are_not_handed_out(load):
    with load("moving") as net:
        x, y = net.empty("x"), net.empty("y")
        with net.bind({"x": x}, {"y": y}) as io:
            assert io.modes == {"x": "copied", "y": "copied"}
            assert_follows(io, x, y)


@pytest.mark.parametrize(("offers", "mode"), [("", "copied"), ("heap", "pinned"), ("arm", "shared")])
def test_a_mapping_of_the_callers(load, offers, mode):
    x, y = mapping(), mapping()
    with load(offers) as net, net.bind({"x": x}, {"y": y}) as io:
        assert io.modes == {"x": mode, "y": mode}
        assert_follows(io, x, y)


def test_arm_imports_one_unaligned_array_of_a_page(load):
    page = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.float32)
    x, y = page[128:][:SIZE], page[512:][:SIZE]
    with load("arm") as net, net.bind({"x": x}, {"y": y}) as io:
        assert sorted(io.modes.values()) == ["copied", "shared"]
        assert_follows(io, x, y)


def test_arm_does_not_import_a_mapped_dma_buf_as_host_memory(load, dma_buf):
    (_, x), y = dma_buf(), mapping()
    with load("arm") as net, net.bind({"x": x}, {"y": y}) as io:
        assert io.modes["x"] == "copied" and "DmaBuf" in io.reasons["x"]
        assert_follows(io, x, y)


def test_memory_that_the_driver_copies_against_all_probes(load, monkeypatch):
    monkeypatch.setattr("armpy_cl.device.imports._is_mapping", lambda _: False)
    x, y = mapping(), mapping()
    with load("heap") as net, net.bind({"x": x}, {"y": y}) as io:
        assert io.modes == {"x": "shared", "y": "shared"}
        assert_follows(io, x, y)


def test_another_backend_reads_a_mapped_input_during_the_run(load):
    b = armpy.GraphBuilder()
    x = b.input("x", [SIZE])
    with load("", b.build({"y": b.add(x, 1), "z": b.mul(x, x)}), ["cl", "ref"], decline=["mul"]) as net:
        x, y = net.empty("x"), net.empty("y")
        with net.bind({"x": x}, {"y": y}, copy="never") as io:
            assert_follows(io, x, y)
            assert_array_equal(io.run()["z"], x * x)


@pytest.mark.parametrize("offers", DMA_BUF_DRIVERS)
def test_dma_bufs_are_replaced_or_stay(load, offers, dma_buf):
    (first, x), (second, y), (third, z) = dma_buf(), dma_buf(), dma_buf()
    read_only = os.open(f"/proc/self/fd/{third.fd}", os.O_RDONLY)
    unmappable = os.open(f"/proc/self/fd/{second.fd}", os.O_WRONLY)
    with load(offers) as net, net.bind({"x": first}, {"y": second}, copy="never") as io:
        assert_follows(io, x, y)
        descriptors = len(os.listdir("/proc/self/fd"))
        for output, reason in [
            (third, "overlap"),
            (DmaBuf(read_only, (SIZE,)), "only for reading"),
            (DmaBuf(unmappable, (SIZE,)), "was not imported"),
            (DmaBuf(-1, (SIZE,)), "no open descriptor"),
            (DmaBuf(second.fd, (SIZE + 1,)), "this binding needs"),
        ]:
            with pytest.raises(armpy.BindError, match=reason):
                io.replace({"x": third}, {"y": output})
            assert_follows(io, x, y)
        io.replace({"x": DmaBuf(read_only, (SIZE,))}, {"y": first})
        assert_follows(io, z, x)
        assert len(os.listdir("/proc/self/fd")) == descriptors
    os.close(read_only)
    os.close(unmappable)


def test_a_dma_buf_that_cannot_be_imported(load, dma_buf):
    frame, _ = dma_buf()
    with load("") as net, pytest.raises(armpy.BindError, match="neither cl_khr_external_memory_dma_buf"):
        net.bind({"x": frame})
    with load("khr", plus_one((2000,))) as net, pytest.raises(armpy.BindError, match="has 4096 bytes"):
        net.bind({"x": DmaBuf(frame.fd, (2000,))})


@pytest.mark.parametrize("offers", ["arm", "khr"])
def test_the_host_reads_and_writes_a_dma_buf_through_the_device(load, offers, dma_buf):
    model = parsed(f"""g (float[{SIZE}] x) => (float[{SIZE}] y, float[{SIZE}] same, int64[1, n] found) {{
        y = Neg(x)  same = Identity(x)  found = NonZero(y)
    }}""")
    (first, x), (second, y), (third, same) = dma_buf(), dma_buf(), dma_buf()
    with load(offers, model) as net, net.bind({"x": first}, {"y": second, "same": third}) as io:
        for values in (X % 2, X % 3):
            x[...] = values
            assert_array_equal(io.run()["found"], np.nonzero(values))
            assert_array_equal([-y, same], [values, values])

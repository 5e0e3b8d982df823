"""A plan's kernels are built together, and kept for saved networks."""

import threading
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device import batches, drivers, hardware, network, nvidia, sources, workload
from armpy_cl.device.programs import Programs

import armpy_core as armpy
from armpy_core.backend.contract import WouldCompile
from armpy_core.readers.storage import FileStorage

X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)


@pytest.fixture(scope="module")
def context():
    """A new one has no programs in memory."""
    return cl.Context([drivers.matching(None)[0]])


@pytest.fixture
def built(monkeypatch):
    """The number of kernels in each build."""
    counts, build = [], Programs._build

    def counted(self, texts, store):
        if not next(iter(texts)).startswith("probe"):
            counts.append(len(texts))
        build(self, texts, store)

    monkeypatch.setattr(Programs, "_build", counted)
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    return counts


def graph_of(*operators):
    b = armpy.GraphBuilder()
    x = b.input("x", X.shape)
    return b.build({op: b.apply(op, x) for op in operators})


def test_kernels_of_different_families_share_one_build(context, built, schedule):
    b = armpy.GraphBuilder()
    x = b.input("x", X.shape)
    results = [b.exp(x), b.softmax(x, axis=1), b.matmul(x, X), b.cumsum(x, axis=0), b.tanh(x)]
    graph = b.build({str(i): y for i, y in enumerate(results)})
    found = armpy.load(graph, ["cl"], {"cl": {"context": context, "schedule": schedule}}).run({"x": X})
    for name, expected in armpy.load(graph, ["ref"]).run({"x": X}).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-6)
    assert len(built) == 1 and built[0] >= 4


def test_a_kernel_that_does_not_build_is_blamed_on_its_own_node(context, built, monkeypatch):
    render = sources.render
    monkeypatch.setattr(
        sources, "render", lambda *args, **more: render(*args, **more).replace("= cos_", "= no_such_")
    )
    with pytest.raises(armpy.BackendError, match=r"(?s)cos\(.*could not be built.*no_such_"):
        armpy.load(graph_of("sin", "cos"), ["cl"], {"cl": {"context": context}})
    assert built[:3] == [2, 1, 1]


def test_a_build_that_nobody_wants_any_more_takes_up_no_further_batch(context, monkeypatch):
    given_up, taken = threading.Event(), []
    monkeypatch.setattr(Programs, "_builders_for", lambda *_: 1)
    monkeypatch.setattr(
        Programs, "_build", lambda *_: taken.append(threading.current_thread()) or given_up.wait(9)
    )
    device = SimpleNamespace(before_long_compile=Mock(side_effect=WouldCompile))
    with pytest.raises(WouldCompile):
        Programs(context.devices[0], context).build(dict.fromkeys(map(str, range(30)), ""), device)
    given_up.set()
    for thread in taken:
        thread.join()
    assert len(taken) <= 1


@pytest.mark.parametrize("kernels", [1, 5, 12, 13, 100])
@pytest.mark.parametrize("builders", [1, 2, 8])
def test_batches_hold_each_kernel_once(kernels, builders):
    shared = batches.shared_out(dict.fromkeys(range(kernels), ""), builders)
    assert sorted(name for batch in shared for name in batch) == list(range(kernels))
    assert all(0 < len(batch) <= batches.MOST_KERNELS for batch in shared)


@pytest.mark.parametrize("waits", [True, False])
def test_a_queue_is_flushed_as_it_fills_where_the_device_waits_for_that(waits, monkeypatch):
    flushes, flusher = [], workload.flusher
    monkeypatch.setattr(hardware.open_hardware(None, None), "waits_for_flush", waits)
    monkeypatch.setattr(workload, "flusher", lambda queue: lambda: flushes.append(1) or flusher(queue)())
    b = armpy.GraphBuilder()
    y = b.input("x", X.shape)
    for _ in range(40):
        y = b.softmax(y, axis=1)
    with armpy.load(b.build({"y": y}), ["cl"], {"cl": {"chains": False}}) as net:
        np.testing.assert_allclose(net.run({"x": X})["y"], 1 / 8, rtol=1e-5)
    assert len(flushes) == (2 if waits else 0)


def test_weights_from_a_file_are_not_copied_again_unless_they_are_a_part(tmp_path):
    values = np.arange(1 << 16, dtype=np.float32)
    values.tofile(tmp_path / "weights")
    with closing(FileStorage(tmp_path / "weights")) as storage:
        read = storage.read(0, values.nbytes).view(np.float32)
    assert network._aligned(read, read.dtype, 128) is read
    for other, dtype in ((read[:64], np.float32), (read[::-1], np.float32), (read, np.float64)):
        copy = network._aligned(other, np.dtype(dtype), 128)
        assert (copy == other).all() and not np.shares_memory(copy, read) and not copy.ctypes.data % 128


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_saved_network_has_machine_code_where_the_driver_would_compile_again(
    is_refused, tmp_path, monkeypatch
):
    """On other drivers their own binary stands for it."""
    made, make = [], nvidia.machine_code

    def machine_code(binary, device, registers):
        made.append(
            b"no code" if is_refused else make(binary, device, registers) if nvidia.drives(device) else binary
        )
        return made[-1]

    def load(model):
        context = cl.Context(drivers.matching(None)[:1])
        return armpy.load(model, ["cl"], {"cl": {"context": context}})

    monkeypatch.setattr(
        "armpy_cl.device.programs.nvidia",
        Mock(wraps=nvidia, drives=bool, machine_code=machine_code, ON_HOPPER=nvidia.ON_HOPPER),
    )
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    b, x = armpy.GraphBuilder(), np.arange(6, dtype=np.float32)
    with load(b.build({"y": b.neg(b.input("x", (6,)))})) as net:
        assert not made
        net.save(tmp_path / "saved")
    found, find = [], Programs._from_machine_code
    monkeypatch.setattr(
        Programs, "_from_machine_code", lambda *given: found.append(find(*given)) or found[-1]
    )
    with load(tmp_path / "saved") as net:
        np.testing.assert_array_equal(net.run({"x": x})["y"], -x)
    assert made and found and any(found) != is_refused

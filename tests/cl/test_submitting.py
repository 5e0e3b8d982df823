"""A long run's first launch waits behind a gate, so that the driver's own thread submits the others."""

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device import launching
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.network import ClDevice
from armpy_cl.device.workload import KernelWorkload

import armpy_core as armpy


@pytest.fixture
def gates(monkeypatch):
    made, make, hardware = [], cl.UserEvent, open_hardware(None, None)
    assert hardware.compiler  # It is kept, and so must be made before the watchdog is changed.
    monkeypatch.setattr(hardware, "submits_in_caller", True)
    monkeypatch.setattr(hardware, "has_watchdog", False)
    monkeypatch.setattr(cl, "UserEvent", lambda context: made.append(make(context)) or made[-1])
    return made


def load_layers(count):
    b = armpy.GraphBuilder()
    y = b.input("x", (3, 8))
    for _ in range(count):
        y = b.add(b.matmul(y, np.eye(8, dtype=np.float32)), 1)
    return armpy.load(b.build({"y": y}), ["cl"], {"cl": {"chains": False}})


@pytest.mark.parametrize(("layers", "expected"), [(5, 0), (60, 2)])
def test_runs_after_a_long_one_have_a_gate(layers, expected, gates, normal):
    with load_layers(layers) as net:
        for x in normal(3, 3, 8):
            np.testing.assert_allclose(net.run({"x": x})["y"], x + layers, rtol=1e-5)
    assert len(gates) == expected


def test_a_failure_behind_the_gate_opens_it(gates, normal, monkeypatch):
    x = normal(3, 8)
    with load_layers(60) as net:
        net.run({"x": x})
        with monkeypatch.context() as patch, pytest.raises(armpy.BackendError, match="ZeroDivisionError"):
            patch.setattr(KernelWorkload, "_enqueue", lambda _: 1 / 0)
            net.run({"x": x})
        assert [gate.command_execution_status for gate in gates] == [cl.command_execution_status.COMPLETE]
        np.testing.assert_allclose(net.run({"x": x})["y"], x + 60, rtol=1e-5)


def test_there_is_no_gate_where_a_workload_may_flush(gates, normal, monkeypatch):
    monkeypatch.setattr(open_hardware(None, None), "has_watchdog", True)
    with load_layers(60) as net:
        for x in normal(2, 3, 8):
            net.run({"x": x})
    assert not gates


def test_there_is_no_gate_before_a_launch_in_rounds(gates, normal):
    b, feeds = armpy.GraphBuilder(), {"i": np.arange(9000) % 3, "updates": normal(9000, 8)}
    places, updates = (b.input(name, x.shape, x.dtype) for name, x in feeds.items())
    y = b.scatter(b.constant(normal(3, 8)), places, updates, combine="replace")
    for _ in range(60):
        y = b.softmax(y)
    with armpy.load(b.build({"y": y}), ["cl"], {"cl": {"chains": False, "schedule": "gpu"}}) as net:
        net.run(feeds)
        net.run(feeds)
    assert not gates


def test_a_refused_launch_is_replaced_after_the_gate_opens(gates, normal, monkeypatch):
    refusals, statuses, enqueue, constant = [], [], launching._enqueue, ClDevice.constant

    def watched(self, x):
        statuses.extend(gate.command_execution_status for gate in gates)
        return constant(self, x)

    monkeypatch.setattr(launching, "_enqueue", lambda *args: refusals.pop() if refusals else enqueue(*args))
    monkeypatch.setattr(ClDevice, "constant", watched)
    x = normal(3, 8)
    with load_layers(60) as net:
        net.run({"x": x})
        refusals.append(int(cl.status_code.OUT_OF_RESOURCES))
        with pytest.warns(armpy.FallbackWarning, match="could not be launched"):
            np.testing.assert_allclose(net.run({"x": x})["y"], x + 60, rtol=1e-5)
    assert set(statuses) == {cl.command_execution_status.COMPLETE}

"""A long run's first launch waits behind a gate, so that the driver's own thread submits the others."""

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.workload import KernelWorkload

import armpy_core as armpy


@pytest.fixture
def gates(monkeypatch):
    made, make = [], cl.UserEvent
    monkeypatch.setattr(open_hardware(None, None), "submits_in_caller", True)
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

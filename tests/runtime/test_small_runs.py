"""Where armpy chooses the backends, a model that is too small for the device runs on the host."""

import pickle

import numpy as np
import pytest
from armpy_cl.device.workload import KernelWorkload
from onnx import numpy_helper
from onnx_reader.oracle import assert_close, parsed, session

import armpy_core as armpy
from armpy_core.runtime.network import wait_for_compiler

pytestmark = pytest.mark.stand_in


def perceptron(batch=1):
    model = parsed(f"""test (float[{batch}, 32] x) => (float[{batch}, 32] y) {{
        a = Gemm(x, w, bias)
        b = Relu(a)
        c = Gemm(b, w, bias)
        d = Relu(c)
        y = Gemm(d, w, bias)
    }}""")
    model.graph.initializer.extend(
        numpy_helper.from_array(noise(*shape) / 6, name) for name, shape in (("w", (32, 32)), ("bias", (32,)))
    )
    return model


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture
def launches(monkeypatch):
    seen, run = [], KernelWorkload.run
    monkeypatch.setattr(KernelWorkload, "run", lambda workload: seen.append(workload) or run(workload))
    return seen


def runs_on_cl(net, model, launches, batch=1):
    wait_for_compiler(net)
    launches.clear()
    feeds = {"x": noise(batch, 32)}
    assert_close(net.run(feeds).values(), session(model).run(None, feeds))
    assert bool(launches) == (net.on_host_because is None)
    return bool(launches)


def test_a_perceptron_stays_on_the_host_and_compiles_nothing(launches, monkeypatch):
    monkeypatch.setattr(KernelWorkload, "__init__", lambda *_: pytest.fail("a kernel was set up"))
    with armpy.load(model := perceptron()) as net, pickle.loads(pickle.dumps(net)) as copy:
        assert "ref computes it in about" in net.on_host_because
        assert not (runs_on_cl(net, model, launches) or runs_on_cl(copy, model, launches))
    with pytest.raises(armpy.ArmpyError, match="closed"):
        net.run({"x": noise(1, 32)})


def test_each_size_goes_where_it_is_quicker(launches):
    with armpy.load(model := perceptron("N")) as net:
        assert [runs_on_cl(net, model, launches, batch) for batch in (2, 4000, 1, 2)] == [0, 1, 0, 0]


def test_a_closed_network_plans_no_new_size():
    with armpy.load(perceptron("N")) as net:
        net.run({"x": noise(2, 32)})
    with pytest.raises(armpy.ArmpyError, match="closed"):
        net.run({"x": noise(3, 32)})


@pytest.mark.parametrize(("op", "stays"), [("Neg", True), ("Erf", False)])
def test_what_numpy_is_slow_at_leaves_the_host_sooner(op, stays):
    with armpy.load(parsed(f"test (float[20000] x) => (float[20000] y) {{ y = {op}(x) }}")) as net:
        assert bool(net.on_host_because) == stays


@pytest.mark.parametrize("arguments", [{"backends": ["cl", "ref"]}, {"options": {"cl": {"tuning": False}}}])
def test_a_backend_that_is_asked_for_runs_it(arguments, launches):
    with armpy.load(model := perceptron(), **arguments) as net:
        assert runs_on_cl(net, model, launches)


def test_a_binding_runs_on_the_first_backend(launches):
    feeds = {"x": noise(1, 32)}
    with armpy.load(model := perceptron()) as net, net.bind(feeds) as binding:
        assert_close(binding.run().values(), session(model).run(None, feeds))
    assert launches


def test_a_fixed_model_that_is_too_large_keeps_no_second_runner(launches):
    with armpy.load(model := perceptron(4000)) as net:
        assert net._small_runs is None
        assert runs_on_cl(net, model, launches, 4000)

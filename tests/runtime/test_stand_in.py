"""While `cl` compiles, `ref` serves the runs of a network whose backends armpy chose."""

import gc
import pickle
import threading

import numpy as np
import pytest
from armpy_cl.device.network import ClDevice
from armpy_cl.device.workload import KernelWorkload

import armpy_core as armpy
from armpy_core import tools
from armpy_core.runtime import stand_in

pytestmark = pytest.mark.stand_in

X = np.arange(6, dtype=np.float32)


class SlowCompiler:
    """Every kernel of `cl` is missing until `finish`."""

    def __init__(self, monkeypatch):
        self.may_go_on, self.error, self.launches = threading.Event(), None, 0
        program, run = ClDevice.program, KernelWorkload.run

        def slow(device, launch):
            if not self.may_go_on.is_set():
                device.before_long_compile()
                if threading.current_thread() is not threading.main_thread():
                    assert self.may_go_on.wait(60)
            if self.error:
                raise self.error
            return program(device, launch)

        def counted(workload):
            self.launches += 1
            run(workload)

        monkeypatch.setattr(ClDevice, "program", slow)
        monkeypatch.setattr(KernelWorkload, "run", counted)

    def finish(self):
        self.may_go_on.set()
        for thread in threading.enumerate():
            if thread.name == "armpy compiler":
                thread.join()

    def finish_soon(self):
        threading.Timer(0.05, self.may_go_on.set).start()

    def serves(self, net):
        before = self.launches
        np.testing.assert_array_equal(net.run({"x": X})["y"], -X)
        return self.launches > before


@pytest.fixture
def compiler(monkeypatch):
    monkeypatch.delenv("ARMPY_BACKENDS", raising=False)
    compiler = SlowCompiler(monkeypatch)
    yield compiler
    compiler.finish()


@pytest.fixture(params=["fixed", "symbolic"])
def model(request):
    import onnx.parser

    size = {"fixed": 6, "symbolic": "n"}[request.param]
    text = (
        f'<ir_version: 8, opset_import: ["": 17]> g (float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}'
    )
    return onnx.parser.parse_model(text).SerializeToString()


def test_the_host_serves_until_the_device_is_ready(model, compiler):
    with armpy.load(model) as net:
        assert not compiler.serves(net) and not compiler.serves(net)
        with pytest.raises(armpy.InputError):
            net.run({"z": X})
        assert net.stand_in == "ref" and next(iter(net.backends)) == "cl"
        compiler.finish()
        assert net.stand_in is None and compiler.serves(net)


@pytest.mark.parametrize("how", ["argument", "alone", "variable", "progress"])
def test_it_is_turned_off(model, compiler, how, monkeypatch):
    if how == "variable":
        monkeypatch.setenv("ARMPY_BACKENDS", "cl,ref")
    backends = {"argument": ["cl", "ref"], "alone": ["cl"]}.get(how)
    with armpy.load(model, backends, progress=print if how == "progress" else None) as net:
        assert compiler.serves(net) and net.stand_in is None


@pytest.mark.parametrize(
    "use",
    [
        lambda net: net.bind({"x": X}).close(),
        lambda net: net.stream({"x": "y"}).close(),
        lambda net: tools.profile(net, {"x": X}, runs=1),
        pickle.dumps,
    ],
)
def test_all_else_waits_for_the_device(model, compiler, use):
    with armpy.load(model) as net:
        assert not compiler.serves(net)
        compiler.finish_soon()
        use(net)
        assert net.stand_in is None and compiler.serves(net)


def test_a_run_on_the_host_gives_way_when_the_device_is_ready(model, compiler, monkeypatch):
    perform = stand_in.StandIn.perform
    monkeypatch.setattr(stand_in.StandIn, "perform", lambda *given: compiler.finish() or perform(*given))
    with armpy.load(model) as net:
        assert compiler.serves(net)


def test_a_failure_to_compile_is_raised_by_the_next_run(model, compiler):
    with armpy.load(model) as net:
        assert not compiler.serves(net)
        compiler.error = RuntimeError("no such register")
        compiler.finish()
        with pytest.raises(armpy.BackendError, match="no such register"):
            net.run({"x": X})


def test_dropping_the_network_does_not_wait_and_closing_it_does(model, compiler):
    assert not compiler.serves(armpy.load(model))
    gc.collect()
    net = armpy.load(model)
    assert not compiler.serves(net)
    compiler.finish_soon()
    net.close()
    assert compiler.may_go_on.is_set()
    with pytest.raises(armpy.ArmpyError, match="closed"):
        net.run({"x": X})

"""While `cl` compiles, `ref` serves the runs of a network whose backends armpy chose."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from armpy_cl.device.network import ClDevice
from armpy_cl.device.workload import KernelWorkload

import armpy_core as armpy
from armpy_core import _progress, tools
from armpy_core.cli import main
from armpy_core.runtime import stand_in

pytestmark = pytest.mark.stand_in

X = np.arange(6, dtype=np.float32)


@pytest.fixture(autouse=True)
def no_small_runs(monkeypatch):
    """The models here would otherwise never get to `cl`."""
    monkeypatch.setattr("armpy_core.runtime.small_runs.SmallRuns.of", lambda *_: None)


class SlowCompiler:
    """Every kernel of `cl` is missing until `finish`."""

    def __init__(self, monkeypatch):
        self.may_go_on, self.error, self.launches = threading.Event(), None, 0
        program, run = ClDevice.program, KernelWorkload.run

        def slow(device, launch):
            if not self.may_go_on.is_set():
                device.before_long_compile()
                if threading.current_thread() is not threading.main_thread():
                    self._compile(device)
            if self.error:
                raise self.error
            return program(device, launch)

        def counted(workload):
            self.launches += 1
            run(workload)

        monkeypatch.setattr(ClDevice, "program", slow)
        monkeypatch.setattr(KernelWorkload, "run", counted)

    def _compile(self, device):
        for _ in range(6000):
            if self.may_go_on.wait(0.01):
                return
            device.before_long_compile()
        self.may_go_on.set()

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


def test_closing_lets_a_run_on_the_host_finish(model, compiler, monkeypatch):
    net, perform, performed = armpy.load(model), stand_in.StandIn.perform, []

    def close_meanwhile(self, *given):
        pool.submit(net.close)
        while not self.is_over:
            time.sleep(0.001)
        compiler.finish()
        performed.append(perform(self, *given))

    monkeypatch.setattr(stand_in.StandIn, "perform", close_meanwhile)
    with ThreadPoolExecutor() as pool:
        np.testing.assert_array_equal(net.run({"x": X})["y"], -X)
    assert performed


@pytest.mark.parametrize("is_waiting", [False, True])
def test_ctrl_c_does_not_wait_for_the_compiler(model, compiler, is_waiting, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    net = armpy.load(model)
    assert not compiler.serves(net)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if is_waiting:
            patch.setattr(_progress, "begin", interrupt)
            net.bind({"x": X})
        with net:
            interrupt()
    net.close()
    assert not compiler.may_go_on.is_set()


def test_a_program_that_ctrl_c_has_ended_does_not_wait_for_the_compiler():
    script = """if True:
        import atexit, pytest
        from runtime.test_stand_in import *
        compiler, b = SlowCompiler(pytest.MonkeyPatch()), armpy.GraphBuilder()
        net = armpy.load(b.build({"y": b.neg(b.input("x", (600, 600)))}))
        atexit.register(lambda: print(compiler.may_go_on.is_set()))
        print(net.stand_in)
        raise KeyboardInterrupt
    """
    environment = os.environ | {"ARMPY_BACKENDS": ""}
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=environment, capture_output=True
    )
    assert ended.stdout.split() == [b"ref", b"False"], ended.stderr.decode()


def test_a_command_has_none(model, compiler, tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(model)
    monkeypatch.setattr(stand_in, "open_beside", None)
    assert main(["compile", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "saved")]) == 0


def test_the_host_is_closed_when_its_time_is_over(model, compiler, monkeypatch):
    hosts, open_beside = [], stand_in.open_beside
    monkeypatch.setattr(
        stand_in, "open_beside", lambda *given: hosts.append(open_beside(*given)) or hosts[-1]
    )
    with armpy.load(model) as net:
        assert not compiler.serves(net)
        compiler.finish()
        assert compiler.serves(net) and [host.is_closed for host in hosts] == [True]

import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from saving.fakes import Compiling
from tflite_reader.writer import Op, Spec, fed, model_table, to_bytes
from tools import tiny

import armpy_core as armpy
import armpy_core.compat.onnxruntime as ort
from armpy_core import tools
from armpy_core.backend import hookimpl, register
from armpy_core.cli import main
from armpy_core.compat.litert import Interpreter
from armpy_core.testing import cases

pytestmark = pytest.mark.filterwarnings("error")

ANY_LENGTH = tiny.with_weights("g (float[n] x) => (float[n] y) { y = Neg(x) }")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.armpy"


@pytest.fixture(autouse=True)
def no_store_on_disk(monkeypatch):
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)


def negate(net, length):
    assert net.run({"x": np.ones(length, np.float32)})["y"].tolist() == [-1] * length


def saved_for(path, *lengths):
    with armpy.load(ANY_LENGTH, [Compiling()]) as net:
        for length in lengths:
            negate(net, length)
        net.save(path)


@pytest.mark.parametrize("model", [tiny.convnet, tiny.data_dependent, tiny.loop])
def test_the_file_and_its_bytes_compute_the_same(path, model):
    net = armpy.load(model(), ["ref"])
    inputs = tools.random_inputs(net)
    net.save(path)
    for source in (path, str(path), path.read_bytes()):
        copy = armpy.load(source, ["ref"])
        assert (copy.inputs, copy.outputs, copy.metadata) == (net.inputs, net.outputs, net.metadata)
        np.testing.assert_equal(copy.run(inputs), net.run(inputs))


def test_graphs_of_the_kit_compute_the_same(path):
    for name in cases.select(sample=60):
        graph, inputs = cases.load_case(name)
        with armpy.load(graph, ["ref"]) as net:
            net.save(path)
            np.testing.assert_equal(armpy.load(path, ["ref"]).run(inputs), net.run(inputs), name)


def test_weight_files_go_inside(tmp_path, path):
    weights = {"v": np.arange(5000, dtype="f4"), "w": np.full(5000, 2, "f4")}
    model = tiny.with_weights(
        "g (float[5000] x) => (float[5000] y) { z = Add(x, v) y = Mul(z, w) }", **weights
    )
    (folder := tmp_path / "model").mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.bin")
    with armpy.load(folder / "m.onnx", ["ref"]) as net:
        net.save(path)
    shutil.rmtree(folder)
    # Saved once more, over the file that it is reading.
    armpy.load(path, ["ref"]).save(path)
    assert armpy.load(path, ["ref"]).run({"x": [1] * 5000})["y"].tolist() == list(range(2, 10001, 2))
    assert ort.InferenceSession(path, providers=["ref"]).get_inputs()[0].shape == [5000]


def test_settings_are_kept_unless_others_are_given(path, models):
    class Opening(Compiling):
        @hookimpl
        def armpy_open(self, precision):
            self.precision = precision
            return super().armpy_open()

    armpy.load(tiny.chain(), [backend := Opening()], precision="float16", outputs=["c"]).save(path)
    assert (list(armpy.load(path, [backend]).outputs), backend.precision) == (["c"], "float16")
    with pytest.warns(UserWarning, match="the precision 'float16' .now 'float32'"):
        net = armpy.load(path, [backend], precision="float32", outputs=["y"])
    assert (list(net.outputs), backend.precision) == (["y"], "float32")

    net = armpy.load(models / "trained_lstm.tflite", ["ref"], keep_state=True)
    net.save(path)
    copy, inputs = armpy.load(path, ["ref"]), tools.random_inputs(net)
    np.testing.assert_equal([copy.run(inputs) for _ in "12"], [net.run(inputs) for _ in "12"])


def test_a_signature_is_kept_and_the_others_stay_within_reach(path):
    first, second = (Op(kind, [fed(np.float32([1]))], [Spec("float32", (1,))]) for kind in ("ABS", "NEG"))
    signatures = {
        name: (i, {"x": op.inputs[0]}, {"y": op.outputs[0]})
        for i, (name, op) in enumerate({"keep": first, "negate": second}.items())
    }
    model = to_bytes(model_table([first], [second], signatures=signatures))
    armpy.load(model, ["ref"], signature="negate").save(path)
    assert armpy.load(path, ["ref"]).run({"x": [3]})["y"] == -3
    assert armpy.load(path, ["ref"], signature="keep").run({"x": [3]})["y"] == 3
    interpreter = Interpreter(path, backends=["ref"])
    assert [interpreter.get_signature_runner(key)(x=[3])["y"] for key in signatures] == [3, -3]


def test_what_was_compiled_is_not_compiled_again_and_other_sizes_still_run(path):
    saved_for(path, 2, 3)
    with armpy.load(path, [backend := Compiling()]) as net:
        negate(net, 2)
        negate(net, 4)
        assert backend.compiled == ["neg (4,)"]
        net.save(path)
    with armpy.load(path, [backend := Compiling()]) as net:
        for length in (2, 3, 4):
            negate(net, length)
    assert not backend.compiled


def test_a_pickle_carries_what_was_compiled(path):
    saved_for(path, 2)
    unregister = register(backend := Compiling())
    try:
        net = armpy.load(path, ["compiling"])
        negate(net, 3)
        copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(net))))
        negate(copy, 2)
        negate(copy, 3)
    finally:
        unregister()
    assert backend.compiled == ["neg (3,)"]


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (Compiling(device="other"), "the device 'chip' .now 'other'"),
        (Compiling(driver="2"), "the driver '1' .now '2'"),
        ("ref", "saved on backend 'compiling', and now runs on 'ref'"),
    ],
)
def test_elsewhere_it_compiles_again_and_says_why(path, backend, reason):
    saved_for(path, 2)
    with pytest.warns(UserWarning, match=f"net.armpy is compiled again: .*{reason}"):
        negate(armpy.load(path, [backend]), 2)
    assert backend == "ref" or backend.compiled == ["neg (2,)"]


def test_machine_code_can_be_distrusted(path, monkeypatch):
    saved_for(path, 2)
    monkeypatch.setattr(armpy.limits, "trust_saved_code", False)
    with pytest.warns(UserWarning, match="trust_saved_code"):
        negate(armpy.load(path, [backend := Compiling()]), 2)
    assert backend.compiled == ["neg (2,)"]


def test_saving_again_does_not_vouch_for_distrusted_code(path, monkeypatch):
    saved_for(path, 2)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="trust_saved_code"):
        patch.setattr(armpy.limits, "trust_saved_code", False)
        armpy.load(path, [Compiling()]).save(path)
    negate(armpy.load(path, [backend := Compiling()]), 2)
    assert backend.compiled == ["neg (2,)"]


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    saved_for(path, 2)
    before, net = path.read_bytes(), armpy.load(tiny.chain(), ["ref"])

    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(armpy.InputError, match="No space"):
        net.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_range_is_sampled_around_the_powers_of_two():
    net = armpy.load(ANY_LENGTH, [backend := Compiling()])
    assert tools.prepare(net, {"n": range(3, 41, 3)}) == 8
    assert backend.compiled == [f"neg ({n},)" for n in (39, 33, 30, 18, 15, 9, 6, 3)]
    with pytest.raises(armpy.InputError, match="hold a size"):
        tools.prepare(net, {"n": range(5, 2)})


def test_inputs_go_through_one_range_together():
    model = tiny.with_weights("g (float[1, a] x, float[1, b] m) => (float[1, a] y) { y = Mul(x, m) }")
    assert tools.prepare(armpy.load(model, ["ref"]), {"x": [1, range(2, 5)], "m": [1, range(2, 5)]}) == 3


def test_the_command_compiles_and_the_others_take_its_file(tmp_path, path, capsys):
    onnx.save(ANY_LENGTH, model := tmp_path / "m.onnx")
    np.save(x := tmp_path / "x.npy", np.float32([1, 2]))
    unregister = register(backend := Compiling())
    try:
        to_file = ["-o", str(path), "-b", "compiling"]
        assert main(["compile", str(model), *to_file, "--shape", "n=1..3", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["runs"] == 2 * (1 + 3)
        assert main(["compile", str(path), *to_file, "--shape", "x=7", "--shape", "x=2"]) == 0
        for command in ("run", "inspect", "bench", "profile", "tune"):
            assert main([command, str(path), str(x), "-b", "compiling"]) == 0, command
        assert backend.compiled == [f"neg ({n},)" for n in (3, 2, 1, 7)]
        assert main(["compare", str(path), str(x), "-b", "compiling", "--against", "ref"]) == 0
    finally:
        unregister()
    assert main(["compile", str(model), "-o", str(model), "--shape", "n=1"]) == 2
    assert main(["compile", str(model), "-o", str(path), "--shape", "n=1..", "-b", "ref"]) == 2
    assert onnx.load(model) == ANY_LENGTH


def test_cl_builds_nothing_with_empty_caches_whichever_size_comes_first(tmp_path, path):
    model = tiny.with_weights(
        "g (float[n, 8] x) => (float[n, 96] y) { y = MatMul(x, w) }", w=np.ones((8, 96), "f4")
    )
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["compile", str(tmp_path / "m.onnx"), "-o", str(path), "-b", "cl", "--shape", "n=1..4"]) == 0
    program = """if True:
        import sys, armpy_core
        from armpy_cl.device.hardware import open_hardware
        from armpy_cl.device.programs import Programs
        open_hardware(None, None)  # Any driver but PoCL is first tried with one small kernel.
        Programs._build = None
        for sizes in ((1, 3), (3, 1)):
            net = armpy_core.load(sys.argv[1], ["cl"])
            print(*(net.run({"x": [[1] * 8] * n})["y"].sum() / 768 for n in sizes))
    """
    empty = {"XDG_CACHE_HOME": str(tmp_path / "caches"), "POCL_CACHE_DIR": str(tmp_path / "pocl")}
    command = [sys.executable, "-W", "error", "-c", program, path]
    assert (
        subprocess.run(command, env=os.environ | empty, stdout=subprocess.PIPE).stdout
        == b"1.0 3.0\n3.0 1.0\n"
    )

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tools import tiny

SUBTRACT = "g (float[2, n] a, float[2, n] b) => (float[2, n] y) { y = Sub(a, b) }"
A, B = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[10, 20, 30], [40, 50, 60]])


@pytest.fixture(autouse=True)
def files(armpy, save):
    save(SUBTRACT)
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", b=B, a=A)
    np.savez("nameless.npz", B)
    np.save("fortran.npy", np.asfortranarray(A))
    np.save("big-endian.npy", A.astype(">f4"))
    np.save("café b=1.npy", B)


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.npy", "b.npy"],
        ["b=b.npy", "a=a.npy"],
        ["b.npy", "a=a.npy"],
        ["both.npz"],
        ["a=both.npz", "nameless.npz"],
        ["fortran.npy", "café b=1.npy"],
        ["big-endian.npy", "b=café b=1.npy"],
        ["a=[[1, 2, 3], [4, 5, 6]]", "b.npy"],
    ],
)
def test_each_way_to_give_inputs(armpy, arguments):
    summary = armpy("run m.onnx -b ref --json", *arguments).json["outputs"]["y"]
    assert summary == {
        "shape": [2, 3],
        "dtype": "float32",
        "min": -54,
        "max": -9,
        "mean": -31.5,
        "values": [-9, -18, -27, -36, -45, -54],
    }


def test_the_summary_is_a_table(armpy, backend):
    done = armpy("run m.onnx both.npz -b", backend)
    assert (done.code, done.err) == (0, "")
    assert done.out.splitlines()[1] == "y       float32[2, 3]  -54   -9  -31.5  -9 -18 -27 -36 ..."


def test_outputs_are_saved(armpy, save):
    armpy("run m.onnx both.npz -b ref --save y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), A - B, strict=True)
    save("g (float[2, 3] a) => (float[2, 3] file, float[2, 3] y) { file = Neg(a)  y = Abs(a) }")
    armpy("run m.onnx a.npy -b ref --save y.npz")
    np.testing.assert_equal(dict(np.load("y.npz")), {"file": -A, "y": A})
    assert "use .npz" in armpy("run m.onnx a.npy -b ref --save y.npy").err


def test_a_failed_save_keeps_the_earlier_file(armpy, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    before = sorted(os.listdir())
    monkeypatch.setattr(np, "save", full)
    done = armpy("run m.onnx both.npz -b ref --save a.npy")
    assert (done.code, done.err) == (2, "error: cannot write a.npy: No space left on device\n")
    assert np.array_equal(np.load("a.npy"), A)
    assert sorted(os.listdir()) == before


def test_an_intermediate_tensor_and_random_inputs(armpy, save):
    save(tiny.convnet())
    outputs = armpy("run m.onnx -b ref --random --shape batch=2 --output features --json").json["outputs"]
    assert {name: summary["shape"] for name, summary in outputs.items()} == {"features": [2, 4, 4, 4]}


def test_nan_and_empty_outputs_make_valid_json(armpy):
    assert armpy("run m.onnx a=[[NaN],[1]] b=[[1],[1]] -b ref --json").json["outputs"]["y"]["max"] == "nan"
    assert armpy("run m.onnx a=[[],[]] b=[[],[]] -b ref --json").json["outputs"]["y"]["max"] is None
    assert "float32[2, 0]" in armpy("run m.onnx a=[[],[]] b=[[],[]] -b ref").out


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", ["objects.npy", "objects.npz", "pickle.npy"])
def test_nothing_is_unpickled(armpy, name):
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", a=np.array([Trap()]))
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    done = armpy("run m.onnx -b ref", name, "b.npy")
    assert done.code == 2
    assert "pickles are never read" in done.err
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("name", ["a.npy", "both.npz"])
def test_a_damaged_array_file_is_a_plain_error(armpy, name):
    data = Path(name).read_bytes()
    for place in range(0, len(data), 15):
        Path(name).write_bytes(data[:place])
        assert armpy("run m.onnx -b ref b.npy", f"a={name}").code == 2
        Path(name).write_bytes(data[:place] + b"\x63" + data[place + 1 :])
        assert armpy("run m.onnx -b ref b.npy", f"a={name}").code in (0, 2)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("run", 2, "Missing argument"),
        ("run m.onnx --frobnicate", 2, "No such option"),
        ("run absent.onnx", 3, "cannot read absent.onnx"),
        ("run . -b ref", 3, "cannot read"),
        ("run a.npy -b ref", 3, "not an ONNX or TFLite model"),
        ("run m.onnx -b ref a.npy", 2, "missing input 'b' (float32[2, n])"),
        ("run m.onnx -b ref a.npy a.npy a.npy", 2, "more files than inputs"),
        ("run m.onnx -b ref both.npz a=a.npy", 2, "'a' is given twice"),
        ("run m.onnx -b ref c=a.npy", 2, "no input 'c'"),
        ("run m.onnx -b ref c=m.onnx", 2, "no input 'c'"),
        ("run m.onnx -b ref absent.npy", 2, "absent.npy: No such file"),
        ("run m.onnx -b ref a=absent.npy", 2, "neither a file nor numbers"),
        ("run m.onnx -b ref m.onnx", 2, "not an image"),
        ("run m.onnx -b ref a=[1,2] b.npy", 2, "must be float32[2, n]"),
        ("run m.onnx -b ref both.npz --mean 1", 2, "apply to images"),
        ("run m.onnx -b ref both.npz --save y.txt", 2, ".npz or .npy"),
        ("run m.onnx -b ref both.npz --save absent/y.npz", 2, "cannot write absent/y.npz"),
        ("run m.onnx -b ref both.npz --output z", 2, "no tensor 'z'"),
        ("run m.onnx -b ref --random", 2, "--shape a=2xN"),
        ("run m.onnx -b ref --random --shape n=two", 2, "NAME=SIZES"),
        ("run m.onnx -b ref --precision half", 2, "'float32' or 'float16'"),
        ("run m.onnx -b ref -O device=gpu", 2, "BACKEND.KEY=VALUE"),
        ("run m.onnx -b ref -O ref.decline=sub,neg both.npz", 4, "no backend takes sub"),
        ("run m.onnx -b npu", 5, "no backend 'npu'"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(armpy, command, code, message):
    done = armpy(command)
    assert (done.code, done.out) == (code, "")
    assert message in done.err


def test_a_terminal_that_lacks_a_character_shows_an_escape(save):
    model = tiny.chain()
    model.graph.output[0].name = model.graph.node[-1].output[0] = "résultat"
    save(model)
    command = [sys.executable, "-m", "armpy_core", "run", "m.onnx", "a.npy", "-b", "ref"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"r\xe9sultat" in done.stdout


@pytest.mark.parametrize("program", ["absent.py", "-m absent"])
def test_exec_refuses_a_program_that_is_missing(armpy, program, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    finished = armpy(f"exec {program}")
    assert (finished.code, "there is no" in finished.err) == (2, True)

"""`install` and `armpy exec`. A switch is for a whole process, so each program gets one of its own."""

import os
import subprocess
import sys
from textwrap import dedent

import onnx
import pytest
from compat.test_litert import two_signatures
from tools import tiny

import armpy_core as armpy
from armpy_core.compat import install

# As on a machine that has neither runtime.
HIDE_ORIGINALS = """
import importlib.machinery, importlib.metadata
find_spec, find_distributions = (
    importlib.machinery.PathFinder.find_spec, importlib.metadata.MetadataPathFinder.find_distributions
)
hidden = ("onnxruntime", "ai_edge_litert", "ai-edge-litert")
importlib.machinery.PathFinder.find_spec = lambda name, *a: None if name in hidden else find_spec(name, *a)
importlib.metadata.MetadataPathFinder.find_distributions = staticmethod(
    lambda context: () if context.name in hidden else find_distributions(context)
)
"""
USE_ALL_THREE = """
import importlib.metadata, importlib.util
import numpy as np
import ai_edge_litert.interpreter
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from tflite_runtime import interpreter as tflite

assert ort.capi._pybind_state.InvalidArgument is InvalidArgument
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
session = ort.InferenceSession("m.onnx", providers=ort.get_available_providers())
assert session.get_providers() == ["CPUExecutionProvider", "ref"]
assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [-1, -2]
for module in (ai_edge_litert.interpreter, tflite):
    runner = module.Interpreter("m.tflite").get_signature_runner("main")
    assert runner(value=np.float32([[1, 2, 3]]))["result"].tolist() == [[-3, -4, -5]]
"""


@pytest.fixture
def python(tmp_path):
    onnx.save(tiny.with_weights("g (float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    (tmp_path / "m.tflite").write_bytes(two_signatures())

    def run(program, *arguments, code=0, **environment):
        (tmp_path / "program.py").write_text(dedent(program))
        finished = subprocess.run(
            [sys.executable, *(arguments or ["program.py"])],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert finished.returncode == code, finished.stderr
        return finished

    return run


def test_the_originals_need_not_be_installed(python):
    python(
        f"{HIDE_ORIGINALS}\nimport armpy_core\nundo = armpy_core.compat.install(['ref'])\n{USE_ALL_THREE}\n"
        "undo()\nassert not importlib.util.find_spec('onnxruntime')\n"
        "assert not importlib.util.find_spec('tflite_runtime')"
    )


def test_a_switch_nests_and_is_undone(python):
    python("""
        import os, sys, warnings
        import armpy_core.compat.onnxruntime as drop_in
        import onnxruntime as original
        from ai_edge_litert import interpreter as original_interpreter
        from armpy_core.compat import install

        assert original.InferenceSession is not drop_in.InferenceSession
        drop_in.get_available_providers()  # Plugins and drivers leave traces of their own.
        before = list(sys.path), list(sys.meta_path), dict(os.environ)
        with warnings.catch_warnings(record=True) as caught:
            outer = install(["ref:outer"], {"ref:outer": {"decline": ["abs"]}})
        assert "keep it: __main__" in str(caught[0].message)
        inner = install(["ref:inner"])

        import onnxruntime.datasets
        from ai_edge_litert import interpreter
        assert interpreter.Interpreter.__module__.startswith("armpy_core")
        backends = lambda **more: list(onnxruntime.InferenceSession("m.onnx", **more).network.backends)
        assert (backends(), backends(providers=["ref"])) == (["ref:inner"], ["ref"])
        inner()
        inner()
        session = onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"))
        assert session.get_provider_options()["ref:outer"] == {"decline": ["abs"]}
        outer()

        import onnxruntime
        from ai_edge_litert import interpreter
        assert (onnxruntime, interpreter) == (original, original_interpreter)
        assert (sys.path, sys.meta_path, os.environ) == before
        assert original.InferenceSession("m.onnx").run(None, {"x": [1.0]})[0] == -1
    """)


def test_spawned_workers_are_switched_too(python):
    python("""
        import multiprocessing

        def backends():
            import onnxruntime
            return list(onnxruntime.InferenceSession("m.onnx").network.backends)

        if __name__ == "__main__":
            from armpy_core.compat import install
            install(["ref:chosen"])
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(backends) == ["ref:chosen"]
    """)


def test_a_mistake_is_refused_and_switches_nothing():
    before = list(sys.meta_path)
    with pytest.raises(armpy.BackendError, match="no backend 'npu'"):
        install(["npu"])
    with pytest.raises(armpy.InputError, match="precision"):
        install(precision="int4")
    assert sys.meta_path == before


def test_exec_runs_a_script_and_says_what_ran_where(python):
    program = f"{USE_ALL_THREE}\nimport sys\nprint(__name__, sys.argv)\nsys.exit(7)"
    command = ("-m", "armpy_core", "exec", "program.py", "-b", "--help", "--", "a b")
    finished = python(program, *command, code=7, ARMPY_BACKENDS="ref")
    assert finished.stdout == "__main__ ['program.py', '-b', '--help', '--', 'a b']\n"
    assert [line.partition(", NumPy")[0] for line in finished.stderr.splitlines()] == [
        "armpy: m.onnx: 1 run on ref",
        "armpy: m.tflite: 2 runs on ref",
    ]


def test_exec_says_which_runs_a_stand_in_served(python):
    program = """
        import armpy_core, onnxruntime
        session = onnxruntime.InferenceSession("m.onnx")
        for serving in ("early", "early", None):
            armpy_core.Network.stand_in = serving
            session.run(None, {"x": [1]})
    """
    first, second = python(program, "-m", "armpy_core", "exec", "-b", "ref", "program.py").stderr.splitlines()
    assert first == "armpy: m.onnx: 2 runs on early, standing in during compiling"
    assert second.startswith("armpy: m.onnx: 1 run on ref")


def test_exec_runs_a_module_and_leaves_its_errors_to_python(python):
    program = "import sys, onnxruntime\nprint(sys.argv[1:])\nonnxruntime.InferenceSession('absent.onnx')"
    finished = python(program, "-m", "armpy_core", "exec", "-b", "ref", "-m", "program", "-m", code=1)
    assert finished.stdout == "['-m']\n"
    assert "Traceback" in finished.stderr
    assert finished.stderr.endswith("armpy: absent.onnx: not loaded\n")

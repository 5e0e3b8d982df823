"""What was written for release 0.1.0, or by it, still works.

Nothing in v0_1_0/ may change. Its programs are mostly that release's manual, `demo` is its tutorial's
backend, and it wrote the files in stored/.
"""

import hashlib
import importlib
import json
import pickle
import runpy
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, noise, one_node, session
from tools import tiny

import armpy_core as armpy
from armpy_core import tools
from armpy_core.testing import check

RELEASE = Path(__file__).with_name("v0_1_0")
# By name: the pickle of a Network, and runs of it as (inputs, outputs).
NETWORKS = pickle.loads((RELEASE / "stored/networks.pickle").read_bytes())


def test_nothing_has_changed():
    paths = sorted(path for path in RELEASE.rglob("*.*") if path.suffix != ".pyc")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    assert digest == "50fa58eb327571f5d71843f8284656f1f5d7508e47c0cda3e817d1eaed995a96"


def programs():
    """Those that compile a real model for OpenCL are slow."""
    slow = {"cli_page", "opencl_page", "readme_page", "switching_page", "tflite_page"}
    for path in sorted(RELEASE.glob("programs/*.py")):
        yield pytest.param(path, id=path.stem, marks=[pytest.mark.sweep] * (path.stem in slow))


@pytest.mark.parametrize("program", list(programs()))
def test_a_program_runs(program, request, monkeypatch):
    for name, value in asdict(armpy.limits).items():
        monkeypatch.setattr(armpy.limits, name, value)
    if any(ending in program.read_text() for ending in ('.onnx"', '.tflite"')):
        monkeypatch.chdir(request.getfixturevalue("models"))
    runpy.run_path(str(program), run_name="__main__")


@pytest.mark.parametrize("name", NETWORKS)
def test_a_pickle_computes_what_it_did(name):
    pickled, runs = NETWORKS[name]
    with pickle.loads(pickled) as net:
        for inputs, outputs in runs:
            results = net.run(inputs)
            assert list(results) == list(outputs)
            assert_close(results.values(), outputs.values())


@pytest.mark.filterwarnings("error:running untuned")
@pytest.mark.parametrize(("schedule", "shape"), [("cpu", (100, 256, 40)), ("gpu", (96, 64, 48))])
def test_a_tuning_file_opens_and_keeps_its_results(schedule, shape, tmp_path):
    x, weights = noise(*shape[:2]), noise(*shape[1:])
    b = armpy.GraphBuilder()
    graph, path = b.build({"y": b.matmul(b.input("x", x.shape), weights)}), tmp_path / "tuning.json"
    with armpy.load(armpy.GraphBuilder().build({}), ["cl"]) as net:
        device = net.backends["cl"]
    text = (RELEASE / "stored/tuning.json").read_text()
    ((tuned_on, results),) = json.loads(text)["devices"].items()
    path.write_text(text.replace(json.dumps(tuned_on), json.dumps(device)))
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule, "tuning": path}}) as net:
        assert_close(net.run({"x": x}).values(), [x @ weights])
        tools.tune(net, seconds=1e-3)
    assert all(problem in path.read_text() for problem in results)


@pytest.fixture
def plugins(site):
    for name in ("demo", "apart"):
        site.add_project(RELEASE / f"plugins/armpy-{name}", f"armpy_{name}.py")
    apart = importlib.import_module("armpy_apart")
    yield
    assert not apart.blocks_held and not apart.workloads_held


@pytest.mark.parametrize(("name", "least"), [("demo", 114), ("apart", 1059)])
def test_a_plugin_passes_the_kit(name, least, plugins):
    report = check(name)
    assert report.ok, str(report)
    assert len(report.passed) >= least


def lstm():
    return one_node("LSTM", noise(3, 2, 4), noise(1, 20, 4), noise(1, 20, 5), hidden_size=5, outputs=2)


@pytest.mark.parametrize(
    ("model", "calls"),
    [
        (tiny.convnet(), [{"image": noise(batch, 3, 6, 6)} for batch in (2, 3, 1, 9, 3)]),
        (tiny.data_dependent(), [{"x": noise(length)} for length in (7, 5, 1, 0, 20)]),
        (tiny.loop(), [{"turns": np.array(turns), "x": noise(2)} for turns in (3, 0, 5)]),
        (lstm()[0], [lstm()[1]]),
        (one_node("TopK", noise(2, 9), [3], outputs=2)[0], [{"x": noise(2, 9)}]),
    ],
    ids=["batches", "data-dependent", "loop", "lstm", "top-k"],
)
def test_plugins_share_a_model_with_ref(model, calls, plugins):
    with armpy.load(model, ["demo", "apart", "ref"]) as net:
        for inputs in calls:
            expected = session(model).run(None, inputs)
            assert_close(net.run(inputs).values(), expected)
            with net.bind(inputs) as io:
                io.replace({name: array.copy() for name, array in inputs.items()})
                assert_close(io.run().values(), expected)


def test_a_plugin_is_given_the_work_that_it_was(plugins):
    b = armpy.GraphBuilder()
    scores = b.add(b.matmul(b.input("x", [1, 3]), noise(3, 3)), noise(3))
    graph = b.build({"y": b.neg(b.softmax(scores))})
    with armpy.load(graph, ["demo", "apart", "ref"]) as net:
        placed = [(each.op, each.backend) for each in tools.inspect(net).workloads]
        with net.bind({"x": net.empty("x")}, {"y": net.empty("y")}, copy="never") as io:
            assert io.modes == {"x": "shared", "y": "shared"}
    assert placed == [("dense", "demo"), ("softmax", "demo"), ("neg", "apart")]

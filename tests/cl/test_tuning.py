import json
import subprocess
import sys

import numpy as np
import pytest
from armpy_cl.codegen.kernel import Kernel
from armpy_cl.kernels import product_cpu
from armpy_cl.kernels.product_cpu import Tile
from armpy_cl.tuning import store

import armpy_core as armpy
from armpy_core import tools

GOOD, OTHER = Tile(4, 1), Tile(2, 1)


@pytest.fixture
def graph(normal, monkeypatch):
    monkeypatch.setattr(product_cpu, "_tiles", lambda *_: [GOOD, OTHER])
    b = armpy.GraphBuilder()
    return b.build({"y": b.matmul(b.input("x", (24, 16)), normal(16, 16))})


@pytest.fixture
def other_is_quicker(monkeypatch):
    def measure(_, workload):
        return dict(workload.compiled[0].launch.source.settings)["tile_rows"] * 1e-3

    monkeypatch.setattr("armpy_cl.device.queue.Queue.measure", measure)


def load(graph, path):
    return armpy.load(graph, ["cl"], {"cl": {"schedule": "cpu", "tuning": path}})


def rows_used(graph, path, sources_used):
    load(graph, path).close()
    return dict(sources_used[-1].settings)["tile_rows"]


def tuned(graph, path):
    return tools.tune(load(graph, path), seconds=60)["cl"]


def test_results_are_kept_and_used_wherever_the_file_goes(graph, other_is_quicker, tmp_path, sources_used):
    path = tmp_path / "new folder" / "tuning.json"
    assert rows_used(graph, path, sources_used) == 4
    assert not path.parent.exists()
    report = tuned(graph, path)
    assert report["kernel ms tuned"] < report["kernel ms untuned"]
    assert list(path.parent.iterdir()) == [path]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "copy.json").write_text(path.read_text(), encoding, newline="\r\n")
        assert rows_used(graph, tmp_path / "copy.json", sources_used) == 2
    assert rows_used(graph, False, sources_used) == 4


def test_format_1_opens_and_other_devices_keep_their_results(graph, other_is_quicker, tmp_path, sources_used):
    path, device = tmp_path / "tuning.json", load(graph, False).backends["cl"]
    results = {"product float32 1x32x16 over 1x16 in vectors": {"tile_rows": 2, "vectors": 1}}
    path.write_text(json.dumps({"format": 1, "devices": {"another": results}}))
    assert rows_used(graph, path, sources_used) == 4
    tuned(graph, path)
    assert json.loads(path.read_text()) == {"format": 1, "devices": {"another": results, device: results}}


def test_a_quick_candidate_with_a_wrong_result_is_rejected(graph, other_is_quicker, tmp_path, monkeypatch):
    launch = Kernel.launch

    def skipping_work(self, template, groups, **settings):
        return launch(self, template, (1, 1) if settings["tile_rows"] == 2 else groups, **settings)

    monkeypatch.setattr(Kernel, "launch", skipping_work)
    report = tuned(graph, tmp_path / "tuning.json")
    assert (report["candidates tried"], report["candidates rejected"]) == (1, 1)
    assert json.loads((tmp_path / "tuning.json").read_text())["devices"] == {report["device"]: {}}


def test_parameters_that_are_no_candidate_never_reach_a_kernel(graph, tmp_path, sources_used):
    path, device = tmp_path / "tuning.json", load(graph, False).backends["cl"]
    results = {"product float32 1x32x16 over 1x16 in vectors": {"tile_rows": "2; }", "vectors": 1}}
    path.write_text(json.dumps({"format": 1, "devices": {device: results}}))
    assert rows_used(graph, path, sources_used) == 4


@pytest.mark.parametrize(
    "text", ["", '{"format": 1, "dev', "[]", '{"format": 1}', '{"format": 2, "devices": {}}']
)
def test_a_bad_file_is_named_and_left_alone(text, graph, tmp_path):
    path = tmp_path / "tuning.json"
    path.write_text(text)
    with pytest.warns(UserWarning, match="running untuned.*tuning.json"):
        net = load(graph, path)
    assert not net.run({"x": np.zeros((24, 16), np.float32)})["y"].any()
    with pytest.raises(armpy.ArmpyError, match=r"tuning\.json"):
        tools.tune(net)
    assert path.read_text() == text


def test_the_draft_of_a_killed_tuner_goes_with_the_next_results(tmp_path):
    killed = "import os; os.replace = lambda *_: os._exit(9); from armpy_cl.tuning import store; import sys"
    killed += "; store.add(store.Path(sys.argv[1]), 'device', {})"
    path = tmp_path / "tuning[1].json"
    assert subprocess.run([sys.executable, "-c", killed, path]).returncode == 9
    assert len(list(tmp_path.iterdir())) == 1
    store.add(path, "device", {})
    assert list(tmp_path.iterdir()) == [path]

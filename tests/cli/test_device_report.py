"""`armpy report`"""

import json
from pathlib import Path

import pytest

from armpy_core.backend import BackendInfo, hookimpl, register
from armpy_core.cli import report


@pytest.fixture(autouse=True)
def one_layer(request, monkeypatch):
    if "every_layer" not in request.node.name:
        monkeypatch.setattr(report, "_LAYERS", {"one element": report._LAYERS["one element"]})


def written():
    return json.loads(Path("armpy-report.json").read_text())


class Troubled:
    def __init__(self, trouble):
        self.trouble = trouble

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("troubled", api_version=2)

    @hookimpl
    def armpy_describe(self):
        raise self.trouble

    @hookimpl
    def armpy_supports(self):
        return True

    @hookimpl
    def armpy_create_workload(self):
        raise RuntimeError("no kernel")


@pytest.fixture
def troubled(request):
    return lambda trouble: request.addfinalizer(register(Troubled(trouble)))


def test_every_layer_is_timed(armpy):
    assert armpy("report -b ref --sample 3").code == 0
    found = written()["backends"]["ref"]
    assert not found["errors"]
    assert "3 passed" in found["kit"]["summary"]
    assert list(found["seconds"]) == list(report._LAYERS)
    assert "ended during" not in written()


def test_opencl_tells_its_probes_and_profile_but_nothing_of_models(armpy):
    device = armpy("backends --json").json
    device = next(each["device"] for each in device if each["name"] == "cl")
    entries = {"profile mali: numbers": {"sums": 64}, "product float32 1x8x8 over 1x8": {"variant": "tiles"}}
    Path("t.json").write_text(json.dumps({"format": 1, "devices": {device: entries}}))
    assert armpy("report -b cl -O cl.profile=mali -O cl.tuning=t.json --sample 1").code == 0
    found = written()["backends"]["cl"]
    assert (found["device"], found["errors"]) == (device, {})
    assert found["details"]["probes"]["dot_qcom"] == "the device has no cl_qcom_dot_product8"
    assert found["details"]["profile"]["sums"] == 64
    assert list(found["details"]["fitted"]) == ["profile mali: numbers"]


def test_failures_are_recorded_without_the_home_folder(armpy, troubled, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    troubled(RuntimeError(f"cannot read {tmp_path}/cache"))
    assert armpy("report -b troubled,ref --sample 2").code == 0
    found, ref = written()["backends"].values()
    assert found["errors"]["opening and probing"].endswith("cannot read ~/cache")
    assert "no kernel" in found["errors"]["timing one element"]
    assert len(found["kit"]["failed"]) == 2
    assert ref["seconds"]


def test_a_process_that_ends_leaves_the_step_that_it_was_in(armpy, troubled):
    troubled(SystemExit(9))
    assert armpy("report -b troubled").code == 9
    assert written()["ended during"] == "troubled: opening and probing"


@pytest.mark.parametrize(
    "mistake", ["-b nobody", "-O nobody.x=1", "-b cl -O cl.profile=x", "-o no/folder.json"]
)
def test_mistakes_are_refused(mistake, armpy):
    assert armpy(f"report {mistake}").code == 2

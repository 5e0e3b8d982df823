"""What was written for release 0.2.0, or by it, still works.

Nothing in v0_2_0/ may change. Its programs are the pages that the release added to the manual, its plugins
are what its `armpy new-backend` wrote, and it wrote the files in stored/.
"""

import hashlib
import pickle
import runpy
from pathlib import Path

import pytest
from onnx_reader.oracle import assert_close

import armpy_core as armpy
from armpy_core.testing import check

RELEASE = Path(__file__).with_name("v0_2_0")
# By the name of its saved file: the pickle of a Network, and runs of it as (inputs, outputs).
NETWORKS = pickle.loads((RELEASE / "stored/networks.pickle").read_bytes())


def test_nothing_has_changed():
    paths = sorted(path for path in RELEASE.rglob("*.*") if path.suffix != ".pyc")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    assert digest == "617cc6caf3d0f0b33621d6b3af65a7de3a63e4eff1fd47139263a0f0ed32cc92"


@pytest.mark.sweep
@pytest.mark.parametrize("program", sorted(RELEASE.glob("programs/*.py")), ids=lambda path: path.stem)
def test_a_program_runs(program, models, tmp_path, monkeypatch):
    for path in models.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(program), run_name="__main__")


@pytest.mark.parametrize("name", NETWORKS)
def test_a_pickle_and_a_saved_network_compute_what_they_did(name):
    pickled, runs = NETWORKS[name]
    for net in (pickle.loads(pickled), armpy.load(RELEASE / f"stored/{name}.armpy", ["ref"])):
        with net:
            for inputs, outputs in runs:
                results = net.run(inputs)
                assert list(results) == list(outputs)
                assert_close(results.values(), outputs.values())


@pytest.mark.parametrize("name", ["kernels", "engine"])
def test_a_plugin_passes_the_kit(name, site):
    site.add_project(RELEASE / f"plugins/armpy-{name}", f"armpy_{name}.py")
    report = check(name)
    assert report.ok, str(report)
    assert len(report.passed) >= 80

import os
from pathlib import Path

import pytest

pytest_plugins = ["ci_rules"]

# What a test sees must not depend on how busy the machine is.
os.environ["ARMPY_PROGRESS"] = "0"


@pytest.fixture(params=["ref", "cl"])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def models():
    folder = os.environ.get("ARMPY_TEST_MODELS")
    if not folder:
        pytest.skip("set ARMPY_TEST_MODELS to the folder of real models")
    return Path(folder)


@pytest.fixture(autouse=True)
def no_stand_in(request, monkeypatch):
    """Otherwise the state of the caches would decide which backend a test sees."""
    if not request.node.get_closest_marker("stand_in"):
        monkeypatch.setattr("armpy_core.runtime.stand_in.StandIn.of", lambda *_: None)


@pytest.fixture(autouse=True)
def no_traces_on_disk(request, monkeypatch):
    """Otherwise an earlier test would decide whether a model is read and lowered."""
    if not request.node.get_closest_marker("stored_traces"):
        monkeypatch.setattr("armpy_core.readers.outlines._FEWEST_CALLS", float("inf"))

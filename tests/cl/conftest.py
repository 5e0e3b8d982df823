import numpy as np
import pytest
from armpy_cl.device.hardware import Hardware


@pytest.fixture(params=["cpu", "gpu"])
def schedule(request):
    return request.param


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


@pytest.fixture
def sources_used(monkeypatch):
    """Every program that a workload asks for, compiled already or not."""
    used, program = [], Hardware.program
    monkeypatch.setattr(
        Hardware, "program", lambda self, source: used.append(source) or program(self, source)
    )
    return used

from pathlib import Path

import jinja2
import numpy as np
import pytest
from armpy_cl.device import sources
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.network import ClDevice

import armpy_core as armpy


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
    used, program = [], ClDevice.program
    monkeypatch.setattr(
        ClDevice, "program", lambda self, launch: used.append(launch.source) or program(self, launch)
    )
    return used


@pytest.fixture
def matrix_units(monkeypatch):
    """The real ones, or under Oclgrind software that does the same."""
    hardware = open_hardware(None, None)
    if hardware.has_matrix_units:
        return
    # PoCL 3.0 never finishes a kernel with that many barriers.
    if "Oclgrind" not in hardware.name:
        pytest.skip("needs NVIDIA's matrix units, or Oclgrind with --local-mem-size 131072")
    stand_in = Path(__file__).with_name("matrix_units_in_software.cl.j2").read_text("utf-8")
    real = sources._environment()
    loader = jinja2.ChoiceLoader([jinja2.DictLoader({"mma.cl.j2": stand_in}), real.loader])
    environment = real.overlay(loader=loader, cache_size=0)

    def with_exchange(source, compiler, render=sources.render, **more):
        text = render(source, compiler, **more)
        return text.replace("UNPACK;", "UNPACK; local uint4 exchange[512];") if "exchange" in text else text

    monkeypatch.setattr(sources, "_environment", lambda: environment)
    monkeypatch.setattr(sources, "render", with_exchange)
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    monkeypatch.setitem(vars(hardware), "has_matrix_units", True)

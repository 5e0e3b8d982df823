from pathlib import Path
from unittest.mock import Mock

import jinja2
import numpy as np
import pytest
from armpy_cl.device import features, nvidia, sources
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
        pytest.skip("needs NVIDIA's matrix units, or Oclgrind with --local-mem-size 262144")
    files = {
        "mma.cl.j2": "matrix_units_in_software.cl.j2",
        "warpgroups.cl.j2": "warpgroups_in_software.cl.j2",
    }
    stand_ins = {name: Path(__file__).with_name(file).read_text("utf-8") for name, file in files.items()}
    real = sources._environment()
    loader = jinja2.ChoiceLoader([jinja2.DictLoader(stand_ins), real.loader])
    environment = real.overlay(loader=loader, cache_size=0)

    def with_exchange(source, compiler, render=sources.render, **more):
        text = render(source, compiler, **more)
        return text.replace("UNPACK;", "UNPACK; local uint4 exchange[512];") if "exchange" in text else text

    monkeypatch.setattr(sources, "_environment", lambda: environment)
    monkeypatch.setattr(sources, "render", with_exchange)
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    monkeypatch.setitem(vars(hardware), "has_matrix_units", True)


@pytest.fixture
def warpgroups(matrix_units, monkeypatch):
    hardware = open_hardware(None, None)
    if "Oclgrind" in hardware.name:
        monkeypatch.setitem(hardware.probed, "warpgroups", "")
        monkeypatch.setattr(features, "nvidia", Mock(is_hopper=lambda _: True))
    elif not nvidia.is_hopper(hardware.device):
        pytest.skip("needs NVIDIA's matrix units, of the Hopper generation")

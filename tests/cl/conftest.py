from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import jinja2
import numpy as np
import pytest
from armpy_cl import fusion
from armpy_cl.device import features, nvidia, sources
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.network import ClDevice
from armpy_cl.fusion import relaying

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


def stand_in(monkeypatch, templates):
    real = sources._environment()
    loader = jinja2.ChoiceLoader([jinja2.DictLoader(templates), real.loader])
    environment = real.overlay(loader=loader, cache_size=0)
    monkeypatch.setattr(sources, "_environment", lambda: environment)
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)


SIGNALS_IN_SOFTWARE = """
#define ACQUIRE(count, counter) count = atomic_add(counter, 0)
#define RELEASE(counter) atomic_inc(counter)
#define FAIL() break
#define restrict // Oclgrind cannot run what inlining makes of it.
"""


@pytest.fixture(autouse=True)
def no_relays(monkeypatch):
    """They would hide the kernels that a test looks at."""
    monkeypatch.setattr(fusion, "relay", lambda graph, *_: graph)


@pytest.fixture
def relays(monkeypatch):
    """On NVIDIA's GPUs, or else under Oclgrind, where all steps must then have groups of one size."""
    hardware = open_hardware(None, None)
    if nvidia.drives(hardware.device):
        return
    if "Oclgrind" not in hardware.name:
        pytest.skip("needs an NVIDIA GPU, or Oclgrind")
    stand_in(monkeypatch, {"signals.cl.j2": SIGNALS_IN_SOFTWARE})
    obstacle = features.obstacle
    monkeypatch.setattr(
        features, "obstacle", lambda device, name: name != "relays" and obstacle(device, name)
    )

    def may_join(earlier, own, target, may_join=relaying._may_join):
        sizes = {step.group_size for steps in (*earlier, own) for step in steps}
        return len(sizes) == 1 and may_join(earlier, own, replace(target, compute_units=1000))

    monkeypatch.setattr(relaying, "_may_join", may_join)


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
    stand_in(monkeypatch, {name: Path(__file__).with_name(x).read_text("utf-8") for name, x in files.items()})

    def with_exchange(source, compiler, render=sources.render, **more):
        text = render(source, compiler, **more)
        return text.replace("UNPACK;", "UNPACK; local uint4 exchange[512];") if "exchange" in text else text

    monkeypatch.setattr(sources, "render", with_exchange)
    monkeypatch.setitem(vars(hardware), "has_matrix_units", True)


@pytest.fixture
def warpgroups(matrix_units, monkeypatch):
    hardware = open_hardware(None, None)
    if "Oclgrind" in hardware.name:
        monkeypatch.setitem(hardware.probed, "warpgroups", "")
        monkeypatch.setattr(features, "nvidia", Mock(is_hopper=lambda _: True))
    elif not nvidia.is_hopper(hardware.device):
        pytest.skip("needs NVIDIA's matrix units, of the Hopper generation")

from types import SimpleNamespace

import pyopencl as cl
import pytest
from armpy_cl.device import drivers

import armpy_core as armpy
from armpy_core.backend import open_backend


def device(name, kind, version, unified=True):
    limits = {"max_compute_units": 8, "max_clock_frequency": 1000, "host_unified_memory": unified}
    state = {"available": True, "compiler_available": True, "platform": SimpleNamespace(name="Some")}
    return SimpleNamespace(
        name=name, type=getattr(cl.device_type, kind), driver_version=version, **limits, **state
    )


@pytest.fixture
def machine(monkeypatch):
    found = [
        device("llvmpipe", "GPU", "22.3"),
        device("old", "CPU", "3.0-rc2"),
        device("new", "CPU", "3.1+debian"),
        device("built in", "GPU", "9"),
        device("card", "GPU", "1", unified=False),
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: found)])


def test_gpus_come_first_and_a_newer_driver_before_an_older(machine):
    assert [each.name for each in drivers.devices()] == ["card", "built in", "new", "old", "llvmpipe"]


@pytest.mark.parametrize(
    ("wanted", "name"), [(None, "card"), ("gpu", "card"), ("CPU", "new"), (3, "old"), ("BUILT", "built in")]
)
def test_choosing_a_device(machine, wanted, name):
    assert drivers.choose(wanted).name == name


@pytest.mark.parametrize("wanted", [5, -1, "mali"])
def test_no_match_lists_the_devices(machine, wanted):
    with pytest.raises(armpy.BackendError, match="0: card"):
        drivers.choose(wanted)


@pytest.mark.parametrize("name", ["device", "context", "schedule", "matrix_units", "tuning", "devcie"])
def test_a_bad_option_is_named(name):
    with pytest.raises(armpy.InputError, match=name):
        open_backend("cl", {name: 1.5})

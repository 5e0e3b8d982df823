from types import SimpleNamespace

import pyopencl as cl
import pytest
from armpy_cl.device import drivers, hardware

import armpy_core as armpy
from armpy_core.backend import open_backend


def device(name, kind, version, unified=True, opencl="3.0"):
    limits = {"max_compute_units": 8, "max_clock_frequency": 1000, "host_unified_memory": unified}
    state = {"available": True, "compiler_available": True, "platform": SimpleNamespace(name="Some")}
    state |= {"version": f"OpenCL {opencl} Some", "opencl_c_version": "OpenCL C 1.2"}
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
        device("Clover", "GPU", "22.3", unified=False, opencl="1.1"),
        device("FPGA Emulation Device", "ACCELERATOR", "2024.1"),
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: found)])
    return found


def test_gpus_come_first_and_a_newer_driver_before_an_older(machine):
    assert [each.name for each in drivers.matching(None)] == ["card", "built in", "new", "old", "llvmpipe"]


def test_an_emulator_or_an_old_driver_is_taken_only_by_name(machine):
    del machine[:5]
    for wanted in (None, "gpu"):
        with pytest.raises(armpy.BackendError, match=r"older than OpenCL 1\.2.*an emulator"):
            drivers.matching(wanted)
    assert drivers.matching("fpga") == machine[1:]


@pytest.mark.parametrize(
    ("processor", "named", "unnamed"),
    [("x86_64", "pip install", "apt"), ("aarch64", "pocl-opencl-icd", "pip")],
)
def test_without_a_driver_one_package_is_named(processor, named, unnamed, monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", list)
    monkeypatch.setattr("platform.machine", lambda: processor)
    monkeypatch.setattr("shutil.which", lambda name: name)
    with pytest.raises(armpy.BackendError, match=named) as raised:
        drivers.devices()
    assert unnamed not in str(raised.value)


def test_the_next_device_is_tried_if_one_fails(monkeypatch):
    working, broken, opened = drivers.matching(None)[0], object(), hardware._open

    def open_or_fail(device, context):
        if device is broken:
            raise armpy.BackendError("it has no compiler")
        return opened(device, context)

    monkeypatch.setattr(hardware, "_open", open_or_fail)
    monkeypatch.setattr(drivers, "matching", lambda _: [broken, working])
    monkeypatch.setattr(
        drivers, "describe", lambda x, real=drivers.describe: "card" if x is broken else real(x)
    )
    with pytest.warns(armpy.FallbackWarning, match="card does not work: it has no compiler"):
        assert hardware.open_hardware(None, None).device == working


@pytest.mark.parametrize(
    ("wanted", "name"), [(None, "card"), ("gpu", "card"), ("CPU", "new"), (3, "old"), ("BUILT", "built in")]
)
def test_choosing_a_device(machine, wanted, name):
    assert drivers.matching(wanted)[0].name == name


@pytest.mark.parametrize("wanted", [7, -1, "mali"])
def test_no_match_lists_the_devices(machine, wanted):
    with pytest.raises(armpy.BackendError, match="0: card"):
        drivers.matching(wanted)


@pytest.mark.parametrize("name", ["device", "context", "schedule", "matrix_units", "tuning", "devcie"])
def test_a_bad_option_is_named(name):
    with pytest.raises(armpy.InputError, match=name):
        open_backend("cl", {name: 1.5})

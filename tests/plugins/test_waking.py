"""`armpy_wake` lets a backend start its driver while the model is read."""

import pickle

import numpy as np
import pytest
from onnx_reader.oracle import parsed

import armpy_core as armpy
from armpy_core.backend import BackendInfo, Device, HostWorkload, hookimpl, register
from armpy_core.readers.onnx import reading

MODEL = parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }")


class Sleeper:
    def __init__(self, only_when_named=False, error=None):
        self.calls, self._only_when_named, self._error = [], only_when_named, error

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("sleeper", api_version=2, only_when_named=self._only_when_named)

    @hookimpl
    def armpy_wake(self, options):
        self.calls.append(("wake", options))
        if self._error:
            raise self._error

    @hookimpl
    def armpy_open(self, options, thread_limit):
        self.calls.append(("open", options))
        return Device()

    @hookimpl
    def armpy_supports(self):
        return True

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        return HostWorkload(device, node, np.negative, inputs, outputs)


@pytest.fixture
def registered(request):
    def add(plugin):
        request.addfinalizer(register(plugin))
        return plugin

    return add


@pytest.mark.parametrize("form", ["proto", "file", "saved", "pickle"])
def test_a_backend_is_woken_once_before_the_model_is_decoded(form, registered, tmp_path, monkeypatch):
    sleeper, path, read = registered(Sleeper()), tmp_path / "model", reading.read_onnx
    arguments = ["sleeper:a"], {"sleeper:a": {"core": 3, "thread_limit": 1, "decline": ["abs"]}}
    with armpy.load(MODEL, *arguments) as net:
        pickled = pickle.dumps(net)
        net.save(path) if form == "saved" else path.write_bytes(MODEL.SerializeToString())
    sleeper.calls.clear()
    monkeypatch.setattr(reading, "read_onnx", lambda file: sleeper.calls.append("decode") or read(file))
    source = MODEL if form == "proto" else path
    with pickle.loads(pickled) if form == "pickle" else armpy.load(source, *arguments) as net:
        assert net.run({"x": np.float32([1, -2])})["y"].tolist() == [-1, 2]
    decoding = ["decode"] * (form != "saved")
    assert sleeper.calls == [("wake", {"core": 3}), *decoding, ("open", {"core": 3})]


@pytest.mark.parametrize(("only_when_named", "backends"), [(True, None), (False, ["ref"])])
def test_a_backend_that_is_not_opened_is_not_woken(only_when_named, backends, registered):
    sleeper = registered(Sleeper(only_when_named))
    armpy.load(MODEL, backends).close()
    assert not sleeper.calls


def test_a_missing_file_wakes_none(tmp_path):
    with pytest.raises(armpy.ModelError):
        armpy.load(tmp_path / "missing.onnx", [sleeper := Sleeper()])
    assert not sleeper.calls


def test_a_failure_to_wake_is_ignored():
    with armpy.load(MODEL, [sleeper := Sleeper(error=OSError("no driver"))]) as net:
        assert net.run({"x": np.float32([1, -2])})["y"].tolist() == [-1, 2]
    assert [name for name, _ in sleeper.calls] == ["wake", "open"]

"""With no `backends`, all that are usable take part, the fastest first, and a fall-back is announced once."""

import numpy as np
import onnx.parser
import pytest
from memory.fakes import Island

import armpy_core as armpy
from armpy_core.backend import Device, discovery, hookimpl, register

pytestmark = pytest.mark.filterwarnings("error::armpy_core.FallbackWarning")

MODEL = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { z = Neg(x) y = Abs(z) }'
)


class Rated(Island):
    def __init__(self, name, speed, ops=None):
        super().__init__(ops)
        self.name, self.speed = name, speed

    @hookimpl
    def armpy_open(self):
        if self.speed is None:
            raise OSError("no driver")
        return Device(speed=self.speed)


@pytest.fixture(autouse=True)
def only_registered_backends(monkeypatch):
    monkeypatch.setattr(discovery, "_installed", list)
    monkeypatch.setattr(discovery, "_registered", {})


def run(net, length):
    assert net.run({"x": np.ones(length, np.float32)})["y"].tolist() == [1] * length


def test_the_fastest_goes_first_and_equals_go_by_name():
    for name, speed in {"d": 1, "a": 0, "c": 100, "b": 1}.items():
        register(Rated(name, speed))
    net = armpy.load(MODEL)
    assert list(net.backends) == ["c", "b", "d", "a"]
    run(net, 2)
    assert list(armpy.load(MODEL, ["a", "c"]).backends) == ["a", "c"]


def test_a_fall_back_is_announced_once_unless_it_was_asked_for():
    register(Rated("fast", 10, {"neg"}))
    register(Rated("slow", 0))
    net = armpy.load(MODEL)
    with pytest.warns(armpy.FallbackWarning, match="1 of 2 workloads .* to slow: it has no abs") as warnings:
        run(net, 2)
        run(net, 3)
    assert len(warnings) == 1
    run(armpy.load(MODEL, ["fast", "slow"]), 2)


def test_an_unusable_backend_is_a_warning_by_default_and_an_error_if_named():
    register(Rated("fast", None))
    register(Rated("slow", 0))
    with pytest.warns(armpy.FallbackWarning, match="running on slow.*no driver") as warnings:
        run(armpy.load(MODEL), 2)
    assert [each.filename for each in warnings] == [__file__]
    with pytest.raises(armpy.BackendError, match="no driver"):
        armpy.load(MODEL, ["fast", "slow"])


def test_with_no_backend_the_error_says_what_to_install():
    with pytest.raises(armpy.BackendError, match=r"armpy-cl.*armpy-ref"):
        armpy.load(MODEL)


def test_the_environment_chooses_where_the_code_does_not(monkeypatch):
    register(Rated("fast", 10))
    register(Rated("picky", 5, {"neg"}))
    register(Rated("slow", 0))
    monkeypatch.setenv("ARMPY_BACKENDS", "picky, slow")
    net = armpy.load(MODEL)
    assert list(net.backends) == ["picky", "slow"]
    run(net, 2)
    assert list(armpy.load(MODEL, ["fast"]).backends) == ["fast"]
    monkeypatch.setenv("ARMPY_BACKENDS", "")
    assert list(armpy.load(MODEL).backends) == ["fast", "picky", "slow"]
    monkeypatch.setenv("ARMPY_BACKENDS", "fats")
    with pytest.raises(armpy.BackendError, match="ARMPY_BACKENDS names 'fats'"):
        armpy.load(MODEL)

"""A saved network's programs are loaded ahead, and only its own."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from armpy_cl.device import pocl
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.programs import Batch, Programs
from tools import tiny

import armpy_core as armpy

MODEL = tiny.with_weights(
    "g (float[n, 8] x) => (float[n, 96] y) { y = MatMul(x, w) }", w=np.ones((8, 96), "f4")
)
PROGRAM = """
import sys, threading, armpy_core
from armpy_cl.device import compiling, network

loaders, load, start = [], compiling.Builder.from_binary, threading.Thread.start

def from_binary(*given):
    loaders.append(threading.current_thread().name)
    if sys.argv[2] == "refuse" and "preloader" in loaders[-1]:
        raise compiling.BuildError("refused")
    return load(*given)

compiling.Builder.from_binary, network.usable_cores = from_binary, lambda: 2
threading.Thread.start = lambda thread: start(thread) or ("preloader" in thread.name and thread.join())
with armpy_core.load(sys.argv[1], ["cl"], {"cl": {"device": "cpu"}}) as net:
    assert (net.run({"x": [[1] * 8] * 3})["y"] == 8).all()
print(*(name.split()[-1] for name in loaders))
"""


@pytest.fixture
def loaders(tmp_path, monkeypatch):
    """Saves a network, and gives a function that lists who loads each program in a new process."""
    if not pocl.drives(open_hardware("cpu", None).device):
        pytest.skip("needs PoCL")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    with armpy.load(MODEL, ["cl"], {"cl": {"device": "cpu"}}) as net:
        net.run({"x": np.ones((3, 8), np.float32)})
        net.save(tmp_path / "m.armpy")

    def of(name, driver="accept"):
        command = [sys.executable, "-c", PROGRAM, tmp_path / name, driver]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()

    return of


def test_the_run_finds_its_program_loaded(loaders):
    assert loaders("m.armpy") == ["MainThread", "preloader"]  # The first is the device's probe.


def test_the_list_reaches_no_other_network_through_the_disk(loaders):
    assert loaders("m.onnx") == ["MainThread", "MainThread"]


def test_a_program_that_fails_ahead_is_loaded_in_its_turn(loaders):
    assert loaders("m.armpy", "refuse") == ["MainThread", "preloader", "MainThread"]


def test_a_batch_that_is_needed_waits_only_for_the_one_in_hand(monkeypatch):
    hardware, order = open_hardware("cpu", None), []
    programs = Programs(hardware.device, hardware.context)
    entries = {"kernel wanted": b"8", **{f"batch {i}": b"binary" for i in range(9)}}
    store = SimpleNamespace(stored=entries.get, store=lambda *_: None)
    finder = threading.Thread(target=programs.find, args=["wanted", store])

    def loaded(key, binary, *_):
        if not order:
            finder.start()
            while finder.is_alive() and not programs._right_of_way.locked():
                time.sleep(0.001)
        order.append(key)
        return Batch(key, binary, None, binary)

    monkeypatch.setattr(programs, "_is_pocl", True)
    monkeypatch.setattr(programs, "_loaded", loaded)
    for load in programs.loaders(map(str, range(9)), store):
        load()
    finder.join()
    assert order == list("081234567")

"""Slow work is shown. The backend here is slow until it has been, so no test depends on a speed."""

import io
import logging
import threading

import numpy as np
import onnx
import pytest
from saving.fakes import Compiling
from tools import tiny

import armpy_core as armpy
import armpy_core.compat.onnxruntime as ort
from armpy_core import _progress
from armpy_core.backend import hookimpl, register

ANY_LENGTH = tiny.with_weights("g (float[n] x) => (float[n] y) { z = Neg(x) y = Abs(z) }")


class Slow(Compiling):
    def __init__(self, until):
        super().__init__()
        self.until = until

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        assert node.op == "neg" or self.until.wait(60)
        return super().armpy_create_workload(device, node, inputs, outputs)


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_counted = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        if "workload 1 of" in self.getvalue():
            self.has_counted.set()


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.delenv("ARMPY_PROGRESS", raising=False)
    monkeypatch.setattr(_progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(_progress, "_REDRAW_SECONDS", 0.01)


def run(net, length):
    net.run({"x": np.ones(length, np.float32)})


def test_a_terminal_shows_a_drop_ins_first_run_and_is_left_clean(tmp_path, monkeypatch, capsys):
    onnx.save(ANY_LENGTH, path := tmp_path / "m\x1b.onnx")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    unregister = register(Slow(terminal.has_counted))
    try:
        ort.InferenceSession(path, providers=["compiling"]).run(None, {"x": [1]})
    finally:
        unregister()
    *_, last, blank, end = terminal.getvalue().split("\r")
    assert "preparing m\\x1b.onnx" in last
    assert (blank, end, capsys.readouterr().out) == (" " * len(last), "", "")


def test_elsewhere_each_spell_logs_one_line_and_a_steady_run_none(caplog, capsys):
    net, counts = armpy.load(ANY_LENGTH, [Compiling()]), []
    for length in (2, 2, 3, 2):
        counts.append(len(caplog.records))
        run(net, length)
    assert [*counts, len(caplog.records)] == [1, 2, 2, 3, 3]
    assert {(record.name, record.levelname) for record in caplog.records} == {("armpy.progress", "WARNING")}
    assert tuple(capsys.readouterr()) == ("", "")
    assert "armpy progress" not in [thread.name for thread in threading.enumerate()]


def test_threads_that_work_on_one_model_together_log_one_line(caplog):
    load, compiler = _progress.Watch("model"), _progress.Watch("model")
    load.finish()
    waiting, other = _progress.Watch("model"), _progress.Watch("other")
    for watch in (compiler, waiting, other):
        watch.finish()
    assert [record.args[0] for record in caplog.records] == ["model", "other"]


def test_quick_work_and_failed_work_leave_no_trace(caplog, monkeypatch):
    monkeypatch.setattr(_progress, "PATIENCE_SECONDS", 3600)
    run(armpy.load(ANY_LENGTH, ["ref"]), 2)
    with pytest.raises(armpy.ModelError):
        armpy.load(b"no model")
    assert not caplog.records
    assert "armpy progress" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("way", ["variable", "logger", "function"])
def test_it_can_be_silenced(way, caplog, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    if way == "variable":
        monkeypatch.setenv("ARMPY_PROGRESS", "0")
    if way == "logger":
        caplog.set_level(logging.ERROR, "armpy.progress")
        caplog.handler.setLevel(logging.NOTSET)
    run(armpy.load(ANY_LENGTH, ["ref"], progress=(lambda *_: None) if way == "function" else None), 2)
    assert (terminal.getvalue(), caplog.records) == ("", [])

"""Ctrl-C at any line of armpy's loses nothing: no handle, no state, and no lock that another thread needs."""

import itertools
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import armpy_core as armpy
from memory.graphs import filled, load_split, plus_one
from memory.test_concurrency import PATIENCE, in_a_thread
from memory.test_rollback import Arrays

CORE = Path(armpy.__file__).parent
WATCHED = (str(CORE / "runtime"), str(CORE / "backend"))


def interrupted_at(line_count, call):
    """Whether `call` was interrupted at that line of those that it ran in the runtime."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(WATCHED):
            return None
        if event == "line" and next(lines) == line_count:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def each_interrupt(call):
    """Yields after each try of `call`, which is interrupted one line later each time until it finishes."""
    for line_count in itertools.count():
        if not interrupted_at(line_count, call):
            assert line_count > 5
            return
        yield


def elsewhere(call, *arguments):
    """From another thread, which would hang on a lock that was left locked."""
    return in_a_thread(call, *arguments).result(PATIENCE)


def test_a_replacement_leaves_all_old_or_all_new_and_leaks_nothing(watch):
    outcomes = set()
    with load_split(watch, "discrete") as net:
        old, new = Arrays(net, 1), Arrays(net, 50)
        with net.bind(old.inputs, old.outputs) as io:
            alive = watch.alive.copy()
            for _ in each_interrupt(partial(io.replace, new.inputs, new.outputs)):
                assert watch.alive == alive
                outcomes.add((elsewhere(old.are_used_by, io), new.are_used_by(io)))
                io.replace(old.inputs, old.outputs)
    assert outcomes == {(True, False), (False, True)}


@pytest.mark.parametrize("way", ["net.run", "run", "submit", "submit and wait"])
def test_a_run_leaves_every_later_call_working(watch, way):
    with (
        armpy.load(plus_one(), [watch.over("discrete")]) as net,
        net.bind({"x": (x := filled(net, "x"))}) as io,
    ):
        calls = {
            "net.run": partial(net.run, {"x": x}),
            "run": io.run,
            "submit": io.submit,
            "submit and wait": lambda: (io.submit(), io.replace({"x": x})),
        }
        calls[way]()
        for _ in each_interrupt(calls[way]):
            for run in (io.run, lambda: io.submit().result(PATIENCE), calls["net.run"]):
                assert_array_equal(elsewhere(run)["y"], x + 1)
        elsewhere(net.close)


@pytest.mark.parametrize("what", ["bind", "close a binding", "close the network"])
def test_whatever_was_made_is_released_by_closing(watch, what):
    for line_count in itertools.count():
        net = armpy.load(plus_one(), [watch.over("discrete")])
        arrays = {"x": filled(net, "x")}, {"y": net.empty("y")}
        io, made = net.bind(*arrays), []
        calls = {
            "bind": partial(made.extend, itertools.starmap(net.bind, [arrays])),
            "close a binding": io.close,
            "close the network": net.close,
        }
        was_interrupted = interrupted_at(line_count, calls[what])
        elsewhere(net.close)
        assert not any(watch.alive.values()), line_count
        if not was_interrupted:
            break


def test_a_stream_has_the_old_state_or_the_new(watch):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x, float[2] sum) => (float[2] y, float[2] next) { next = Add(sum, x) y = Neg(next) }""")
    x, steps = np.ones(2, np.float32), set()
    with armpy.load(model, [watch.over("discrete")]) as net, net.stream({"sum": "next"}) as stream:
        before = -[stream.run({"x": x}) for _ in range(3)][-1]["y"][0]
        for _ in each_interrupt(partial(stream.run, {"x": x})):
            after = -elsewhere(stream.run, {"x": x})["y"][0]
            steps.add(after - before)
            before = after
    assert steps == {1, 2}


def test_closing_from_within_a_run_refuses_further_ones(watch):
    net = armpy.load(plus_one(), [watch.over("discrete")])
    x = filled(net, "x")
    watch.sabotage = lambda step: threading.current_thread() is threading.main_thread() and net.close()
    assert_array_equal(net.run({"x": x})["y"], x + 1)
    with pytest.raises(armpy.ArmpyError, match="closed"):
        net.run({"x": x})
    watch.sabotage = None
    net.close()

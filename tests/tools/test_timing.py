import json
from itertools import pairwise

import numpy as np
import pytest
from memory.fakes import Island, LazyAllocator
from tools import tiny

import armpy_core as armpy
from armpy_core import tools
from armpy_core.backend import hookimpl
from armpy_core.tools import timing


class Clocked(Island):
    """Its device reports 2 seconds for every workload."""

    @hookimpl
    def armpy_allocator(self):
        allocator = LazyAllocator()
        allocator.measure = lambda workload: (workload.run(), allocator.finish(), 2.0)[-1]
        return allocator


def test_profile_has_device_times_under_the_names_of_nodes():
    with armpy.load(tiny.chain(), [Clocked(ops={"neg", "sin", "add"}), "ref"]) as net:
        inputs = tools.random_inputs(net)
        before = net.run(inputs)["y"]
        report = tools.profile(net, runs=2)
        assert np.array_equal(net.run(inputs)["y"], before)
    assert [(entry.nodes, entry.backend, entry.seconds == 2) for entry in report.workloads] == [
        *((("negate",), "island", True), (("grow",), "ref", False)),
        *((("wave",), "island", True), (("last",), "island", True)),
    ]
    assert [(entry.op, entry.nodes, entry.backend) for entry in report.transfers] == [
        *(("write", ("x",), "island"), ("hand over", ("negate",), "island")),
        *(("hand over", ("grow",), "ref"), ("take over", ("grow",), "island"), ("read", ("y",), "island")),
    ]
    assert {entry.calls for entry in (*report.workloads, *report.transfers)} == {1}


def test_profile_works_on_each_backend(backend):
    with armpy.load(tiny.chain(), [backend]) as net:
        report = tools.profile(net, runs=1)
    assert [name for entry in report.workloads for name in entry.nodes] == ["negate", "grow", "wave", "last"]
    assert all(entry.seconds > 0 for entry in report.workloads)


def test_profile_adds_up_the_turns_of_a_loop():
    with armpy.load(tiny.loop(), [Clocked()]) as net:
        report = tools.profile(net, {"turns": 7, "x": np.float32([1, 2])}, runs=3)
    step, repeat = (entry for entry in report.workloads if entry.op in ("sin", "python"))
    assert (step.nodes, step.calls, step.seconds) == (("step",), 7, 14)
    assert (repeat.nodes, repeat.backend, repeat.calls) == (("repeat",), "host", 1)
    assert repeat.seconds > 0


def test_the_trace_has_complete_events_on_named_tracks():
    with armpy.load(tiny.data_dependent(), ["ref"]) as net:
        trace = json.loads(json.dumps(tools.profile(net, {"x": np.float32([1, 2])}, runs=1).to_trace()))
    tracks = {event["tid"]: event["args"]["name"] for event in trace["traceEvents"] if event["ph"] == "M"}
    slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert [(event["name"], tracks[event["tid"]]) for event in slices if event["cat"] == "workload"] == [
        *(("shift", "ref"), ("find", "host"), ("convert", "ref"), ("grow", "ref"))
    ]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in pairwise(slices))


@pytest.mark.parametrize("model", [tiny.chain, tiny.convnet])
def test_bench_keeps_compiling_apart_from_running(model, monkeypatch):
    now = 0

    def tick(seconds):
        nonlocal now
        now += seconds

    class Slow(Island):
        @hookimpl
        def armpy_create_workload(self, device, allocator, node, inputs, outputs):
            tick(1000)
            workload = super().armpy_create_workload(device, allocator, node, inputs, outputs)
            run = workload.run
            workload.run = lambda: (tick(1), run())
            return workload

    monkeypatch.setattr(timing, "perf_counter", lambda: now)
    report = tools.bench(model(), [Slow()], runs=4)
    assert (report.load, report.compile, report.runs) == (0, 1000 * report.first, 4)
    assert report.first == report.min == report.median == report.mean == report.p99 == report.max > 0


def test_no_runs_are_refused():
    with pytest.raises(armpy.InputError, match="at least 1"):
        tools.bench(tiny.chain(), ["ref"], runs=0)
    with pytest.raises(armpy.InputError, match="at least 1"):
        tools.profile(armpy.load(tiny.chain(), ["ref"]), runs=0)

"""The option `thread_limit` is honoured on a CPU, or a warning says why not."""

import os
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from memory.fakes import Island

import armpy_core as armpy

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def eight_processors(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)


def graph(op):
    b = armpy.GraphBuilder()
    x = b.input("x", (512, 512))
    return b.build({"y": b.matmul(x, x) if op == "matmul" else b.neg(x)})


def seconds_of_other_threads():
    threads = psutil.Process().threads()
    return {t.id: t.user_time + t.system_time for t in threads if t.id != threading.get_native_id()}


def test_cl_computes_on_one_thread():
    options = {"cl": {"device": "cpu", "thread_limit": 1}}
    with armpy.load(graph("matmul"), ["cl"], options) as net:
        feeds = {"x": np.ones((512, 512), np.float32)}
        assert (net.run(feeds)["y"] == 512).all()
        before, spent = seconds_of_other_threads(), [0.0]
        while sum(spent) < 0.5:
            net.run(feeds)
            spent = [now - before.get(thread, 0) for thread, now in seconds_of_other_threads().items()]
    # The driver's other threads may still copy the arrays.
    assert max(spent) > 0.8 * sum(spent)


PINNING = """
import os, armpy_core as armpy
def pinned():
    sets = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
    return {min(each) for each in sets if len(each) == 1}
b = armpy.GraphBuilder()
graph = b.build({"y": b.neg(b.input("x", (4,)))})
armpy.load(graph, ["cl"], {"cl": {"device": "cpu"}})
assert pinned() == os.sched_getaffinity(0), pinned()
armpy.load(graph, ["cl"], {"cl": {"device": "cpu", "thread_limit": 1}})
assert not pinned()
assert open("/proc/self/comm").read().startswith("python")
"""
LISTED_TWICE = """
import pyopencl
pyopencl.get_platforms = lambda once=pyopencl.get_platforms: 2 * once()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("setup", ["", LISTED_TWICE], ids=["plain", "listed twice"])
def test_threads_are_pinned_until_there_is_a_limit(setup):
    threads = len(os.sched_getaffinity(0))
    subprocess.run(
        [sys.executable, "-c", setup + PINNING],
        check=True,
        env=os.environ | {"POCL_MAX_PTHREAD_COUNT": str(threads)},
    )


def test_ref_warns_once_it_multiplies_matrices(monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    armpy.load(graph("matmul"), ["ref"], {"ref": {"thread_limit": 3}})
    armpy.load(graph("neg"), ["ref"], {"ref": {"thread_limit": 1}})
    armpy.load(graph("matmul"), ["ref"], {"ref": {"thread_limit": 8}})
    with pytest.warns(UserWarning, match="more threads than 2.*OMP_NUM_THREADS"):
        armpy.load(graph("matmul"), ["ref"], {"ref": {"thread_limit": 2}})


def test_a_backend_that_takes_no_limit_is_named():
    island = Island()
    with pytest.warns(UserWarning, match=f"'{island.name}' may use more threads than 1"):
        armpy.load(graph("neg"), [island], {island.name: {"thread_limit": 1}})


@pytest.mark.parametrize("limit", [0, "2", 1.0, True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(armpy.InputError, match="thread_limit"):
        armpy.load(graph("neg"), ["ref"], {"ref": {"thread_limit": limit}})

"""The driver is started ahead, on a thread. Only a new process shows that."""

import os
import subprocess
import sys

import pytest

START = """
import os, signal, sys, threading, armpy_core as armpy, numpy as np
from armpy_cl.device import contexts
from armpy_cl.device.library import library

def run(**options):
    b = armpy.GraphBuilder()
    with armpy.load(b.build({"y": b.neg(b.input("x", (2,)))}), ["cl"], {"cl": options}) as net:
        return net.run({"x": np.float32([1, -2])})["y"].tolist()

def in_child(work):
    if not os.fork():
        signal.alarm(60)
        try:
            print(work())
        except armpy.BackendError as error:
            print(error)
        sys.exit()
    assert os.wait()[1] == 0

def wait_for_threads():
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()

makers, create = [], library.clCreateContext
library.clCreateContext = lambda *given: makers.append(threading.current_thread().name) or create(*given)
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def printed(script):
    command = [sys.executable, "-c", START + script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_context_that_was_made_ahead_is_the_one_used():
    script = "contexts.start_ahead(None); wait_for_threads(); print(run(), run(), makers)"
    assert printed(script) == "[-1.0, 2.0] [-1.0, 2.0] ['armpy-cl opener']\n"


def test_a_context_that_is_not_wanted_after_all_is_released():
    script = """
import pyopencl
contexts.start_ahead(None); wait_for_threads()
(device,) = contexts._made_ahead
print(run(context=pyopencl.Context([device])), contexts._made_ahead)
"""
    assert printed(script) == "[-1.0, 2.0] {}\n"


def test_threads_that_load_at_once_make_one_context():
    script = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(lambda _: run(), range(4))) == [[-1, 2]] * 4
wait_for_threads()
print(len(makers))
"""
    assert printed(script) == "1\n"


def test_a_process_may_end_while_the_driver_starts():
    assert printed("contexts.start_ahead(None); print('ending')") == "ending\n"


def test_a_context_that_cannot_be_made_is_reported_by_the_load():
    script = """
def refuse(*given):
    given[-1]._obj.value = -5
library.clCreateContext = refuse
try:
    run()
except armpy.BackendError as error:
    print(error)
"""
    assert "does not work: the driver answered OUT_OF_RESOURCES" in printed(script)


@needs_fork
@pytest.mark.parametrize("wanted", [None, "no such device"])
def test_a_child_is_told_to_spawn_though_no_network_was_opened(wanted):
    assert "spawn" in printed(f"contexts.start_ahead({wanted!r}); wait_for_threads(); in_child(run)")


@needs_fork
@pytest.mark.parametrize("arguments", ["{'cl'}", "['cl'], {'cl': {'device': 1.5}}"])
def test_a_child_may_use_opencl_after_arguments_were_refused(arguments):
    script = f"""
try:
    armpy.load(armpy.GraphBuilder().build({{}}), {arguments})
except armpy.InputError:
    wait_for_threads()
    in_child(run)
"""
    assert printed(script) == "[-1.0, 2.0]\n"


@needs_fork
def test_a_child_of_a_process_without_a_driver_is_told_of_that():
    script = """
import pyopencl
pyopencl.get_platforms = list
contexts.start_ahead(None); wait_for_threads(); in_child(run)
"""
    assert "there is no OpenCL driver" in printed(script)

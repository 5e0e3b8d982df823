"""Background runs, threads, and closing. A timeout here only turns a deadlock into a failure."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import armpy_core as armpy
from memory.graphs import filled, plus_one

PATIENCE = 120


class Pause:
    """Holds every run of a workload until `resume`."""

    def __init__(self, watch):
        self.reached, self._resumed = threading.Semaphore(0), threading.Event()
        self.resume = self._resumed.set
        watch.sabotage = self._hold

    def _hold(self, step):
        if step[1] == "run":
            self.reached.release()
            assert self._resumed.wait(PATIENCE)


def in_a_thread(call, *arguments):
    future = Future()

    def work():
        try:
            future.set_result(call(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


@pytest.fixture
def watched(backend, watch):
    with armpy.load(plus_one(), [watch.over(backend)]) as net:
        yield net


def test_two_bindings_run_at_once_in_scratch_memory_of_their_own(watched, watch):
    xs = [filled(watched, "x", start) for start in (0, 100)]
    bindings = [watched.bind({"x": x}) for x in xs]
    pause = Pause(watch)
    futures = [io.submit() for io in bindings]
    assert all(pause.reached.acquire(timeout=PATIENCE) for _ in bindings)
    assert not any(future.done() for future in futures)
    pause.resume()
    for x, future in zip(xs, futures, strict=True):
        assert_array_equal(future.result(PATIENCE)["y"], x + 1)


@pytest.mark.parametrize(
    "start", [armpy.Binding.submit, lambda io: in_a_thread(io.run)], ids=["submit", "run"]
)
@pytest.mark.parametrize("action", ["replace", "close the binding", "close the network"])
def test_a_run_in_progress_is_waited_for(watched, watch, start, action):
    x, y, other = filled(watched, "x"), watched.empty("y"), filled(watched, "y", 500)
    io = watched.bind({"x": x}, {"y": y})
    actions = {
        "replace": lambda: io.replace(outputs={"y": other}),
        "close the binding": io.close,
        "close the network": watched.close,
    }
    pause = Pause(watch)
    running = start(io)
    assert pause.reached.acquire(timeout=PATIENCE)
    acting = in_a_thread(actions[action])
    assert not wait([acting], timeout=0.03).done
    pause.resume()
    acting.result(PATIENCE)
    assert running.result(PATIENCE)["y"] is y
    assert_array_equal(y, x + 1)
    assert other[0] == 500


def test_calls_take_effect_after_the_runs_submitted_before(net):
    futures = []
    with net.bind({"x": net.empty("x")}) as io:
        for start in range(20):
            io.replace({"x": filled(net, "x", start)})
            assert all(future.done() for future in futures)
            futures += [io.submit(), io.submit()]
    assert [future.result(0)["y"][0] for future in futures] == np.repeat(range(1, 21), 2).tolist()


def test_closing_the_network_finishes_submitted_runs(net):
    io = net.bind({"x": filled(net, "x")})
    futures = [io.submit() for _ in range(20)]
    net.close()
    assert all(future.result(0)["y"][0] == 1 for future in futures)


def test_a_submitted_run_can_be_cancelled_or_fail(watched, watch):
    with watched.bind({"x": filled(watched, "x")}) as io:
        pause = Pause(watch)
        first, cancelled, last = io.submit(), io.submit(), io.submit()
        assert cancelled.cancel()
        pause.resume()
        assert first.result(PATIENCE)["y"][0] == last.result(PATIENCE)["y"][0] == 1
        watch.fail_at(0, RuntimeError("injected"))
        assert isinstance(io.submit().exception(PATIENCE), armpy.BackendError)
        assert io.submit().result(PATIENCE)["y"][0] == 1


@pytest.mark.parametrize("action", ["run the other", "close the network"])
def test_callbacks_may_use_each_others_bindings(watched, watch, action):
    bindings = [watched.bind({"x": filled(watched, "x")}) for _ in range(2)]
    both_in_callbacks, finished = threading.Barrier(2), threading.Semaphore(0)
    pause = Pause(watch)
    for io, other in zip(bindings, bindings[::-1], strict=True):

        def callback(_, other=other):
            both_in_callbacks.wait(PATIENCE)
            other.run() if action == "run the other" else watched.close()
            finished.release()

        io.submit().add_done_callback(callback)
    queued = [io.submit() for io in bindings]
    pause.resume()
    assert all(finished.acquire(timeout=PATIENCE) for _ in bindings)
    assert all(future.result(PATIENCE)["y"][0] == 1 for future in queued)


def test_one_network_in_many_threads(net):
    def work(start):
        x = filled(net, "x", start)
        with net.bind({"x": x}) as io:
            for _ in range(50):
                x += 1
                assert np.array_equal(net.run({"x": x})["y"], x + 1)
                assert np.array_equal(io.run()["y"], x + 1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(0, 6000, 1000)))


def test_two_convolution_models_in_two_threads(backend):
    def results(seed):
        random = np.random.default_rng(seed)
        b = armpy.GraphBuilder()
        weights = random.standard_normal((5, 3, 3, 4), np.float32)
        graph = b.build({"y": b.conv2d(b.input("x", [1, 6, 7, 4]), weights)})
        with armpy.load(graph, [backend]) as net:
            return [net.run({"x": x})["y"] for x in random.standard_normal((200, 1, 6, 7, 4), np.float32)]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(results, (1, 2)))
    assert_array_equal(together, [results(1), results(2)])


def test_closing_under_load_gives_results_or_a_clear_error(watched):
    x, started = filled(watched, "x"), threading.Semaphore(0)

    def keep_running():
        with pytest.raises(armpy.ArmpyError, match="the network is closed"):
            while True:
                with watched.bind({"x": x}) as io:
                    assert io.submit().result(PATIENCE)["y"][0] == watched.run({"x": x})["y"][0] == 1
                started.release()

    workers = [in_a_thread(keep_running) for _ in range(4)]
    assert all(started.acquire(timeout=PATIENCE) for _ in range(20))
    watched.close()
    for worker in workers:
        worker.result(PATIENCE)


@pytest.mark.parametrize("closed", ["binding", "network"])
def test_use_after_close(net, closed):
    x = filled(net, "x")
    io = net.bind({"x": x})
    uses = [io.run, io.submit, io.replace, lambda: io.modes, lambda: io.reasons]
    if closed == "network":
        net.close()
        uses += [lambda: net.run({"x": x}), lambda: net.bind({"x": x}), lambda: net.empty("x")]
    io.close()
    io.close()
    for use in uses:
        with pytest.raises(armpy.ArmpyError, match=f"the {closed} is closed"):
            use()
    x += 1
    assert x[0] == 1


@pytest.mark.parametrize("closed", ["binding", "network"])
def test_closing_stops_the_worker_thread(net, closed):
    io, before = net.bind({"x": filled(net, "x")}), set(threading.enumerate())
    io.submit()
    (worker,) = set(threading.enumerate()) - before
    (io if closed == "binding" else net).close()
    worker.join(PATIENCE)
    assert not worker.is_alive()


def test_dropping_frees_everything_without_the_garbage_collector(backend, watch):
    gc.disable()
    try:
        net = armpy.load(plus_one(), [watch.over(backend)])
        io, engine = net.bind({"x": filled(net, "x")}), weakref.ref(net._runner)
        del net
        assert io.run()["y"][0] == 1
        del io
        assert engine() is None and not any(watch.alive.values())
    finally:
        gc.enable()


FORK = """
import gc, os, signal, sys
import armpy_core as armpy

b = armpy.GraphBuilder()
graph = b.build({"y": b.add(b.input("x", [16]), 1)})
net = armpy.load(graph, [sys.argv[1]])
x = net.empty("x")
x[...] = 1
io = net.bind({"x": x})
pending = [io.submit() for _ in range(50)]

for code in sys.argv[2:]:
    if not os.fork():
        signal.alarm(60)
        try:
            exec(code)
            gc.collect()
            print("done")
        except armpy.BackendError as error:
            print("spawn" if "spawn" in str(error) else error)
        sys.exit()
    assert os.wait()[1] == 0, code
assert io.run()["y"][0] == 2
"""


@pytest.mark.parametrize("backend", ["ref", "cl"])
def test_a_forked_child_exits_cleanly_or_is_told_to_spawn(backend):
    outcomes = {
        "del net, io, x, pending": "done",
        "io.close(); net.close()": "done",
        "net.run({'x': x})": "spawn",
        "io.run()": "spawn",
        "io.submit()": "spawn",
        "io.replace({'x': x})": "spawn",
        "armpy.load(graph, [sys.argv[1]]).run({'x': x})": "done" if backend == "ref" else "spawn",
    }
    done = subprocess.run([sys.executable, "-c", FORK, backend, *outcomes], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()) == (0, [*outcomes.values()]), done.stderr

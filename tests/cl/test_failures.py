"""A driver that ends commands with an error gives a BackendError, never a result."""

import numpy as np
import pyopencl as cl
import pytest
from armpy_cl.device import drivers, hardware
from armpy_cl.device.queue import Queue

import armpy_core as armpy

OUT_OF_RESOURCES = int(cl.status_code.OUT_OF_RESOURCES)
X = np.arange(1024, dtype=np.float32)


@pytest.fixture(scope="module")
def context():
    """One of its own, because a driver may give up a context in which a command has failed."""
    return cl.Context([drivers.matching(None)[0]])


@pytest.fixture
def net(context):
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.add(b.input("x", X.shape), 1)})
    with armpy.load(graph, ["cl"], {"cl": {"context": context}}) as net:
        yield net


@pytest.fixture(params=["run", "binding"])
def run(request, net):
    if request.param == "run":
        yield lambda: net.run({"x": X})["y"]
        return
    x, y = net.empty("x"), net.empty("y")
    x[...] = X
    with net.bind({"x": x}, {"y": y}) as io:

        def run():
            y[...] = 0
            return io.run()["y"]

        yield run


class Failed:
    """As Mesa's drivers report a failed kernel: each later command of that queue has its status."""

    command_execution_status = OUT_OF_RESOURCES


@pytest.fixture
def break_queue(run, monkeypatch):
    """From now on the queue that `run` uses reports failures, for good."""
    used, marker = [], cl.enqueue_marker
    monkeypatch.setattr(cl, "enqueue_marker", lambda queue: used.append(queue) or marker(queue))
    run()
    monkeypatch.setattr(cl, "enqueue_marker", lambda queue: Failed() if queue in used else marker(queue))


def test_a_queue_that_stays_failed_is_replaced(run, break_queue):
    with pytest.raises(armpy.BackendError, match=r"OUT_OF_RESOURCES.*can run again"):
        run()
    np.testing.assert_array_equal(run(), X + 1)


def test_counters_are_cleared_after_a_failure(context):
    with armpy.load(armpy.GraphBuilder().build({}), ["cl"], {"cl": {"context": context}}) as net:
        queue, left = net._runner.backends[0].allocator(), np.ones(8, np.int32)
        buffers = [queue.counters(nbytes) for nbytes in (32, 4096)]
        for buffer in buffers:
            cl.enqueue_copy(queue.queue, buffer, left)
        queue._transfers.append(Failed())
        with pytest.raises(armpy.BackendError, match="can run again"):
            queue.finish()
        for buffer in buffers:
            cl.enqueue_copy(queue.queue, left, buffer)
            assert not left.any()


def test_a_lost_device_is_named_and_not_used_again(run, break_queue, context, monkeypatch):
    lost = hardware.open_hardware(None, context)
    monkeypatch.setattr(lost, "_answer", lambda *_: np.zeros(1))
    with pytest.raises(armpy.BackendError, match="cannot run again"):
        run()
    assert hardware.open_hardware(None, context) is not lost


def test_commands_that_the_driver_itself_ends(run, context, monkeypatch):
    """They wait for an event that fails, which is the one way in which OpenCL lets a program end them."""
    if "Portable" not in context.devices[0].platform.name:
        pytest.skip("what follows a failed command is left to the driver, and PoCL's way is known")
    run()
    doomed, marker, held = cl.UserEvent(context), cl.enqueue_marker, []

    def marker_after_failure(queue):
        monkeypatch.undo()
        # PoCL aborts if a command fails while an earlier one runs, or if nobody holds its event.
        queue.finish()
        held.append(cl.enqueue_barrier(queue, wait_for=[doomed]))
        event = marker(queue)
        doomed.set_status(OUT_OF_RESOURCES)
        return event

    monkeypatch.setattr(cl, "enqueue_marker", marker_after_failure)
    with pytest.raises(armpy.BackendError, match="did not finish its work"):
        run()
    np.testing.assert_array_equal(run(), X + 1)


@pytest.mark.parametrize("transfer", ["write", "read"])
def test_a_failed_transfer_before_commands_that_succeed(net, transfer, monkeypatch):
    real = getattr(Queue, transfer)

    def failing(self, handle, array):
        real(self, handle, array)
        self._transfers.append(Failed())

    with monkeypatch.context() as patch, pytest.raises(armpy.BackendError, match="OUT_OF_RESOURCES"):
        patch.setattr(Queue, transfer, failing)
        net.run({"x": X + 0})
    np.testing.assert_array_equal(net.run({"x": X})["y"], X + 1)


def test_a_failure_that_shows_only_at_the_end_leaves_a_streams_state(context, monkeypatch):
    b = armpy.GraphBuilder()
    graph = b.build({"next": b.add(b.input("sum", X.shape), 1)})
    with (
        armpy.load(graph, ["cl"], {"cl": {"context": context}}) as net,
        net.stream({"sum": "next"}) as stream,
    ):
        for done in range(4):
            with monkeypatch.context() as patch, pytest.raises(armpy.BackendError, match="OUT_OF_RESOURCES"):
                patch.setattr(cl, "enqueue_marker", lambda _: Failed())
                stream.run({})
            assert (stream.state["sum"] == done).all()
            stream.run({})

"""A replacement that fails at any step leaves the binding as it was, and leaks nothing."""

import numpy as np
import pytest

import armpy_core as armpy
from memory.graphs import filled, load_split, shifted, split_results

ERRORS = {
    RuntimeError: armpy.BackendError,
    MemoryError: armpy.BackendError,
    KeyboardInterrupt: KeyboardInterrupt,
}


class Arrays:
    """One array for each input and output of the split network."""

    def __init__(self, net, start):
        self.inputs = {"p": filled(net, "p", start), "q": filled(net, "q", 2 * start)}
        self.outputs = {name: net.empty(name) for name in net.outputs}

    def are_used_by(self, io):
        """True if a run uses all of them, and False if it uses none."""
        self.inputs["p"] += 1
        for y in self.outputs.values():
            y[...] = np.nan
        results = io.run()
        if all(np.isnan(y).all() for y in self.outputs.values()):
            return False
        np.testing.assert_equal(self.outputs, split_results(**self.inputs))
        assert all(results[name] is y for name, y in self.outputs.items())
        return True


@pytest.fixture(params=["cl", "discrete"])
def split(request, watch):
    with load_split(watch, request.param) as net:
        yield net


@pytest.mark.parametrize("clean_up_fails", [False, True])
@pytest.mark.parametrize("error", ERRORS)
def test_a_failure_at_each_step_of_a_replacement(split, watch, error, clean_up_fails, recwarn):
    old, new = Arrays(split, 1), Arrays(split, 50)
    with split.bind(old.inputs, old.outputs) as io:
        watch.steps.clear()
        io.replace(new.inputs, new.outputs)
        steps = watch.steps.copy()
        io.replace(old.inputs, old.outputs)
        alive, modes = watch.alive.copy(), io.modes
        assert len({backend for backend, what in steps if what == "reconfigure"}) == 2
        for index, (backend, _) in enumerate(steps):
            watch.fail_at(index, error("injected"))
            watch.release_error = OSError("cannot release") if clean_up_fails else None
            with pytest.raises(ERRORS[error], match="injected") as raised:
                io.replace(new.inputs, new.outputs)
            watch.sabotage = watch.release_error = None
            assert error is KeyboardInterrupt or backend in str(raised.value)
            assert old.are_used_by(io) and not new.are_used_by(io)
            assert (watch.alive, io.modes) == (alive, modes)
        io.replace(new.inputs, new.outputs)
        assert new.are_used_by(io)
    assert any("cannot release" in str(each.message) for each in recwarn) == clean_up_fails


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_to_release_the_old_does_not_undo_the_new(split, watch, error):
    old, new = Arrays(split, 1), Arrays(split, 50)
    with split.bind(old.inputs, old.outputs) as io:
        alive = watch.alive.copy()
        watch.release_error = error("cannot release")
        with pytest.warns(RuntimeWarning) if error is OSError else pytest.raises(KeyboardInterrupt):
            io.replace(new.inputs, new.outputs)
        watch.release_error = None
        assert new.are_used_by(io) and watch.alive == alive


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_at_each_step_of_binding(split, watch, error):
    arrays = Arrays(split, 1)
    with split.bind(arrays.inputs, arrays.outputs) as io:
        alive = watch.alive.copy()
        watch.steps.clear()
        split.bind(arrays.inputs, arrays.outputs).close()
        for index in range(len(watch.steps)):
            watch.fail_at(index, error("injected"))
            with pytest.raises(ERRORS[error], match="injected"):
                split.bind(arrays.inputs, arrays.outputs)
            watch.sabotage = None
            assert watch.alive == alive
        assert arrays.are_used_by(io)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_at_each_step_of_a_run(split, watch, error):
    arrays = Arrays(split, 1)
    with split.bind(arrays.inputs, arrays.outputs) as io:
        watch.steps.clear()
        io.run()
        for index in range(len(watch.steps)):
            watch.fail_at(index, error("injected"))
            with pytest.raises(ERRORS[error], match="injected"):
                io.run()
            watch.sabotage = None
            assert arrays.are_used_by(io)


def test_a_refusal_of_the_last_array_undoes_the_others(watch):
    with load_split(watch, "discrete") as net:
        old, new = Arrays(net, 1), Arrays(net, 50)
        with net.bind(old.inputs, old.outputs) as io:
            alive = watch.alive.copy()
            for bad in (new.inputs["p"], np.zeros(3, np.float32), shifted(net, "sum", 0).view(np.int32)):
                with pytest.raises(armpy.BindError):
                    io.replace(new.inputs, {**new.outputs, "difference": bad})
                assert old.are_used_by(io) and watch.alive == alive

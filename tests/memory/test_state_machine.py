"""Random sequences of bind, replace, failure, run and close, against a model that is two dicts."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import armpy_core as armpy
from memory.fakes import Watch
from memory.graphs import SIZE, filled, load_split, shifted, split_results

INPUTS, OUTPUTS = ["p", "q"], ["sum", "product", "difference"]
POOL_SIZE = 12
places = st.integers(0, POOL_SIZE - 1)
choices = st.dictionaries(st.sampled_from(INPUTS + OUTPUTS), places)
failures = st.none() | st.tuples(st.integers(0, 12), st.sampled_from([RuntimeError, KeyboardInterrupt]))


def overlaps(bound):
    return any(list(bound.values()).count(bound[name]) > 1 for name in bound if name in OUTPUTS)


class Bindings(RuleBasedStateMachine):
    """`bound` has, for each open binding, the place in the pool of the array under each name."""

    bindings = Bundle("bindings")

    def __init__(self, device):
        super().__init__()
        self.watch = Watch()
        self.net = net = load_split(self.watch, device)
        self.pool = [filled(net, "p") for _ in range(POOL_SIZE - 3)]
        self.pool += [shifted(net, "p", 1), shifted(net, "p", 4), np.zeros(2 * SIZE, np.float32)[::2]]
        self.bound = {}
        self.runs = 0

    def arrays(self, chosen):
        return [
            {name: self.pool[chosen[name]] for name in names if name in chosen} for names in (INPUTS, OUTPUTS)
        ]

    @initialize(target=bindings)
    def first_binding(self):
        return self.bind(0, 1)

    @rule(target=bindings, p=places, q=places)
    def bind(self, p, q):
        io = self.net.bind(*self.arrays({"p": p, "q": q}))
        self.bound[io] = {"p": p, "q": q}
        return io

    @rule(io=bindings, chosen=choices, failure=failures)
    def replace(self, io, chosen, failure):
        alive = self.watch.alive.copy()
        if failure:
            self.watch.fail_at(failure[0], failure[1]("injected"))
        try:
            io.replace(*self.arrays(chosen))
        except armpy.BindError:
            assert io not in self.bound or overlaps(self.bound[io] | chosen)
            assert self.watch.alive == alive
        except (armpy.BackendError, KeyboardInterrupt) as error:
            assert "injected" in str(error) and self.watch.alive == alive
        else:
            assert not failure or len(self.watch.steps) <= failure[0]
            self.bound[io] |= chosen
            assert not overlaps(self.bound[io])
        self.watch.sabotage = None
        self.run(io, in_background=False)

    @rule(io=bindings, in_background=st.booleans())
    def run(self, io, in_background):
        run = (lambda: io.submit().result()) if in_background else io.run
        if io not in self.bound:
            with pytest.raises(armpy.BindError, match="closed"):
                run()
            return
        self.runs += 1
        for place, array in enumerate(self.pool):
            array[...] = np.arange(SIZE) * place + self.runs
        bound, expected_pool = self.bound[io], [array.copy() for array in self.pool]
        expected = split_results(self.pool[bound["p"]], self.pool[bound["q"]])
        for name in bound.keys() & OUTPUTS:
            expected_pool[bound[name]] = expected[name]
        np.testing.assert_equal(run(), expected)
        assert np.array_equal(self.pool, expected_pool)
        assert io.modes.keys() == bound.keys()

    @rule(io=bindings)
    def close(self, io):
        io.close()
        self.bound.pop(io, None)

    def teardown(self):
        self.net.close()
        assert not any(self.watch.alive.values())


@pytest.mark.parametrize("device", ["cl", "discrete"])
@pytest.mark.parametrize("examples", [20, pytest.param(500, marks=pytest.mark.sweep)])
@pytest.mark.rotating(2)
def test_bindings_follow_the_model(device, examples):
    chosen = settings(max_examples=examples, stateful_step_count=25, deadline=None, derandomize=True)
    run_state_machine_as_test(lambda: Bindings(device), settings=chosen)

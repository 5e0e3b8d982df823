import gc
import os

import pytest
from memory.fakes import Island
from memory.graphs import plus_one

import armpy_core as armpy


@pytest.mark.parametrize("enabled", [True, False])
def test_loading_pauses_the_collector_and_leaves_it_as_it_was(enabled):
    seen = []
    gc.enable() if enabled else gc.disable()
    try:
        armpy.load(plus_one(), ["ref"], progress=lambda *_: seen.append(gc.isenabled()))
        seen.append(gc.isenabled())
        with pytest.raises(armpy.UnsupportedError):
            armpy.load(plus_one(), [Island({"neg"})])
        assert [*seen, gc.isenabled()] == [False, enabled, enabled]
    finally:
        gc.enable()


def test_a_child_that_is_forked_during_planning_has_its_collector():
    statuses = []

    def fork(*_):
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
        statuses.append(os.waitpid(child, 0)[1])

    armpy.load(plus_one(), ["ref"], progress=fork)
    assert statuses == [0]

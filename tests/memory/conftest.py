import pytest

import armpy_core as armpy
from armpy_core.backend import register
from memory.fakes import Discrete, Watch
from memory.graphs import plus_one


@pytest.fixture(params=["ref", "cl", "discrete"])
def backend(request):
    """Also a stand-in for a discrete GPU, since a CPU driver forgives a missing transfer."""
    unregister = register(Discrete())
    yield request.param
    unregister()


@pytest.fixture
def net(backend):
    with armpy.load(plus_one(), [backend]) as net:
        yield net


@pytest.fixture
def watch():
    """Whatever a test does, all is released exactly once by its end."""
    watch = Watch()
    yield watch
    assert not any(watch.alive.values()), watch.alive

"""Random graphs give the same results fused and unfused, on cl and on ref, and in ONNX Runtime."""

import pytest
from onnx_reader.oracle import assert_close, session
from onnx_reader.random_graphs import RandomGraph

import armpy_core as armpy

TOLERANCE = 1e-4


def results(model, feeds, backend):
    with armpy.load(model, backends=[backend]) as net:
        return net.run(feeds)


def assert_all_agree(seed, backend):
    graph = RandomGraph(seed)
    fused = results(graph.model(), graph.feeds, backend)
    unfused = results(graph.model(every_value=True), graph.feeds, backend)
    assert_close(fused.values(), [unfused[name] for name in fused], TOLERANCE)
    assert_close(fused.values(), session(graph.model()).run(None, graph.feeds), TOLERANCE)
    assert_close(unfused.values(), session(graph.model(every_value=True)).run(None, graph.feeds), TOLERANCE)
    if backend != "ref":
        assert_close(fused.values(), results(graph.model(), graph.feeds, "ref").values(), TOLERANCE)


def seeds(quick, total):
    return [pytest.param(seed, marks=[pytest.mark.sweep] * (seed >= quick)) for seed in range(total)]


@pytest.mark.parametrize("seed", seeds(150, 2000))
def test_on_ref(seed):
    assert_all_agree(seed, "ref")


@pytest.mark.parametrize("seed", seeds(1, 40))
def test_on_cl(seed):
    assert_all_agree(seed, "cl")

"""Random graphs give ONNX Runtime's results, fused and unfused. A failure shows the few nodes at fault."""

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, largest, session
from onnx_reader.random_graphs import RandomGraph
from onnx_reader.random_patterns import NonFinitePatterns, RandomPatterns
from onnx_reader.shrinking import described, shrink
from tools.tiny import Faulty

import armpy_core as armpy

TOLERANCE = 1e-4
ROUNDING = 4 * np.finfo(np.float32).eps
KINDS = {"plain": RandomGraph, "patterns": RandomPatterns, "non-finite": NonFinitePatterns}


def assert_agrees_or_shrink(graph, backends, options=None, every_value=False):
    values = session(graph.model(every_value=True)).run(None, graph.feeds)
    residue = ROUNDING * max(map(largest, [*values, *graph.feeds.values()]))

    def problem(model, feeds):
        expected = session(model).run(None, feeds)
        try:
            with armpy.load(model, backends, options) as net:
                assert_close(net.run(feeds).values(), expected, TOLERANCE, residue)
        except Exception as error:
            return error
        return None

    if first := problem(graph.model(every_value), graph.feeds):
        small = shrink(graph.model(every_value), graph.feeds, problem)
        raise AssertionError(f"{described(*small)}\n{problem(*small)}") from first


def seeds(quick, total):
    return [pytest.param(seed, marks=[pytest.mark.sweep] * (seed >= quick)) for seed in range(total)]


@pytest.mark.parametrize("seed", seeds(100, 600))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.rotating(3)
def test_on_ref(kind, seed):
    for every_value in (False, True):
        assert_agrees_or_shrink(KINDS[kind](seed), ["ref"], every_value=every_value)


@pytest.mark.parametrize("seed", seeds(1, 10))
@pytest.mark.parametrize("kind", ["patterns", "non-finite"])
@pytest.mark.rotating(3)
def test_on_cl(kind, seed):
    options = {"cl": {"schedule": ("cpu", "gpu")[seed % 2]}}
    assert_agrees_or_shrink(KINDS[kind](seed), ["cl"], options)


def test_a_failure_shrinks_to_the_node_at_fault():
    graphs = (RandomGraph(seed) for seed in range(100))
    graph = next(g for g in graphs if "Sigmoid" in [node.op_type for node in g.model().graph.node[3:-3]])
    with pytest.raises(AssertionError) as caught:
        assert_agrees_or_shrink(graph, [Faulty("sigmoid"), "ref"])
    (node,) = (line for line in str(caught.value).partition("}\n")[0].splitlines() if " = " in line)
    assert "Sigmoid" in node


def test_small_values_are_held_to_their_own_size():
    with pytest.raises(AssertionError):
        assert_close([np.float32([1e-7])], [np.float32([2e-7])])

"""Random graphs mean the same once simplified."""

import numpy as np
import pytest
from passes.interpreter import assert_same_results, interpret, random_feeds
from passes.random_graphs import RandomGraph

import armpy_core as armpy
from armpy_core.ops import OPS
from armpy_core.passes import simplify

SEEDS_PER_TEST = 100


@pytest.mark.parametrize(
    "part", [*range(8), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(8, 200))]
)
@pytest.mark.rotating(16)
def test_simplified_and_planned_graphs_keep_their_results(part):
    for seed in range(part * SEEDS_PER_TEST, (part + 1) * SEEDS_PER_TEST):
        try:
            random = np.random.default_rng(seed)
            graph = RandomGraph(random).build()
            feeds = random_feeds(graph, random)
            expected, simple = interpret(graph, feeds), simplify(graph)
            assert_same_results(interpret(simple, feeds), expected, 1e-9)
            for node in simple.nodes:
                inferred, attrs = OPS[node.op].infer(*(x.info for x in node.inputs), **node.attrs)
                assert (inferred, attrs) == (node.output.info, node.attrs)
            with armpy.load(graph, ["ref"]) as net:
                assert_same_results(net.run(feeds), expected, 1e-9)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise

"""Which backend gets which node, and where tensors live."""

import numpy as np
import pytest
from memory.fakes import Discrete, Island
from passes.interpreter import assert_same_results, interpret, random_feeds
from passes.random_graphs import RandomGraph

import armpy_core as armpy
from armpy_core.backend.opened import open_plugin
from armpy_core.planning.plan import Plan


@pytest.fixture
def b():
    return armpy.GraphBuilder()


def plan_of(graph, *backends):
    return Plan(graph, [open_plugin(each) for each in backends])


def placed(plan):
    return [f"{node.op} on {backend.name}" for backend, node in plan.steps]


def chain(b, x, *ops):
    for op in ops:
        x = b.apply(op, x)
    return x


def test_the_first_backend_that_takes_a_node_gets_it(b):
    graph = b.build({"y": chain(b, b.input("x", [4]), "neg", "exp")})
    plan = plan_of(graph, Island({"neg"}), "ref")
    assert placed(plan) == ["neg on island", "exp on ref"]
    assert list(plan.placement.refusals.values()) == [{"island": "it has no exp"}]
    assert placed(plan_of(graph, "ref", Island())) == ["neg on ref", "exp on ref"]


def test_branches_are_ordered_so_that_backends_seldom_take_turns(b):
    x = b.input("x", [4])
    graph = b.build({op: chain(b, x, op, "exp") for op in ("neg", "abs")})
    assert placed(plan_of(graph, Island({"exp"}), "ref")) == [
        "neg on ref",
        "abs on ref",
        *["exp on island"] * 2,
    ]


def test_a_composite_is_split_only_for_a_backend_that_gains_by_it(b):
    graph = b.build({"y": b.softmax(b.input("x", [2, 4]))})
    pieces = ["reduce_max", "sub", "exp", "reduce_sum", "div"]
    assert placed(plan_of(graph, Island(pieces), "ref")) == [f"{op} on island" for op in pieces]
    assert placed(plan_of(graph, Island({"exp"}), "ref")) == ["softmax on ref"]
    x = b.input("q", [2, 4])
    graph = b.build({"y": b.attention(x, x, x, scale=0.5)})
    assert placed(plan_of(graph, Island({"matmul"}), "ref")).count("matmul on island") == 2


def test_all_that_cannot_run_is_in_one_error(b):
    graph = b.build({"y": chain(b, b.input("x", [4]), "sin", "neg", "cos", "sin")})
    with pytest.raises(armpy.UnsupportedError) as raised:
        armpy.load(graph, [Island({"neg"}), "ref"], {"ref": {"decline": ["sin", "cos"]}})
    _, sin, cos = str(raised.value).splitlines()
    assert "island: it has no sin" in sin and "ref: the option 'decline' names sin" in sin
    assert "and 1 more" in sin and "no cos" in cos


def test_a_chain_of_any_length_takes_two_blocks(b):
    y = b.input("x", [8, 8])
    for _ in range(50):
        y = b.reshape(b.neg(b.reshape(y, shape=[-1])), shape=[8, 8])
    plan = plan_of(b.build({"y": y}), "ref")
    assert (len(plan.steps), *plan.block_sizes.values()) == (50, [256, 256])


def test_a_tensor_keeps_its_block_while_a_view_of_it_is_needed(b):
    early = b.neg(b.input("x", [4]))
    late = chain(b, early, "exp", "neg", "abs")
    graph = b.build({"y": b.add(b.reshape(early, shape=[4, 1]), late)})
    blocks = plan_of(graph, "ref").blocks
    assert list(blocks.values()).count(blocks[early]) == 1


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_split_over_three_kinds_of_memory(seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        graph = RandomGraph(random).build()
        ops = sorted({node.op for node in graph.nodes} | {"reshape", "add"})
        island, discrete = ({op for op in ops if random.random() < 0.4} | {"none"} for _ in range(2))
        with armpy.load(graph, [Island(island), Discrete(discrete), "ref"]) as net:
            first, second = random_feeds(graph, random), random_feeds(graph, random)
            assert_same_results(net.run(first), interpret(graph, first), 1e-9)
            io = net.bind(first)
            io.replace(second, {name: net.empty(name) for name in net.outputs})
            assert_same_results(io.run(), interpret(graph, second), 1e-9)

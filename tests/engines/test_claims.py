"""Which groups an engine gets, and what becomes of those that it gives back."""

from functools import partial

import numpy as np
import pytest
from engines.fake import Claiming, Engine, dense
from memory.fakes import Discrete
from passes.interpreter import assert_same_results, interpret, random_feeds
from passes.random_graphs import RandomGraph

import armpy_core as armpy
from armpy_core.backend import BoundWorkload, open_backend, partition
from armpy_core.testing import check
from armpy_core.tools import inspect

pytestmark = pytest.mark.usefixtures("stored")


@pytest.fixture
def b():
    return armpy.GraphBuilder()


def surveyed(graph, *backends):
    """The workloads and the reasons, of a network whose results are right."""
    feeds = random_feeds(graph, np.random.default_rng(0))
    with armpy.load(graph, backends) as net:
        assert_same_results(net.run(feeds), interpret(graph, feeds), 1e-6)
        report = inspect(net, feeds)
    reasons = {reason for node in report.nodes for reason in node.declined.values()}
    return [f"{each.op} on {each.backend}" for each in report.workloads], reasons


def all_as_one(graph, nodes):
    return dict.fromkeys(nodes, 7)


def test_a_connected_run_is_one_group_with_all_that_others_read_as_outputs(b):
    inner = b.neg(b.input("x", [4]))
    graph = b.build({"y": b.sin(b.exp(inner)), "z": b.cos(inner)})
    engine = Engine({"neg", "exp"})
    assert surveyed(graph, engine, "ref")[0] == ["subgraph on engine", "sin on ref", "cos on ref"]
    assert engine.compiled == [["neg", "exp"]]


@pytest.mark.parametrize("make", [Engine, partial(Claiming, all_as_one)])
def test_a_group_is_cut_where_it_would_wait_for_itself(b, make):
    early = b.neg(b.input("x", [4]))
    engine = make({"neg", "add"})
    surveyed(b.build({"y": b.add(early, b.sin(early))}), engine, "ref")
    assert engine.compiled == [["neg"], ["add"]]


@pytest.mark.parametrize("make", [Engine, partial(Claiming, all_as_one)])
def test_a_branch_joins_the_group_that_it_feeds(b, make):
    x = b.input("x", [4])
    engine = make({"neg", "add"})
    surveyed(b.build({"y": b.add(b.neg(x), b.sin(x))}), engine, "ref")
    assert engine.compiled == [["neg", "add"]]


def test_two_groups_never_wait_for_each_other(b):
    """Either is free of cycles when taken alone."""
    x = b.input("x", [4])
    first, second = b.neg(x), b.exp(x)
    graph = b.build({"y": b.add(first, second), "z": b.mul(first, second)})
    engine = Claiming(lambda graph, nodes: {node: int(node.op in ("exp", "mul")) for node in nodes})
    assert len(surveyed(graph, engine)[0]) == 3
    assert len(surveyed(graph, Engine({"neg", "add"}, "one"), Engine({"exp", "mul"}, "two"))[0]) == 3


def test_reshapes_join_a_group_inside_it_and_stay_views_at_its_edges(b):
    y = b.reshape(b.input("x", [4, 6]), shape=[2, 12])
    y = b.softmax(b.reshape(b.softmax(y), shape=[8, 3]))
    engine = Engine()
    assert surveyed(b.build({"y": b.reshape(y, shape=[24])}), engine)[0] == ["subgraph on engine"]
    assert engine.compiled == [["softmax", "reshape", "softmax"]]


def test_a_group_that_is_not_worth_the_copy_is_left_with_that_reason(b):
    y = b.sin(b.matmul(b.sin(b.input("x", [64, 64])), np.eye(64, dtype=np.float32)))
    graph = b.build({"y": b.sin(b.neg(y))})
    engine = Claiming(partial(partition, work_per_byte=2), {"matmul", "neg"})
    workloads, reasons = surveyed(graph, engine, "ref")
    assert engine.compiled == [["matmul"]] and "neg on ref" in workloads
    assert "its group is not worth the copy: 4096 operations for 32768 bytes" in reasons
    whole = b.build({"y": b.neg(b.input("alone", [4]))})
    assert surveyed(whole, engine, "ref")[0] == ["subgraph on engine"]


def test_a_refused_group_goes_to_the_next_backend_and_the_others_stay(b):
    graph = b.build({"y": b.exp(b.sin(b.abs(b.neg(b.input("x", [4])))))})
    picky = Engine({"neg", "abs", "exp"}, refuse=lambda graph: len(graph.nodes) > 1 and "too long")
    workloads, reasons = surveyed(graph, picky, Engine({"neg", "abs"}, "next"), "ref")
    assert workloads == ["subgraph on next", "sin on ref", "subgraph on engine"]
    assert "it gave back its group of 2: too long" in reasons
    with pytest.raises(armpy.UnsupportedError, match="engine: it gave back its group of 2: too long"):
        armpy.load(graph, [picky, Discrete({"sin"})])


def test_a_composite_that_was_split_for_an_engine_is_whole_again_for_the_next_backend(b):
    pieces = {"reduce_max", "sub", "exp", "reduce_sum", "div"}
    engine = Engine(pieces, refuse=lambda graph: "no")
    assert surveyed(b.build({"y": b.softmax(b.input("x", [2, 4]))}), engine, "ref")[0] == ["softmax on ref"]
    assert [set(ops) for ops in engine.compiled] == [pieces]


def test_a_compiler_that_fails_costs_a_warning_and_is_tried_again_at_the_next_load(caplog):
    caplog.set_level("INFO", "armpy")
    engine = Engine(refuse=lambda graph: 1 / 0)
    with pytest.warns(armpy.FallbackWarning, match="armpy_compile: ZeroDivisionError"):
        workloads, (reason,) = surveyed(dense(), engine, "ref")
    assert workloads == ["matmul on ref", "exp on ref"] and "did not compile" in reason
    assert "1 / 0" in caplog.text
    assert surveyed(dense(), Engine(), "ref")[0] == ["subgraph on engine"]


def test_the_kit_takes_a_refusal_for_declining_and_an_exception_for_a_fault():
    assert check(Engine(), keywords=["softmax/"], sample=4).ok
    assert check(Engine(refuse=lambda graph: "no"), keywords=["neg/"], sample=1).declined
    with pytest.warns(armpy.FallbackWarning):
        assert check(Engine(refuse=lambda graph: 1 / 0), keywords=["exp/"], sample=1).failed


@pytest.mark.parametrize(
    ("claim", "problem"),
    [
        (lambda graph, nodes: [nodes], "must return a dict"),
        (lambda graph, nodes: dict.fromkeys(nodes, False), "an int or a str"),
        (lambda graph, nodes: dict.fromkeys(graph.nodes, 0), "claims exp.* not offered"),
    ],
)
def test_a_claim_that_makes_no_sense_is_an_error(claim, problem):
    with pytest.raises(armpy.BackendError, match=problem):
        armpy.load(dense(), [Claiming(claim, {"matmul"}), "ref"])


def test_an_engine_alone_copies_outputs_that_need_memory_of_their_own(b):
    y = b.neg(b.input("x", [4]))
    surveyed(b.build({"y": y, "again": y, "square": b.reshape(y, shape=[2, 2])}), Engine())


def test_a_single_workload_is_a_group_of_one(b):
    (node,) = b.build({"y": b.sub(np.float32([1, 2]), b.input("x", [2]))}).nodes
    backend = open_backend(Engine())
    y = np.empty(2, np.float32)
    workload = BoundWorkload(backend, backend.allocator(), node, [None, np.zeros_like(y)], [y])
    workload.replace_input(1, np.float32([5, 5]))
    workload.run()
    assert y.tolist() == [-4, -3] and workload.inputs[0] is None


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_under_random_claims_and_refusals(seed, monkeypatch):
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)
    random = np.random.default_rng(seed)

    def claim(graph, nodes):
        return {node: [0, 0, 0, 1, 2, "not today"][random.integers(6)] for node in nodes}

    def refuse(graph):
        return random.random() < 0.2 and "no"

    for _ in range(40):
        graph = RandomGraph(random).build()
        ops = sorted({node.op for node in graph.nodes} | {"reshape", "exp", "sub", "mul"})
        one, between, two = ({op for op in ops if random.random() < p} | {"none"} for p in (0.6, 0.2, 0.7))
        backends = [Claiming(claim, one, refuse=refuse), Discrete(between), Engine(two, "two", refuse), "ref"]
        with armpy.load(graph, backends) as net:
            feeds = random_feeds(graph, random)
            assert_same_results(net.run(feeds), interpret(graph, feeds), 1e-9)

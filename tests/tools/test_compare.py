import math

import numpy as np
import pytest
from memory.fakes import Discrete
from onnx_reader.oracle import parsed
from tools import tiny

import armpy_core as armpy
from armpy_core import tools


def compared(model, backend, inputs=None, **rest):
    with armpy.load(model, [backend, "ref"]) as net, armpy.load(model, ["ref"]) as reference:
        return tools.compare(net, reference, inputs, **rest)


def test_a_right_backend_agrees(backend):
    with armpy.load(tiny.chain(), [backend]) as net, armpy.load(tiny.chain(), ["ref"]) as reference:
        report = tools.compare(net, reference)
    assert (report.agree, report.first_divergence) == (True, None)
    assert report.tensors_compared


def test_results_are_read_from_a_device_with_a_queue():
    report = compared(tiny.chain(), Discrete(ops={"neg", "sin"}))
    assert (report.agree, report.tensors_compared, report.output_errors) == (True, 4, {"y": 0})


@pytest.mark.parametrize(("op", "node"), [("neg", "negate"), ("exp", "grow"), ("add", "last")])
def test_the_first_wrong_node_is_named(op, node):
    report = compared(tiny.chain(), tiny.Faulty(op))
    first = report.first_divergence
    assert (report.agree, first.nodes, first.op, first.backend) == (False, (node,), op, "faulty")
    assert first.got - first.expected == pytest.approx(0.5, rel=1e-5)


def test_a_fault_is_found_where_only_one_side_has_symbolic_sizes():
    model = parsed(
        """g (float[n, 2] x) => (float[n, 2] y) {
            shape = Shape(x)
            [count] sizes = Cast <to = 1> (shape)
            [scale] scaled = Mul(x, sizes)
            [wave] waved = Sin(scaled)
            y = Neg(waved)
        }"""
    )
    report = compared(model, tiny.Faulty("sin"), {"x": np.ones((3, 2), np.float32)})
    assert report.first_divergence.nodes == ("wave",)


def test_a_fault_that_only_the_fusion_has_is_found():
    first = compared(tiny.chain(), tiny.Faulty("neg_exp", fuses=True)).first_divergence
    assert (first.op, first.nodes) == ("neg_exp", ("negate", "grow"))


def test_results_in_half_precision_are_compared_too():
    b, weights = armpy.GraphBuilder(), np.float32(np.random.default_rng(0).random((8, 8)))
    graph = b.build({"y": b.matmul(b.matmul(b.input("x", (8, 8)), weights), weights)})
    with armpy.load(graph, ["cl"], precision="float16") as net:
        report = tools.compare(net, armpy.load(graph, ["ref"]), tolerance=1e-5)
    assert report.first_divergence.nodes == (graph.nodes[0].name,)


def test_the_tolerance_decides():
    assert not compared(tiny.chain(), tiny.Faulty("sin", 0.01)).agree
    assert compared(tiny.chain(), tiny.Faulty("sin", 0.01), tolerance=0.1).agree


def test_nan_matches_only_nan():
    assert compared(tiny.chain(), tiny.Faulty("exp", np.nan)).first_divergence.error == math.inf
    x = np.float32([[np.nan, np.inf, -np.inf], [0, 1, 2]])
    assert compared(tiny.chain(), tiny.Faulty(), {"x": x}).agree


@pytest.mark.parametrize(("op", "node"), [("floor", "shift"), ("exp", "grow")])
def test_a_fault_is_found_in_any_stage(op, node):
    report = compared(tiny.data_dependent(), tiny.Faulty(op), {"x": np.float32([1, 0, 2])})
    assert report.first_divergence.nodes == (node,)


def test_a_fault_is_found_in_a_loop():
    report = compared(tiny.loop(), tiny.Faulty("sin"), {"turns": 3, "x": np.float32([1, 2])})
    assert report.first_divergence.nodes == ("step",)


def test_work_on_the_host_that_magnifies_a_small_error_is_named():
    report = compared(tiny.data_dependent(), tiny.Faulty("floor", 1e-6), {"x": np.float32([1, 0, 2])})
    first = report.first_divergence
    assert (first.nodes, first.backend, first.got) == (("find",), "host", None)
    assert report.output_errors == {"y": math.inf}


def test_random_numbers_are_not_blamed_on_the_next_node():
    model = parsed("g (float[9] x) => (float[9] y) { [draw] r = RandomNormalLike(x)  y = Add(x, r) }")
    assert compared(model, tiny.Faulty()).first_divergence.nodes == ("draw",)


def test_different_models_are_refused():
    with pytest.raises(armpy.InputError, match="one model"):
        tools.compare(armpy.load(tiny.chain(), ["ref"]), armpy.load(tiny.convnet(), ["ref"]))

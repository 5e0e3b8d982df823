import numpy as np
import pytest
from memory.fakes import Island
from tools import tiny

import armpy_core as armpy
from armpy_core import tools


def report_of(model, backends=("ref",), inputs=None, **rest):
    with armpy.load(model, list(backends), **rest) as net:
        return tools.inspect(net, inputs)


def nodes_of(report):
    return {node.name: node for node in report.nodes}


def test_every_node_of_the_model_has_a_fate():
    report = report_of(tiny.convnet())
    assert [(node.name, node.fate) for node in report.nodes] == [
        *(("conv", "runs"), ("norm", "merged"), ("relu", "runs"), ("pool", "runs")),
        *(("flatten", "view"), ("double", "folded"), ("scale", "runs")),
    ]
    assert nodes_of(report)["norm"].workloads == nodes_of(report)["conv"].workloads
    assert (report.inputs["image"].shape, report.outputs["scores"].shape) == ((1, 3, 6, 6), (1, 4))


def test_memory_counts_each_weight_once():
    b = armpy.GraphBuilder()
    weights = b.constant(np.ones((8, 8), np.float32))
    report = report_of(b.build({"y": b.matmul(b.matmul(b.input("x", (1, 8)), weights), weights)}))
    assert (report.weight_bytes, report.working_bytes) == (8 * 8 * 4, 3 * 8 * 4)


def test_fused_nodes_name_their_workload():
    report = report_of(tiny.chain(), [tiny.Faulty(fuses=True)])
    assert (report.workloads[0].op, report.workloads[0].nodes) == ("neg_exp", ("negate", "grow"))
    assert [(node.fate, node.workloads) for node in report.nodes[:3]] == [
        *(("fused", (0,)), ("fused", (0,)), ("runs", (1,)))
    ]


def test_refusals_and_copies_have_reasons():
    report = report_of(tiny.chain(), [Island(ops={"neg", "sin", "add"}), "ref"])
    grow = nodes_of(report)["grow"]
    assert (grow.backends, grow.declined) == (("ref",), {"island": "it has no exp"})
    assert [(copy.node, copy.source, copy.target, copy.nbytes, copy.mode) for copy in report.copies] == [
        ("negate", "island", "ref", 24, "copied"),
        ("grow", "ref", "island", 24, "copied"),
    ]
    assert report.copies[0].reason == "island: it imports no memory"


def test_stages_are_joined_through_the_host():
    report = report_of(tiny.data_dependent(), inputs={"x": np.float32([1, 0, 2])})
    assert [(each.stage, each.backend, each.nodes, each.reads) for each in report.workloads] == [
        (0, "ref", ("shift",), ("x",)),
        (0, "host", ("find",), (0,)),
        (1, "ref", ("convert",), (1,)),
        (1, "ref", ("grow",), (2,)),
    ]
    assert [(copy.node, copy.source, copy.target) for copy in report.copies] == [
        *(("shift", "ref", "host"), ("find", "host", "ref"))
    ]
    assert report.outputs["y"].shape == (2,)


def test_a_loop_body_is_listed_once():
    report = report_of(tiny.loop(), inputs={"turns": 50, "x": np.float32([1, 2])})
    names = [each.nodes for each in report.workloads]
    assert (names.count(("repeat",)), names.count(("step",))) == (1, 1)


def test_the_drawing_has_every_edge():
    drawing = report_of(tiny.chain(), [Island(ops={"neg", "sin", "add"}), "ref"]).to_dot()
    assert {line.strip(" ;") for line in drawing.splitlines() if "->" in line} == {
        *("input0 -> workload0", "workload0 -> workload1 [color=red]", "workload1 -> workload2 [color=red]"),
        *("workload2 -> workload3", "input0 -> workload3", "workload3 -> output0"),
    }


def test_names_stay_text_in_the_drawing():
    model = tiny.chain()
    model.graph.node[0].name = 'a"]; \\N &lt;\n'
    assert r"\na\"]; \\N &amp;lt;\\n\n" in report_of(model).to_dot()


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [({}, (1, 3, 6, 6)), ({"batch": 5}, (5, 3, 6, 6)), ({"image": (2, 3, 6, 6)}, (2, 3, 6, 6))],
)
def test_random_inputs_fix_symbolic_sizes(shapes, expected):
    with armpy.load(tiny.convnet(), ["ref"]) as net:
        first, second = (tools.random_inputs(net, shapes)["image"] for _ in range(2))
    assert (first.shape, first.dtype) == (expected, np.float32)
    assert np.array_equal(first, second)
    assert first.std() > 0.1


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"btach": 2}, "only 'image', 'batch'"),
        ({"image": (1, 6, 6, 3)}, "does not fit"),
        ({"batch": (1, 2)}, "one size"),
        ({"batch": -1}, "whole numbers"),
        ({"batch": 10**12}, "tensor_bytes"),
    ],
)
def test_wrong_shapes_are_refused(shapes, message):
    with armpy.load(tiny.convnet(), ["ref"]) as net, pytest.raises(armpy.InputError, match=message):
        tools.random_inputs(net, shapes)

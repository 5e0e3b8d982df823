"""Models that are damaged, or that armpy cannot run, get an ArmpyError that says why."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_reader.oracle import model_of, noise, one_node, parsed, run

import armpy_core as armpy

X = {"x": noise(2)}


def test_all_that_cannot_run_is_in_one_error():
    model = parsed("""test (float[N] x, string[1] text) => (float[N] y) {
        a = Unheard(x)
        b = local.Missing(a)
        c = Cast<to = 17>(b)
        y = Relu<sharpness = 2>(c)
    }""")
    with pytest.raises(armpy.UnsupportedError) as caught:
        armpy.load(model, backends=["ref"])
    for part in ("Unheard", "local.Missing", "float8e4m3fn", "'sharpness' of Relu", "string"):
        assert part in str(caught.value)


def test_an_opset_from_the_future():
    with pytest.raises(armpy.UnsupportedError, match="opset 999 is newer"):
        run(*one_node("Neg", noise(2), opset=999))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("Add", ["x", "b"], ["y"]), ("Neg", ["y"], ["b"])], "has a cycle"),
        ([("Neg", ["y"], ["y"])], "has a cycle"),
        ([("Neg", ["nowhere"], ["y"])], "'nowhere', which nothing defines"),
        ([("Neg", ["x"], ["z"])], "'y', which nothing defines"),
        ([("Neg", ["x"], ["y"]), ("Abs", ["x"], ["y"])], "'y' is defined twice"),
        ([("Gather", ["x"], ["y"])], "Gather lacks its 'indices'"),
        ([("Neg", ["x", "x"], ["y"])], "at most 1 inputs"),
    ],
)
def test_a_graph_that_contradicts_itself(nodes, message):
    with pytest.raises(armpy.ModelError, match=message):
        run(model_of([helper.make_node(*node) for node in nodes], X, ["y"]), X)


def test_every_truncation():
    data = one_node("Add", noise(2), noise(2))[0].SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(armpy.ModelError, match="truncated"):
            armpy.load(data[:length], backends=["ref"])


def test_a_tensor_with_less_data_than_its_shape():
    model, feeds = one_node("Add", noise(2), noise(2))
    model.graph.initializer[0].dims[0] = 2**30
    with pytest.raises(armpy.ModelError, match=r"tensor 'c0'.* but it has 8"):
        run(model, feeds)


@pytest.mark.parametrize(
    ("op_type", "constants", "attributes"),
    [
        ("Expand", [[2**40, 1, 2]], {}),
        ("Tile", [[2**40, 1]], {}),
        ("Pad", [[0, 0, 0, 2**40]], {"mode": "reflect"}),
        ("Resize", [None, None, [1, 2**40]], {}),
        ("OneHot", [2**40, np.float32([0, 1])], {}),
    ],
)
def test_a_huge_result_is_refused_before_it_is_made(op_type, constants, attributes):
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.tensor_bytes"):
        run(*one_node(op_type, noise(1, 2), *constants, **attributes))


def test_huge_padding_is_refused_even_if_the_result_is_small():
    window = {"kernel_shape": [1], "pads": [0, 2**40], "strides": [2**40]}
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.tensor_bytes"):
        run(*one_node("Conv", noise(1, 1, 2), noise(1, 1, 1), **window))


def test_nesting_is_limited_and_the_limit_can_be_raised(monkeypatch):
    node = helper.make_node("Neg", ["x"], ["y"])
    leaf = helper.make_graph([node], "leaf", [], [helper.make_empty_tensor_value_info("y")])
    graph = leaf
    for _ in range(5):
        node = helper.make_node("If", ["yes"], ["y"], then_branch=graph, else_branch=leaf)
        graph = helper.make_graph([node], "level", [], leaf.output)
    model = model_of([node], X, ["y"], {"yes": True})
    monkeypatch.setattr(armpy.limits, "nesting_depth", 4)
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.nesting_depth"):
        run(model, X)
    monkeypatch.setattr(armpy.limits, "nesting_depth", 5)
    np.testing.assert_array_equal(run(model, X)[0], -X["x"])


def functions(bodies):
    definitions = [
        f'<domain: "local", opset_import: ["local": 1]> F{i} (x) => (y) {{ {body} }}'
        for i, body in enumerate(bodies)
    ]
    return parsed("test (float[2] x) => (float[2] y) { y = local.F0(x) }" + "\n".join(definitions))


def test_a_function_that_calls_itself():
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.nesting_depth"):
        run(functions(["y = local.F0(x)"]), X)


def test_functions_that_multiply_their_nodes(monkeypatch):
    monkeypatch.setattr(armpy.limits, "nodes", 1000)
    doubling = [f"t = local.F{i + 1}(x) y = local.F{i + 1}(t)" for i in range(30)]
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.nodes"):
        run(functions([*doubling, "y = Neg(x)"]), X)


def test_a_narrow_constant_is_not_widened_where_its_type_matters():
    model, feeds = one_node("QuantizeLinear", noise(2), np.float32(1))
    model.graph.node[0].input.append("zero")
    model.graph.initializer.append(helper.make_tensor("zero", TensorProto.INT4, [], [0]))
    with pytest.raises(armpy.UnsupportedError, match="int4"):
        run(model, feeds)


@pytest.mark.parametrize(
    "arguments", [["600"], pytest.param(["4000", "--node-cases"], marks=pytest.mark.sweep)]
)
def test_mutated_files_run_or_raise_an_armpy_error(arguments):
    command = [sys.executable, "-m", "onnx_reader.mutations", *arguments]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == 0, done.stdout + done.stderr

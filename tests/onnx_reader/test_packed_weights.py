"""Weights that a file dequantizes stay integers, and give ONNX Runtime's results."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_reader.oracle import assert_close, model_of, noise, session

import armpy_core as armpy
from armpy_core.graph import Tensor
from armpy_core.planning import recalling

STEPS = {"INT4": (-8, 8), "UINT4": (0, 16), "INT8": (-128, 128), "UINT8": (0, 256)}


def dequantizing(last, feeds, kind, axis, block, has_zeros, rows=100):
    """`last` reads the weights `w`, which are [rows, 96]."""
    random, shape = np.random.default_rng(0), [rows, 96]
    each = [] if axis is None else [shape[axis]]
    if block:
        each = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
    inputs = ["steps", "scales", "zeros"][: 2 + has_zeros]
    first = helper.make_node("DequantizeLinear", inputs, ["w"], axis=axis or 0, block_size=block)
    model = model_of([first, last], feeds, ["y"], {"scales": noise(*each)})
    for name, sizes in [("steps", shape), ("zeros", each)][: 1 + has_zeros]:
        values = random.integers(*STEPS[kind], sizes).ravel().tolist()
        model.graph.initializer.append(helper.make_tensor(name, getattr(TensorProto, kind), sizes, values))
    return model


def assert_agrees_without_floats(model, feeds, monkeypatch):
    read, value = [], Tensor.value.fget
    monkeypatch.setattr(Tensor, "value", property(lambda x: read.append(x.info) or value(x)))
    with armpy.load(model, backends=["ref"]) as net:
        assert_close(list(net.run(feeds).values()), session(model).run(None, feeds))
    assert read
    assert max(info.nbytes for info in read) < 2 * 100 * 96


@pytest.mark.parametrize("kind", STEPS)
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("transposed", "axis", "block"), [(0, None, 0), (0, 1, 0), (0, 0, 32), (1, 0, 0), (1, 1, 16), (1, 1, 128)]
)
def test_products(kind, has_zeros, transposed, axis, block, monkeypatch):
    feeds = {"x": noise(3, 96 if transposed else 100)}
    last = helper.make_node(
        "Gemm" if transposed else "MatMul", ["x", "w"], ["y"], **{"transB": 1} if transposed else {}
    )
    assert_agrees_without_floats(dequantizing(last, feeds, kind, axis, block, has_zeros), feeds, monkeypatch)


def after_a_transpose(feeds, *form):
    """The weights are stored [columns, inner], as a Linear layer has them."""
    model = dequantizing(helper.make_node("Transpose", ["w"], ["t"]), feeds, *form)
    model.graph.node.append(helper.make_node("MatMul", ["x", "t"], ["y"]))
    return model


@pytest.mark.parametrize(("axis", "block"), [(None, 0), (0, 0), (1, 32)])
def test_a_product_with_transposed_weights(axis, block, monkeypatch):
    feeds = {"x": noise(2, 3, 96)}
    assert_agrees_without_floats(after_a_transpose(feeds, "INT4", axis, block, True), feeds, monkeypatch)


@pytest.mark.parametrize("transposes", [False, True])
def test_plans_share_the_packed_weights(transposes, monkeypatch):
    """A backend keeps one packed copy for each constant."""
    graphs, simplify, feeds = [], recalling.simplify, {"x": noise(1, 96)}
    monkeypatch.setattr(recalling, "simplify", lambda graph: graphs.append(graph) or simplify(graph))
    gemm = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    form = ("INT4", 1, 32, True, 1500)  # Small constants are shared anyway.
    model = after_a_transpose(feeds, *form) if transposes else dequantizing(gemm, feeds, *form)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    with armpy.load(model, backends=["ref"]) as net:
        for rows in (1, 40):
            net.run({"x": noise(rows, 96)})
    one_row, many_rows = (graph.nodes[-1] for graph in graphs)
    assert one_row.op == "block_matmul"
    assert one_row.inputs[1:] == many_rows.inputs[1:]


@pytest.mark.parametrize(("axis", "block"), [(None, 0), (0, 0), (1, 0), (1, 32)])
def test_lookups(axis, block, monkeypatch):
    feeds, last = {"x": np.array([[0, 99], [-3, 7]])}, helper.make_node("Gather", ["w", "x"], ["y"])
    assert_agrees_without_floats(dequantizing(last, feeds, "INT4", axis, block, True), feeds, monkeypatch)


@pytest.mark.parametrize(("axis", "block"), [(0, 0), (1, 32), (0, 12)])
def test_scales_that_no_block_along_the_sum_fits(axis, block):
    feeds, last = {"x": noise(3, 100)}, helper.make_node("MatMul", ["x", "w"], ["y"])
    model = dequantizing(last, feeds, "INT8", axis, block, True)
    with armpy.load(model, backends=["ref"]) as net:
        assert_close(list(net.run(feeds).values()), session(model).run(None, feeds))

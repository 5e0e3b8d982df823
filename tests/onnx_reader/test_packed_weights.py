"""Weights that a file dequantizes stay integers, and give ONNX Runtime's results."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_reader.oracle import assert_close, model_of, noise, session

import armpy_core as armpy
from armpy_core.graph import Tensor

STEPS = {"INT4": (-8, 8), "UINT4": (0, 16), "INT8": (-128, 128), "UINT8": (0, 256)}


def dequantizing(last, feeds, kind, axis, block, has_zeros):
    """`last` reads the weights `w`, which are [100, 96]."""
    random, shape = np.random.default_rng(0), [100, 96]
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

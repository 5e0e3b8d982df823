"""Clamped activations as bytes: where the rewrite applies, and that sums stay exact at the ends of ranges."""

from dataclasses import replace

import numpy as np
import pytest
from armpy_cl.fusion.byte_storage import store_in_bytes
from armpy_cl.target import Target
from passes.interpreter import assert_same_results, interpret

import armpy_core as armpy

PLAIN = Target(True, 64, 32, compute_units=2, largest_group=64, local_bytes=16 << 10)
VNNI = replace(PLAIN, has_vnni=lambda: True)
PADS = ((1, 1), (1, 1))


def weights(*shape, dtype=np.int8):
    values = np.random.default_rng(1).integers(-128, 128, shape)
    values[0], values[-1] = -128, 127
    return values.astype(dtype)


def pointwise(b, x):
    return b.conv2d(x, weights(24, 1, 1, 24))


READERS = {
    "pointwise": pointwise,
    "biased": lambda b, x: b.add(pointwise(b, x), weights(24, dtype=np.int32)),
    "residual": lambda b, x: b.add(pointwise(b, x), b.cast(x, dtype="int32")),
    "matmul": lambda b, x: b.matmul(x, weights(24, 19)),
    "grouped": lambda b, x: b.conv2d(x, weights(10, 2, 2, 12), groups=2),
    "padded": lambda b, x: b.conv2d(x, weights(17, 3, 3, 24), pads=PADS),
    "depthwise": lambda b, x: b.conv2d(x, weights(24, 3, 3, 1), groups=24),
    "padded depthwise": lambda b, x: b.conv2d(x, weights(24, 3, 3, 1), groups=24, pads=PADS),
    "ragged groups": lambda b, x: b.conv2d(x, weights(16, 1, 1, 6), groups=4),
    "wide weights": lambda b, x: b.conv2d(x, weights(24, 1, 1, 24, dtype=np.int16) * 2),
}


@pytest.mark.parametrize(
    ("reader", "low", "high", "in_bytes"),
    [
        ("pointwise", -135, 120, True),
        ("pointwise", 300, 310, True),
        ("pointwise", -135, 121, False),
        ("pointwise", 2**15 - 9, 2**15 + 9, False),
        ("biased", -255, 0, True),
        ("residual", -3, 252, True),
        ("matmul", -128, 127, True),
        ("grouped", -7, 99, True),
        ("padded", 5, 255, True),
        ("padded", -1, 254, False),
        ("depthwise", -135, 120, True),
        ("padded depthwise", 0, 255, True),
        ("padded depthwise", -135, 120, False),
        ("ragged groups", 0, 255, False),
        ("wide weights", 0, 255, False),
    ],
)
def test_bytes_give_the_same_sums(reader, low, high, in_bytes):
    wide = np.random.default_rng(0).integers(low - 50, high + 50, (2, 5, 7, 24), np.int32)
    wide[0, :3] = high
    b = armpy.GraphBuilder()
    x = b.cast(b.minimum(b.maximum(b.input("x", wide.shape, "int32"), low), high), dtype="int16")
    graph = b.build({"y": READERS[reader](b, x)})
    with armpy.load(graph, ["ref"]) as net:
        expected = net.run({"x": wide})

    assert store_in_bytes(graph, PLAIN) is graph
    rewritten = store_in_bytes(graph, VNNI)
    (product,) = (node for node in rewritten.nodes if node.op in ("conv2d", "matmul"))
    assert (product.inputs[0].dtype == np.uint8) == in_bytes
    assert_same_results(interpret(rewritten, {"x": wide}), expected, 0)
    with armpy.load(graph, ["cl"]) as net:
        np.testing.assert_array_equal(net.run({"x": wide})["y"], expected["y"], strict=True)


@pytest.mark.parametrize(
    ("largest", "reader", "zero", "on_vnni", "on_avx2"),
    [
        (64, "matmul", None, True, True),
        (64, "matmul", 131, True, True),
        (65, "matmul", None, True, False),
        (127, "pointwise", None, True, False),
        (127, "padded", None, False, False),
    ],
)
def test_bytes_less_a_zero_point_give_the_same_sums(largest, reader, zero, on_vnni, on_avx2):
    """The first row and columns have the largest sums of pairs, which 16 bits must hold."""
    feeds = {"x": np.random.default_rng(0).integers(0, 256, (2, 5, 7, 24), np.uint8), "zero": np.uint8(200)}
    feeds["x"][0, 0] = 255
    matrix = np.clip(weights(24, 19), -largest, largest)
    matrix[:, :2] = largest, -largest
    b = armpy.GraphBuilder()
    x, given = (b.cast(b.input(name, x.shape, "uint8"), dtype="int16") for name, x in feeds.items())
    x = b.sub(x, given if zero is None else zero)
    graph = b.build({"y": b.matmul(x, matrix) if reader == "matmul" else READERS[reader](b, x)})
    with armpy.load(graph, ["ref"]) as net:
        expected = net.run(feeds)
    for target, in_bytes in ((VNNI, on_vnni), (replace(PLAIN, is_x86=True), on_avx2)):
        rewritten = store_in_bytes(graph, target)
        (product,) = (node for node in rewritten.nodes if node.op in ("conv2d", "matmul"))
        assert (product.inputs[0].dtype == np.uint8) == in_bytes
        assert_same_results(interpret(rewritten, feeds), expected, 0)
    with armpy.load(graph, ["cl"]) as net:
        np.testing.assert_array_equal(net.run(feeds)["y"], expected["y"], strict=True)

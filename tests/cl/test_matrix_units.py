"""The kernels for NVIDIA's matrix units. Under Oclgrind the instructions are done in software."""

import numpy as np
import pytest
from armpy_cl.target import Target

import armpy_core as armpy

pytestmark = pytest.mark.usefixtures("matrix_units")


def assert_as_ref(b, y, feeds, tolerance):
    graph = b.build({"y": y})
    with armpy.load(graph, ["cl"], {"cl": {"schedule": "gpu"}}, "float16") as net:
        actual = net.run(feeds)["y"]
    expected = armpy.load(graph, ["ref"]).run(feeds)["y"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("rank", [0, *(pytest.param(i, marks=pytest.mark.sweep) for i in range(5, 200, 15))])
def test_float16_products(rank, normal, monkeypatch, sources_used):
    monkeypatch.setattr(Target, "choose", lambda _, problem, candidates: candidates[rank % len(candidates)])
    b = armpy.GraphBuilder()
    x = b.max_pool2d(b.input("x", (1, 9, 15, 24)), window=(1, 1))
    y = b.conv2d(x, normal(72, 3, 3, 24), normal(72), pads=((1, 1), (1, 1)))
    assert_as_ref(b, y, {"x": normal(1, 9, 15, 24)}, 2e-3)
    assert sources_used[-1].template == "product_mma"


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.int16, marks=pytest.mark.sweep)])
def test_integer_products_are_exact(dtype, sources_used):
    random, b = np.random.default_rng(0), armpy.GraphBuilder()
    weights = random.integers(-255, 256, (40, 20)).astype(dtype)
    y = b.matmul(b.input("x", (19, 40), np.int16), b.constant(weights), dtype=np.int32)
    assert_as_ref(b, y, {"x": random.integers(-255, 256, (19, 40), np.int16)}, 0)
    assert sources_used[-1].template == "product_mma"


def test_packed_weights(normal, sources_used):
    random, b = np.random.default_rng(0), armpy.GraphBuilder()
    steps, zeros = random.integers(0, 256, (22, 2, 32), np.uint8), random.integers(0, 16, (22, 2), np.uint8)
    y = b.block_matmul(b.input("x", (19, 120)), steps, normal(22, 2), zeros, bits=4)
    assert_as_ref(b, y, {"x": normal(19, 120)}, 2e-3)
    assert sources_used[-1].template == "blocks_mma"


@pytest.mark.parametrize(
    "mask", [(1, 70), *(pytest.param(s, marks=pytest.mark.sweep) for s in [(67, 70), (67, 1), (1, 69)])]
)
def test_attention(mask, normal, sources_used):
    keys, b = max(mask[1], 69), armpy.GraphBuilder()
    feeds = {
        "q": normal(2, 67, 16),
        "k": normal(2, keys, 16),
        "v": normal(2, keys, 16),
        "mask": normal(*mask),
    }
    y = b.attention(*(b.input(name, x.shape) for name, x in feeds.items()), scale=0.25)
    assert_as_ref(b, y, feeds, 3e-3)
    assert sources_used[-1].template == "attention_mma"

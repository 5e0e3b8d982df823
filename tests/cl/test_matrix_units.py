"""The kernels for NVIDIA's matrix units. Under Oclgrind the instructions are done in software."""

import numpy as np
import pytest
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.workload import KernelWorkload
from armpy_cl.kernels import attention, product_gpu
from armpy_cl.kernels.gpu_tiles import Method
from armpy_cl.target import Target
from onnx_reader.oracle import parsed

import armpy_core as armpy
from armpy_core import tools

pytestmark = pytest.mark.usefixtures("matrix_units")


@pytest.fixture(autouse=True)
def without_warpgroups(monkeypatch):
    monkeypatch.setitem(open_hardware(None, None).probed, "warpgroups", "they have tests of their own")


def assert_as_ref(b, y, feeds, tolerance, precision="float16"):
    graph = b.build({"y": y})
    with armpy.load(graph, ["cl"], {"cl": {"schedule": "gpu"}}, precision) as net:
        actual = net.run(feeds)["y"]
    expected = armpy.load(graph, ["ref"]).run(feeds)["y"]
    largest = np.abs(expected).max(where=np.isfinite(expected), initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


@pytest.fixture
def always_split(monkeypatch):
    """Also for short sums, which simulate quickly."""
    monkeypatch.setattr(product_gpu, "SHORTEST_SPLIT_SUM", 0)
    monkeypatch.setattr(attention, "SHORTEST_SPLIT_SUM", 0)
    monkeypatch.setattr(
        product_gpu, "_least_cycles", lambda _, problem: problem.method is not Method.SPLIT_FLOATS
    )


def choose(monkeypatch, rank):
    monkeypatch.setattr(Target, "choose", lambda _, problem, candidates: candidates[rank % len(candidates)])


@pytest.mark.parametrize("rank", [0, *(pytest.param(i, marks=pytest.mark.sweep) for i in range(5, 200, 15))])
def test_float16_products(rank, normal, monkeypatch, sources_used):
    choose(monkeypatch, rank)
    b = armpy.GraphBuilder()
    x = b.max_pool2d(b.input("x", (1, 9, 15, 24)), window=(1, 1))
    y = b.conv2d(x, normal(72, 3, 3, 24), normal(72), pads=((1, 1), (1, 1)))
    assert_as_ref(b, y, {"x": normal(1, 9, 15, 24)}, 2e-3)
    assert sources_used[-1].template == "product_mma"


@pytest.mark.usefixtures("always_split")
@pytest.mark.parametrize("channels", [8, 3])
@pytest.mark.parametrize("rank", [0, *(pytest.param(i, marks=pytest.mark.sweep) for i in range(5, 200, 15))])
def test_split_floats_keep_their_accuracy(rank, channels, normal, monkeypatch, sources_used):
    choose(monkeypatch, rank)
    b = armpy.GraphBuilder()
    y = b.conv2d(
        b.input("x", (1, 5, 7, channels)), normal(40, 3, 3, channels), normal(40), pads=((1, 1), (1, 1))
    )
    assert_as_ref(b, y, {"x": normal(1, 5, 7, channels)}, 1e-6, "float32")
    assert ("splits", True) in sources_used[-1].settings


@pytest.mark.usefixtures("always_split")
def test_split_floats_keep_their_range(normal, sources_used):
    x, weights, b = normal(6, 8), normal(8, 32) / 8, armpy.GraphBuilder()
    x[:4, 0], x[4], weights[0, 0] = (np.inf, -np.inf, np.nan, 3.38e38), 1e-25 * x[4], 0
    # Beyond bfloat16's range a float keeps only 16 bits, but it stays finite.
    x[5, 1], weights[1] = np.finfo(np.float32).min, np.arange(32) % 2 / 2
    graph = b.build({"y": b.matmul(b.input("x", x.shape), b.constant(weights))})
    with armpy.load(graph, ["cl"], {"cl": {"schedule": "gpu"}}) as net, np.errstate(invalid="ignore"):
        actual, expected = net.run({"x": x})["y"], (x[..., None].astype(np.float64) * weights).sum(axis=1)
    largest = np.abs(expected).max(axis=1, where=np.isfinite(expected), initial=1e-30, keepdims=True)
    np.testing.assert_allclose(actual / largest, expected / largest, rtol=0, atol=1e-6)
    assert ("splits", True) in sources_used[-1].settings


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.int16, marks=pytest.mark.sweep)])
def test_integer_products_are_exact(dtype, sources_used):
    random, b = np.random.default_rng(0), armpy.GraphBuilder()
    weights = random.integers(-255, 256, (40, 20)).astype(dtype)
    y = b.matmul(b.input("x", (19, 40), np.int16), b.constant(weights), dtype=np.int32)
    assert_as_ref(b, y, {"x": random.integers(-255, 256, (19, 40), np.int16)}, 0)
    assert sources_used[-1].template == "product_mma"


@pytest.mark.usefixtures("always_split")
def test_split_kernels_share_a_build(normal, caplog):
    b = armpy.GraphBuilder()
    y = b.matmul(b.tanh(b.matmul(b.input("x", (5, 8)), normal(8, 40))), normal(40, 32))
    with caplog.at_level("INFO", "armpy"):
        assert_as_ref(b, y, {"x": normal(5, 8)}, 2e-6, "float32")
    assert "one by one" not in caplog.text


def test_short_sums_are_not_split(normal, monkeypatch, sources_used):
    monkeypatch.setattr(
        product_gpu, "_least_cycles", lambda _, problem: problem.method is not Method.SPLIT_FLOATS
    )
    b, feeds = armpy.GraphBuilder(), {"x": normal(1, 9, 16)}
    x = b.matmul(b.input("x", (1, 9, 16)), normal(16, 16) / 4)
    assert_as_ref(b, b.attention(x, x, x, scale=0.25), feeds, 1e-6, "float32")
    assert [source.template for source in sources_used] == ["product_gpu", "attention_gpu"]


@pytest.mark.parametrize("first", [20, 200])
def test_splitting_leaves_one_plan_for_a_growing_cache(first, monkeypatch):
    monkeypatch.setattr(KernelWorkload, "run", lambda _: None)
    model = parsed("""test (float[1, 2, 1, 16] q, float[1, 2, T, 16] k) => (float[1, 2, 1, 16] y) {
        turned = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, turned)
        weights = Softmax<axis = -1>(scores)
        y = MatMul(weights, k)
    }""")
    with armpy.load(model, ["cl"], {"cl": {"schedule": "gpu"}}) as net:
        feeds = {"q": np.zeros((1, 2, 1, 16), np.float32), "k": np.zeros((1, 2, first, 16), np.float32)}
        assert tools.inspect(net, feeds).ranges == (("2 <= T",),)


def test_packed_weights(normal, sources_used):
    random, b = np.random.default_rng(0), armpy.GraphBuilder()
    steps, zeros = random.integers(0, 256, (22, 2, 32), np.uint8), random.integers(0, 16, (22, 2), np.uint8)
    y = b.block_matmul(b.input("x", (19, 120)), steps, normal(22, 2), zeros, bits=4)
    assert_as_ref(b, y, {"x": normal(19, 120)}, 2e-3)
    assert sources_used[-1].template == "blocks_mma"


@pytest.mark.parametrize(
    "mask", [(1, 70), *(pytest.param(s, marks=pytest.mark.sweep) for s in [(67, 70), (67, 1), (1, 69)])]
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 3e-3), ("float32", 2e-6)])
@pytest.mark.parametrize("rank", [0, *(pytest.param(i, marks=pytest.mark.sweep) for i in (3, 7, 12, 18))])
@pytest.mark.usefixtures("always_split")
def test_attention(mask, precision, tolerance, rank, normal, monkeypatch, sources_used):
    choose(monkeypatch, rank)
    keys, b = max(mask[1], 69), armpy.GraphBuilder()
    feeds = {
        "q": normal(2, 67, 16),
        "k": normal(2, keys, 16),
        "v": normal(2, keys, 16),
        "mask": normal(*mask),
    }
    y = b.attention(*(b.input(name, x.shape) for name, x in feeds.items()), scale=0.25)
    assert_as_ref(b, y, feeds, tolerance, precision)
    assert sources_used[-1].template == "attention_mma"


def test_capped_attention(normal, sources_used):
    b, feeds = armpy.GraphBuilder(), {name: normal(1, 37, 16) for name in "qkv"}
    terms = b.constant(normal(37) < 1), b.constant(-9, np.float32)
    heads = (b.input(name, x.shape) for name, x in feeds.items())
    assert_as_ref(b, b.selective_attention(*heads, *terms, scale=0.5, cap=1.5), feeds, 3e-3)
    assert sources_used[-1].template == "attention_mma"

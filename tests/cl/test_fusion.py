"""What shares a kernel. Results are the conformance kit's business, and that of the random graphs below."""

import numpy as np
import pytest
from armpy_cl.fusion import rewrite
from armpy_cl.fusion.siblings import merge_siblings
from armpy_cl.kernels import launches_of
from armpy_cl.target import Target
from passes.interpreter import assert_same_results, interpret, random_feeds
from passes.random_graphs import RandomGraph

import armpy_core as armpy
from armpy_core.passes import simplify

SMALL_GPU = Target(False, 16, 16, compute_units=4, largest_group=64, local_bytes=16 << 10, chains=False)


def launches(b, y):
    nodes = rewrite(simplify(b.build({"y": y})), SMALL_GPU).nodes
    return [launch for node in nodes if node.op != "reshape" for launch in launches_of(node, SMALL_GPU)]


def templates(b, y):
    return [launch.source.template for launch in launches(b, y)]


def test_a_convolution_takes_layout_batch_norm_residual_and_activation(normal):
    b = armpy.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 3, 9, 9)), normal(8, 3, 3, 3), normal(8), layout="NCHW")
    y = b.batch_norm(b.conv2d(x, normal(8, 8, 1, 1), layout="NCHW"), normal(8), normal(8) ** 2, axis=1)
    y = b.add(y, x)
    assert templates(b, b.transpose(b.mul(y, b.sigmoid(y)), perm=(0, 2, 3, 1))) == ["product_gpu"] * 2


@pytest.mark.parametrize("seed", range(6))
def test_a_product_stores_its_rows_where_a_residual_wants_them(seed, schedule, normal, sources_used):
    random, b = np.random.default_rng(seed), armpy.GraphBuilder()
    sizes, perm = random.permutation([2, 3, 4]).tolist(), [(1, 0, 2, 3), (2, 0, 1, 3), (0, 2, 1, 3)][seed % 3]
    # Its rows may be evenly spaced, or so in another order, or not at all.
    x = [
        b.input("x", (4, 6, 9)),
        b.transpose(b.input("y", (6, 4, 9)), perm=(1, 0, 2)),
        b.slice(b.input("z", (4, 7, 9)), starts=(0, 1, 0), steps=(1, 1, 1), shape=(4, 6, 9)),
    ][seed // 2]
    y = b.transpose(b.reshape(b.add(b.matmul(x, normal(9, 32)), normal(32)), shape=(*sizes, 32)), perm=perm)
    y = b.add(b.reshape(y, shape=(3, 8, 32)), b.mul(b.input("residual", (3, 8, 32)), normal(8, 1)))
    graph = b.build({"out": b.tanh(y)})
    feeds = {name: normal(*x.shape) for name, x in graph.inputs.items()}
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule, "chains": False}}) as net:
        np.testing.assert_allclose(net.run(feeds)["out"], interpret(graph, feeds)["out"], atol=1e-5)
    assert len(sources_used) == 1


def test_a_transformer_block_is_four_kernels(normal):
    b = armpy.GraphBuilder()
    x = b.input("x", (2, 9, 32))
    q, k, v = (b.add(b.matmul(x, normal(32, 32)), normal(32)) for _ in "qkv")
    heads = (b.reshape(each, shape=(2, 9, 4, 8)) for each in (b.mul(q, 0.5), k, v))
    q, k, v = (b.transpose(head, perm=(0, 2, 1, 3)) for head in heads)
    # As PyTorch exports scaled_dot_product_attention.
    scores = b.matmul(b.mul(q, 0.6), b.mul(b.transpose(k, perm=(0, 1, 3, 2)), 0.6))
    weights = b.softmax(b.add(scores, b.input("mask", (2, 1, 9, 9))))
    mixed = b.matmul(b.where(b.logical_not(b.equal(weights, weights)), 0, weights), v)
    y = b.matmul(b.reshape(b.transpose(mixed, perm=(0, 2, 1, 3)), shape=(2, 9, 32)), normal(32, 32))
    y = b.add(b.mul(b.layer_norm(b.add(y, x)), normal(32)), normal(32))
    assert templates(b, y) == ["product_gpu", "attention_gpu", "product_gpu", "rows"]


@pytest.mark.parametrize("parts", [2, 4])
def test_a_concatenation_and_what_surrounds_it_is_one_launch(parts):
    b = armpy.GraphBuilder()
    joined = b.concat(*(b.exp(b.input(f"x{i}", (3, i + 1, 5))) for i in range(parts)), axis=1)
    assert templates(b, b.neg(b.transpose(joined, perm=(2, 0, 1)))) == ["map"]


def test_no_kernel_has_more_arguments_than_every_device_takes():
    b = armpy.GraphBuilder()
    shape, y = (2, 3, 2, 3, 2, 3), 0
    for i in range(60):
        x = b.transpose(b.input(f"x{i}", shape[::-1]), perm=range(5, -1, -1))
        y = b.add(b.mul(x, i + 0.5), y)
    y = b.concat(*(b.add(y, i) for i in range(70)), axis=3)
    assert max(each.argument_bytes for each in launches(b, y)) <= 1024


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(6, 300))]
)
@pytest.mark.rotating(49)
def test_random_movements_keep_their_results(seed, schedule):
    random = np.random.default_rng(seed)
    graph = RandomGraph(random).build()
    feeds = random_feeds(graph, random)
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule}}) as net:
        assert_same_results(net.run(feeds), interpret(graph, feeds), 1e-9)


def test_narrow_heads_on_one_input_are_one_convolution(normal, schedule, sources_used):
    b = armpy.GraphBuilder()
    x, outputs = b.input("x", (2, 6, 5, 8)), {}
    for i, (width, stride) in enumerate([(1, 1), (4, 1), (10, 1), (4, 2)]):
        head = b.conv2d(x, normal(width, 1, 1, 8), normal(width) if i else None, strides=(stride, 1))
        outputs[f"y{i}"] = b.conv2d(head, normal(width, 3, 3, 1), groups=width)
    graph, feeds = b.build(outputs), {"x": normal(2, 6, 5, 8)}
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule, "chains": False}}) as net:
        assert_same_results(net.run(feeds), interpret(graph, feeds), 1e-4)
    assert len(sources_used) == 2 + 4


def test_a_product_that_is_an_output_too_is_computed_once(normal):
    b = armpy.GraphBuilder()
    y = b.matmul(b.input("x", (9, 32)), normal(32, 32))
    nodes = rewrite(b.build({"y": y, "z": b.exp(y)}), SMALL_GPU).nodes
    assert [each.source.template for node in nodes for each in launches_of(node, SMALL_GPU)] == [
        "product_gpu",
        "map",
    ]


@pytest.mark.parametrize(("groups", "bias", "products"), [(1, (4,), 1), (2, (4,), 2), (1, (4, 1), 2)])
def test_heads_with_groups_or_a_bias_across_the_channels_stay_apart(groups, bias, products, normal):
    b = armpy.GraphBuilder()
    x, outputs = b.input("x", (1, 3, 4, 8)), {}
    for name in "yz":
        head = b.add(b.conv2d(x, normal(4, 1, 1, 8 // groups), groups=groups), normal(*bias))
        outputs[name] = b.conv2d(head, normal(4, 1, 1, 4))
    graph, feeds = b.build(outputs), {"x": normal(1, 3, 4, 8)}
    merged = merge_siblings(graph)
    assert_same_results(interpret(merged, feeds), interpret(graph, feeds), 1e-5)
    assert len(merged.consumers(x)) == products

"""Products that compute the kernel before them."""

import numpy as np
import pytest
from armpy_cl.fusion import rewrite
from armpy_cl.target import Target

import armpy_core as armpy

SAME = ((1, 1), (1, 1))
LARGE_GPU = Target(False, 16, 16, compute_units=64, largest_group=256, local_bytes=32 << 10)


def separable(b, normal, window=(3, 3), channels=24, **geometry):
    x = b.input("x", (2, 7, 5, channels))
    spread = b.conv2d(x, normal(channels, *window, 1), normal(channels), groups=channels, **geometry)
    spread = b.maximum(spread, 0)
    return x, spread, b.conv2d(spread, normal(channels, 1, 1, channels), normal(channels))


def normalized(b, normal, width=40):
    x = b.add(b.input("x", (3, 7, width)), 50)
    norm = b.add(b.mul(b.layer_norm(x), normal(width)), normal(width))
    return norm, b.matmul(norm, normal(width, 70))


def residual(b, normal):
    x, _, y = separable(b, normal, pads=SAME)
    return [b.add(y, x)]


def block(b, normal):
    norm, hidden = normalized(b, normal)
    return [b.add(b.matmul(b.gelu(hidden), normal(70, 40)), norm)]


def integers(b, normal):
    def weights(*shape):
        return b.constant((normal(*shape) * 20).astype(np.int8))

    x = b.input("x", (1, 6, 6, 16), np.int16)
    spread = b.conv2d(x, weights(16, 3, 3, 1), groups=16, pads=SAME, dtype=np.int32)
    spread = b.cast(b.maximum(b.rounding_shift(spread, 7), -99), dtype=np.int16)
    return [b.conv2d(spread, weights(10, 1, 1, 16), dtype=np.int32)]


def excited(b, normal):
    x = b.input("x", (2, 5, 3, 24))
    gated = b.mul(x, b.sigmoid(b.reduce_mean(x, axes=(1, 2))))
    return [b.conv2d(gated, normal(20, 1, 1, 24))]


def dense(b, normal, rows=1, hidden=12):
    inner = b.tanh(b.matmul(b.input("x", (rows, 37)), normal(37, hidden) / 6))
    return [b.matmul(inner, normal(hidden, 70))]


def squeezed(b, normal):
    mean = b.reshape(b.reduce_mean(b.input("x", (1, 5, 3, 90)), axes=(1, 2)), shape=(1, 1, 1, 90))
    inner = b.maximum(b.conv2d(mean, normal(20, 1, 1, 90), normal(20)), 0)
    return [b.conv2d(inner, normal(90, 1, 1, 20), normal(90))]


def concatenated(b, normal, parts=3):
    x = b.input("x", (1, 5, 4, 8))
    whole = b.concat(*(b.add(x, i + 1) for i in range(parts)), axis=3)
    return [b.conv2d(whole, normal(12, 1, 1, 8 * parts))]


def read_again_at_once(b, normal):
    _, spread, y = separable(b, normal, pads=SAME)
    return [b.add(y, spread)]


def in_other_rows(b, normal):
    norm = b.layer_norm(b.input("x", (6, 16)))
    return [b.matmul(b.reshape(norm, shape=(3, 32)), normal(32, 8))]


def in_part(b, normal):
    norm = b.layer_norm(b.input("x", (6, 16)))
    return [b.matmul(b.slice(norm, starts=(1, 0), steps=(1, 1), shape=(5, 16)), normal(16, 8))]


PAIRED = {
    "residual": residual,
    "block": block,
    "integers": integers,
    "excited": excited,
    "concatenated": concatenated,
    "many parts": lambda b, normal: concatenated(b, normal, 10),
    "dense": dense,
    "wide dense": lambda b, normal: dense(b, normal, hidden=256),
    "squeezed": squeezed,
    "wide window": lambda b, normal: separable(
        b, normal, (5, 3), strides=(2, 1), dilations=(1, 2), pads=((3, 1), (0, 4))
    )[2:],
    "kept window": lambda b, normal: separable(b, normal)[1:],
    "kept normalization": normalized,
}
APART = {
    "dense layers of two rows": lambda b, normal: dense(b, normal, rows=2),
    "ragged channels": lambda b, normal: separable(b, normal, channels=10)[2:],
    **{build.__name__: build for build in (read_again_at_once, in_other_rows, in_part)},
}


@pytest.fixture
def pairs_in(normal, sources_used):
    """Checks the results of a case, and counts its launches that have a lead."""

    def check(build, precision="float32"):
        b = armpy.GraphBuilder()
        graph = b.build({f"y{i}": y for i, y in enumerate(build(b, normal))})
        x = graph.inputs["x"]
        feeds = {"x": (normal(*x.shape) * (1 if x.dtype.kind == "f" else 50)).astype(x.dtype)}
        with armpy.load(graph, ["cl"], {"cl": {"schedule": "gpu"}}, precision) as net:
            actual = net.run(feeds)
        tolerance = 0 if x.dtype.kind != "f" else 2e-5 if precision == "float32" else 3e-3
        for name, expected in armpy.load(graph, ["ref"]).run(feeds).items():
            np.testing.assert_allclose(actual[name], expected, 0, tolerance * np.abs(expected).max())
        return sum(bool(dict(source.settings).get("lead")) for source in sources_used)

    return check


@pytest.mark.parametrize("name", PAIRED)
def test_a_pair_is_one_launch(name, pairs_in):
    assert pairs_in(PAIRED[name]) == 1


@pytest.mark.parametrize("name", APART)
def test_near_misses_stay_apart(name, pairs_in):
    assert pairs_in(APART[name]) == 0


@pytest.mark.usefixtures("matrix_units")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * (name != "block")) for name in PAIRED]
)
def test_pairs_on_matrix_units(name, pairs_in):
    assert pairs_in(PAIRED[name], "float16") == 1


@pytest.mark.parametrize("name", ["residual", "block"])
def test_tuning_may_launch_a_pair_apart(name, pairs_in, monkeypatch):
    monkeypatch.setattr(Target, "choose", lambda _, problem, choices: choices["launches" in problem])
    assert pairs_in(PAIRED[name], "float16") == 0


@pytest.mark.sweep
@pytest.mark.parametrize("rank", range(1, 150, 7))
@pytest.mark.parametrize("name", ["kept window", "kept normalization"])
@pytest.mark.rotating(7)
def test_every_tiling_of_a_pair(name, rank, pairs_in, monkeypatch):
    def choose(_, problem, choices):
        return choices[0 if "launches" in problem else rank % len(choices)]

    monkeypatch.setattr(Target, "choose", choose)
    assert pairs_in(PAIRED[name]) == 1


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(i, marks=pytest.mark.sweep) for i in range(3, 90))])
@pytest.mark.rotating(17)
def test_random_pairs(seed, pairs_in, monkeypatch):
    monkeypatch.setattr("armpy_cl.kernels.product_gpu.lead_pays", lambda *_: True)
    random = np.random.default_rng(seed)

    def between(low, high, *shape):
        return random.integers(low, high + 1, shape).tolist()

    def build(b, normal):
        channels = 8 * between(1, 9)
        x = b.input("x", (between(1, 3), *between(1, 9, 2), channels))
        x = b.pad(x, pads=[(0, 0), (between(0, 1), 0), (0, 0), (0, 0)], value=2)
        if seed % 3 == 2:
            lead = b.gather(x, b.constant(random.permutation(channels)), axis=3)
        elif seed % 3:
            lead = b.layer_norm(x, epsilon=random.random())
        else:
            window, dilations = between(1, 5, 2), between(1, 2, 2)
            pads = [(between(0, 2), (size - 1) * step) for size, step in zip(window, dilations, strict=True)]
            geometry = {"strides": between(1, 3, 2), "dilations": dilations, "pads": pads}
            lead = b.conv2d(x, normal(channels, *window, 1), groups=channels, **geometry)
        lead = b.tanh(b.add(lead, normal(lead.shape[2], 1)))
        return [b.conv2d(lead, normal(between(1, 70), 1, 1, channels)), lead][: between(1, 2)]

    assert pairs_in(build, random.choice(["float32", "float16"]).item()) == 1


def test_a_large_layer_is_not_worth_computing_again(normal):
    def pairs(size):
        b = armpy.GraphBuilder()
        y = b.conv2d(b.input("x", (1, size, size, 256)), normal(256, 3, 3, 1), groups=256)
        graph = rewrite(b.build({"y": b.conv2d(y, normal(256, 1, 1, 256))}), LARGE_GPU)
        return sum("pair" in node.attrs for node in graph.nodes)

    assert (pairs(9), pairs(300)) == (1, 0)

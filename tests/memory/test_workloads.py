"""Convolution, batch normalization, unary operators and concatenation: made once, run on many handles."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import armpy_core as armpy
from memory.graphs import shifted, surroundings_are_intact

RANDOM = np.random.default_rng(0)
sweep = pytest.mark.sweep


def random_values(info):
    if info.dtype.kind == "f":
        return RANDOM.uniform(0.1, 4, info.shape)
    return RANDOM.integers(2 if info.dtype.kind == "b" else 256, size=info.shape)


def check(backend, graph, expected, tolerance=0):
    """Bind twice over, with guard bytes around the output. `expected` takes the inputs, in float64."""
    with armpy.load(graph, [backend]) as net, net.bind({x: net.empty(x) for x in net.inputs}) as io:
        for _ in range(2):
            inputs, y = {name: net.empty(name) for name in net.inputs}, shifted(net, "y", 0)
            for name, x in inputs.items():
                x[...] = random_values(net.inputs[name])
            io.replace(inputs, {"y": y})
            io.run()
            assert "copied" not in io.modes.values() and surroundings_are_intact(y)
            wanted = expected(*(x.astype(np.float64) for x in inputs.values()))
            np.testing.assert_allclose(y.astype(np.float64), wanted, tolerance, tolerance)


def workloads(graph, backend):
    totals = []
    armpy.load(graph, [backend], progress=lambda done, total: totals.append(total)).close()
    return totals[-1]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("weights_are", ["constant", "an input"])
def test_convolution(backend, layout, weights_are):
    subscripts = "nhwcij,oijc->nhwo" if layout == "NHWC" else "nchwij,ocij->nohw"
    shapes = ([1, 6, 7, 4], [5, 3, 3, 4]) if layout == "NHWC" else ([1, 4, 6, 7], [5, 4, 3, 3])
    fixed = RANDOM.standard_normal(shapes[1], np.float32)

    def expected(x, weights=fixed):
        windows = sliding_window_view(x, (3, 3), (layout.index("H"), layout.index("W")))
        return np.einsum(subscripts, windows, weights)

    b = armpy.GraphBuilder()
    x, weights = b.input("x", shapes[0]), fixed if weights_are == "constant" else b.input("w", shapes[1])
    check(backend, b.build({"y": b.conv2d(x, weights, layout=layout)}), expected, 1e-5)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-5), (np.float16, 1e-3)])
@pytest.mark.parametrize(
    "given, activation, axis",
    [
        ("gamma beta", "relu6", 1),
        ("", None, 3),
        pytest.param("gamma", "relu", 3, marks=sweep),
        pytest.param("beta", "relu", 1, marks=sweep),
    ],
)
def test_batch_normalization(backend, dtype, tolerance, given, activation, axis):
    mean, variance, gamma, beta = RANDOM.uniform(0.2, 3, (4, 5)).astype(dtype)
    optional = {name: value for name, value in {"gamma": gamma, "beta": beta}.items() if name in given}
    low, high = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[activation]

    def expected(x):
        y = (np.moveaxis(x, axis, -1) - mean) / np.sqrt(np.float64(variance) + 1e-5)
        return np.moveaxis(y * optional.get("gamma", 1) + optional.get("beta", 0), -1, axis).clip(low, high)

    b = armpy.GraphBuilder()
    x = b.input("x", [2, 5, 3, 5], dtype)
    graph = b.build({"y": b.batch_norm(x, mean, variance, **optional, axis=axis, activation=activation)})
    check(backend, graph, expected, tolerance)
    assert workloads(graph, backend) == 1


UNARY = {
    "rsqrt": lambda x: x**-0.5,
    "exp": np.exp,
    "neg": np.negative,
    "log": np.log,
    "abs": np.abs,
    "sin": np.sin,
    "round": np.rint,
    "logical_not": np.logical_not,
}


@pytest.mark.parametrize("op", UNARY)
@pytest.mark.parametrize("lengths", [[37], pytest.param([*range(1, 67), 4099], marks=sweep)], ids=len)
def test_unary_operators_at_lengths_that_fill_no_vector(backend, op, lengths):
    for length in lengths:
        b = armpy.GraphBuilder()
        x = b.input("x", [length], np.bool_ if op == "logical_not" else np.float32)
        check(backend, b.build({"y": b.apply(op, x)}), UNARY[op], 1e-6)


@pytest.mark.parametrize(
    "axis, count",
    [
        (axis, count)
        if (axis, count) in [(0, 2), (1, 4), (4, 2), (3, 9)]
        else pytest.param(axis, count, marks=sweep)
        for axis in range(5)
        for count in (2, 3, 4, 9, 40)
    ],
)
@pytest.mark.rotating(5)
def test_concatenation(backend, axis, count):
    b = armpy.GraphBuilder()
    shapes = [[1 + i % 3 if each == axis else 3 for each in range(5)] for i in range(count)]
    graph = b.build({"y": b.concat(*(b.input(f"x{i}", shape) for i, shape in enumerate(shapes)), axis=axis)})
    check(backend, graph, lambda *parts: np.concatenate(parts, axis))


@pytest.mark.parametrize("count", [2, 4])
def test_two_or_four_parts_are_joined_in_one_launch(count, monkeypatch):
    from armpy_cl.device import launching

    launches, launch = [], launching._enqueue
    monkeypatch.setattr(launching, "_enqueue", lambda *arguments: launches.append(launch(*arguments)))
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.concat(*(b.input(f"x{i}", [3, 5]) for i in range(count)), axis=1)})
    with armpy.load(graph, ["cl"]) as net:
        launches.clear()
        net.run({name: net.empty(name) for name in net.inputs})
    assert len(launches) == 1


def test_concatenation_requantizes(backend):
    b = armpy.GraphBuilder()
    first = b.input("a", [4, 9], np.uint8, armpy.Quantization(0.5, 10))
    second = b.input("b", [4, 7], np.uint8, armpy.Quantization(0.75, 100))
    y = b.concat(first, second, axis=1)
    assert y.info.quantization == first.info.quantization
    check(
        backend, b.build({"y": y}), lambda a, b: np.hstack([a, (np.rint((b - 100) * 1.5) + 10).clip(0, 255)])
    )


@pytest.mark.parametrize(
    "build, reason",
    [
        (lambda b, x: b.conv2d(x, np.ones((5, 3, 3, 2), np.float32)), "another number of channels"),
        (lambda b, x: b.batch_norm(x, *np.ones((2, 3), np.float32)), "one value a channel"),
        (lambda b, x: b.logical_not(x), "not defined for this type"),
        (lambda b, x: b.concat(x, b.input("z", [1, 6, 6, 3]), axis=3), "other axes differ"),
        (lambda b, x: b.reshape(x, shape=[5, -1]), "number of elements"),
    ],
)
def test_descriptions_that_do_not_fit_are_refused_with_a_reason(build, reason):
    b = armpy.GraphBuilder()
    with pytest.raises(armpy.ModelError, match=reason):
        build(b, b.input("x", [1, 6, 7, 4]))

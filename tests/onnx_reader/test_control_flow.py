"""Branches, loops, and shapes that depend on data."""

import numpy as np
import pytest
from onnx_reader.oracle import assert_agrees, assert_close, noise, parsed, run, session

import armpy_core as armpy

BRANCHES = """test (float[3] x) => (float[N] y) {
    total = ReduceSum<keepdims = 0>(x)
    zero = Constant<value_float = 0.0>()
    positive = Greater(total, zero)
    square = Mul(x, x)
    y = If(positive) <
        then_branch = yes () => (float[6] t) { t = Concat<axis = 0>(square, x) },
        else_branch = no () => (float[3] e) {
            low = Constant<value_float = -5.0>()
            small = Less(total, low)
            e = If(small) <
                then_branch = yes () => (float[3] t) { t = Identity(x) },
                else_branch = no () => (float[3] t) <float[1] two = {2}> { t = Mul(square, two) }
            >
        }
    >
}"""

WHILE = """test (float[2] x, int64 most) => (float[2] last, float[N, 2] all)
<bool go = {1}, float bound = {50}> {
    step = Abs(x)
    last, all = Loop(most, go, x) <
        body = body (int64 i, bool running, float[2] state) => (bool again, float[2] next, float[2] seen) {
            count = Cast<to = 1>(i)
            scaled = Mul(step, count)
            next = Add(state, scaled)
            peak = ReduceMax<keepdims = 0>(next)
            again = Less(peak, bound)
            seen = Identity(state)
        }
    >
}"""

SELECTION = """test (float[8] x) => (float[A, 1] y, float[B] best, int64[C] steps) <float zero = {0}> {
    positive = Greater(x, zero)
    where = NonZero(positive)
    rows = Transpose(where)
    kept = GatherND(x, rows)
    count = Shape(kept)
    one = Constant<value_ints = [1]>()
    shape = Concat<axis = 0>(count, one)
    column = Reshape(kept, shape)
    y = Exp(column)
    best, at = TopK(x, count)
    first = ArgMax<keepdims = 0>(x)
    eight = Constant<value_int = 8>()
    unit = Constant<value_int = 1>()
    steps = Range(first, eight, unit)
}"""


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        (BRANCHES, [{"x": np.float32([1, 2, 3]) * factor} for factor in (1, -1, -0.1)]),
        (WHILE, [{"x": np.float32([1, 2]), "most": np.array(most)} for most in (3, 2**63 - 1)]),
        (SELECTION, [{"x": noise(8)}, {"x": -np.abs(noise(8))}]),
    ],
    ids=["if", "loop", "selection"],
)
def test_each_path_is_right_and_is_compiled_once(backend, text, runs):
    model, compiled = parsed(text), []
    with armpy.load(model, backends=[backend], progress=lambda *counts: compiled.append(counts)) as net:
        for feeds in runs:
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
        assert compiled
        compiled.clear()
        for feeds in runs:
            assert_close(net.run(feeds).values(), session(model).run(None, feeds))
        assert not compiled


def test_loop_without_iterations():
    assert_agrees(parsed(WHILE), {"x": noise(2), "most": np.array(0)})


def test_nested_loops_with_a_growing_state():
    model = parsed("""test (float[1] x) => (float[N] y) <int64 three = {3}> {
        y = Loop(three, "", x) <body = outer (int64 i, bool c, float[N] a) => (bool c2, float[M] b) {
            c2 = Identity(c)
            b = Loop(i, "", a) <body = inner (int64 j, bool d, float[N] s) => (bool d2, float[M] t) {
                d2 = Identity(d)
                sums = Add(s, x)
                t = Concat<axis = 0>(s, sums)
            }>
        }>
    }""")
    assert_agrees(model, {"x": noise(1)})


def test_scan_axes_and_directions():
    model = parsed("""test (float[2] first, float[2, 4] a, float[4, 2] b) => (float[2] last, float[2, 4] y) {
        last, y = Scan(first, a, b) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = body (float[2] state, float[2] p, float[2] q) => (float[2] next, float[2] seen) {
                product = Mul(state, p)
                next = Add(product, q)
                seen = Neg(next)
            }
        >
    }""")
    assert_agrees(model, {"first": noise(2), "a": noise(2, 4), "b": noise(4, 2)})


def test_loop_counts_are_limited(monkeypatch):
    monkeypatch.setattr(armpy.limits, "loop_iterations", 10)
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.loop_iterations"):
        run(parsed(WHILE), {"x": np.zeros(2, np.float32), "most": np.array(11)})
    assert len(run(parsed(WHILE), {"x": np.zeros(2, np.float32), "most": np.array(10)})[1]) == 10


def test_a_loop_that_cannot_end_is_refused_before_it_starts():
    model = parsed("""test (float[1] x) => (float[1] y) {
        y = Loop("", "", x) <body = body (int64 i, bool c, float[1] a) => (bool c2, float[1] b) {
            c2 = Identity(c)
            outside = Constant<value_ints = [5]>()
            b = Gather(a, outside)
        }>
    }""")
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.loop_iterations"):
        run(model, {"x": noise(1)})

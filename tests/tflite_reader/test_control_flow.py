"""Branches and loops over several runs, with the variables that they use."""

import numpy as np
import pytest
from tflite_reader.cases.control_flow import TRUTH, counted, graph, if_else, loop
from tflite_reader.cases.variables import assign, call_once, handle, read
from tflite_reader.oracle import assert_same_runs, run_armpy
from tflite_reader.writer import Op, Spec, Table, const, fed, feeds, write

import armpy_core as armpy

X = np.float32([1, 2, 3])


def load(model):
    return armpy.load(model, backends=["ref"])


def add_to(add, variable, x):
    old = Spec("float32", x.shape)
    add.ops.append(read(variable, old))
    add.ops.append(assign(variable, add("ADD", old, x)))
    return [old]


def test_a_variable_that_one_branch_assigns(backend):
    """The inner branch gets the handle as an argument, and the outer one makes its own."""

    def outer(add, x, twice):
        add.ops.append(total := handle("total"))

        def inner(add, x, given):
            return add_to(add, Op("", [], [given]), x)

        result = Spec("float32", (3,))
        add.ops.append(if_else(twice, [x, *total.outputs], [result], inner, lambda add, x, given: [x]))
        return add_to(add, total, result)

    total, result, after = handle("total"), Spec("float32", (3,)), Spec("float32", (3,))
    choice = if_else(fed(True), [fed(X), fed(True)], [result], outer, lambda add, x, _: [add("NEG", x)])
    model = write(call_once(total=const(10 * X)), total, choice, read(total, after), outputs=[result, after])
    flags = [(True, False), (False, True), (True, True), (False, False), (True, True)]
    assert_same_runs(model, [[np.array(a), X + i, np.array(b)] for i, (a, b) in enumerate(flags)], backend)


def test_what_cannot_run_is_named_even_in_a_branch_that_is_not_taken():
    op = if_else(
        const(False), [fed(X)], [Spec("float32")], lambda add, x: [add("FlexErf", x)], lambda add, x: [x]
    )
    with pytest.raises(armpy.UnsupportedError, match="Flex operator 'FlexErf'"):
        load(write(op))


def composite(x, body):
    options = Table("StableHLOCompositeOptions", DecompositionSubgraphIndex=body)
    return Op("STABLEHLO_COMPOSITE", [x], [Spec("float32")], options)


def test_a_subgraph_that_calls_itself_is_refused():
    with pytest.raises(armpy.UnsupportedError, match="call themselves"):
        load(write(composite(fed(X), 0)))


def test_subgraphs_that_multiply_their_calls_meet_the_limit(monkeypatch):
    body = graph(lambda add, x: [add("NEG", x)], fed(X))
    for _ in range(30):

        def twice(add, x, inner=body):
            add.ops.append(composite(x, inner))
            add.ops.append(composite(*add.ops[0].outputs, inner))
            return add.ops[1].outputs

        body = graph(twice, fed(X))
    monkeypatch.setattr(armpy.limits, "nodes", 100)
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.nodes"):
        load(write(composite(fed(X), body)))


def test_a_branch_that_does_not_fit_is_a_model_error():
    op = if_else(fed(True), [fed(X)], [Spec("float32")], lambda add, x: [x, x], lambda add, x: [x])
    with pytest.raises(armpy.ModelError, match="wrong number of outputs"):
        load(write(op))
    op.inputs.pop()
    with pytest.raises(armpy.ModelError, match="wrong number of inputs"):
        load(write(op))


@pytest.mark.parametrize("given", [const, fed])
def test_a_loop_that_assigns_a_variable(given, backend):
    def body(add, counter, x, total):
        add_to(add, Op("", [], [total]), x)
        return [add("SIN", x), total]

    total, after = handle("total"), Spec("float32", (3,))
    repeat = counted(given(3, np.int32), [fed(X), *total.outputs], body)
    model = write(call_once(total=const(10 * X)), total, repeat, read(Op("", [], repeat.outputs[3:]), after))
    runs = [[np.array(trips, np.int32), X * trips][given is const :] for trips in (2, 0, 5, 1)]
    assert_same_runs(model, runs, backend)


def test_a_loop_whose_condition_reads_a_variable():
    def is_low(add, x):
        add.ops += [total := handle("total"), read(total, value := Spec("float32"))]
        return [add("LESS", value, x, like=TRUTH)]

    def body(add, x):
        add.ops.append(total := handle("total"))
        add_to(add, total, const(1.5, np.float32))
        return [x]

    total, after = handle("total"), Spec("float32")
    ops = [
        call_once(total=const(0, np.float32)),
        total,
        loop([fed(0, np.float32)], is_low, body),
        read(total, after),
    ]
    assert_same_runs(write(*ops), [[np.array(x, np.float32)] for x in (4, 9, 2)], "ref")


def test_an_endless_loop_meets_the_limit(monkeypatch):
    monkeypatch.setattr(armpy.limits, "loop_iterations", 20)
    net = load(write(loop([fed(X, name="x")], lambda add, x: [const(True)], lambda add, x: [add("NEG", x)])))
    with pytest.raises(armpy.UnsupportedError, match=r"armpy\.limits\.loop_iterations"):
        net.run({"x": X})


def test_a_condition_must_be_one_boolean():
    with pytest.raises(armpy.ModelError, match=r"condition cannot be float32\[3\]"):
        load(write(loop([fed(X)], lambda add, x: [x], lambda add, x: [x])))


@pytest.mark.parametrize("given", [const, fed])
def test_a_loop_may_swap_its_values(given):
    """LiteRT copies one over the other."""
    op = counted(given(3, np.int32), [fed(X), fed(-X)], lambda add, i, x, y: [y, x])
    *_, first, second = run_armpy(write(op), list(feeds(op).values()), "ref")
    assert (first.tolist(), second.tolist()) == ([-1, -2, -3], [1, 2, 3])

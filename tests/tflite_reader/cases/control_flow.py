"""Operators that run other subgraphs."""

import numpy as np
from tflite_reader.writer import Graph, NewTable, Op, Spec, Table, const, fed, ints

TRUTH = Spec("bool")


def graph(make, *like):
    """`make(add, *inputs)` gives the outputs. `add(kind, *inputs, like=...)` gives an operator's result."""
    inputs, ops = [_alike(x) for x in like], []

    def add(kind, *operands, like=None, options=None):
        ops.append(Op(kind, [*operands], [_alike(like or operands[0])], options))
        return ops[-1].outputs[0]

    add.ops = ops
    return Graph(inputs, ops, make(add, *inputs))


def if_else(condition, arguments, results, then, otherwise):
    options = Table(
        "IfOptions", ThenSubgraphIndex=graph(then, *arguments), ElseSubgraphIndex=graph(otherwise, *arguments)
    )
    return Op("IF", [condition, *arguments], results, options)


def loop(arguments, test, body):
    options = Table(
        "WhileOptions", CondSubgraphIndex=graph(test, *arguments), BodySubgraphIndex=graph(body, *arguments)
    )
    return Op("WHILE", arguments, [_alike(x) for x in arguments], options)


def counted(limit, arguments, body):
    """`body(add, counter, *values)` gives the next values. The counter and the limit come before them."""

    def trip(add, counter, limit, *values):
        return [add("ADD", counter, ints(1)), limit, *body(add, counter, *values)]

    return loop([ints(0), limit, *arguments], lambda add, i, n, *_: [add("LESS", i, n, like=TRUTH)], trip)


def _alike(x):
    return Spec(x.dtype, x.shape, x.scale, x.zero, fields=x.fields)


def cases(draw):
    x, weights = draw.input("float32", (2, 3)), draw.weights("float32", (3, 3))

    def layer(add, x, weights):
        return [add("FULLY_CONNECTED", x, weights, None), x]

    def first_row(add, x, weights):
        return [
            add("SLICE", x, ints([0, 0]), ints([1, 3]), like=Spec("float32", (1, 3))),
            const([7], np.float32),
        ]

    def results():
        return [Spec("float32"), Spec("float32")]

    for given, condition in ((fed, True), (fed, [False]), (const, True)):
        yield "float32", if_else(given(condition), [x, weights], results(), layer, first_row)
    stored = draw.input("int8", (2, 3))
    result = Spec("int8", (2, 3), stored.scale, stored.zero)
    yield "int8", if_else(fed(True), [stored], [result], lambda add, x: [add("RELU", x)], lambda add, x: [x])
    for index in (0, 1, -4, 9):
        branches = [graph(lambda add, x, kind=kind: [add(kind, x)], x) for kind in ("NEG", "ABS", "SIN")]
        options = NewTable("StablehloCaseOptions", Branches=tuple(branches))
        yield "float32", Op("STABLEHLO_CASE", [fed(index, np.int32), x], [Spec("float32", (2, 3))], options)
    options = Table(
        "StableHLOCompositeOptions",
        Name="layer",
        DecompositionSubgraphIndex=graph(layer, x, weights),
        CompositeAttributes=b"",
    )
    yield "float32", Op("STABLEHLO_COMPOSITE", [x, weights], results(), options)
    for label, given, limit in (
        ("counted", const, 3),
        ("no-trip", const, 0),
        ("fed", fed, 3),
        ("fed", fed, 0),
    ):
        yield (
            label,
            counted(
                given(limit, np.int32),
                [x, weights],
                lambda add, i, x, w: [add("FULLY_CONNECTED", x, w, None), w],
            ),
        )
    yield (
        "crossing",
        counted(
            fed(3, np.int32),
            [x, draw.beside(x, x.shape)],
            lambda add, i, x, y: [add("NEG", y), add("SIN", x)],
        ),
    )
    yield "constant", counted(fed(2, np.int32), [x], lambda add, i, x: [const(np.ones(x.shape, "f"))])
    yield "int8", counted(fed(2, np.int32), [stored], lambda add, i, x: [add("ADD", x, x)])

    def is_small(add, x):
        total = add("SUM", add("ABS", x), ints([0, 1]), like=Spec("float32"))
        return [add("LESS", total, const(99, np.float32), like=TRUTH)]

    def doubled(add, x):
        return [add("CONCATENATION", x, add("NEG", x), options=Table("ConcatenationOptions"))]

    yield "growing", loop([x], is_small, doubled)

    def inner(add, i, x):
        add.ops.append(counted(i, [x], lambda add, j, x: [add("SIN", x)]))
        return add.ops[-1].outputs[2:]

    yield "nested", counted(ints(3), [x], inner)

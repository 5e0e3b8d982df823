"""Operators that run other subgraphs."""

import numpy as np
from tflite_reader.writer import Graph, NewTable, Op, Spec, Table, const, fed, ints


def graph(make, *like):
    """`make(add, *inputs)` gives the outputs. `add(kind, *inputs, like=...)` gives an operator's result."""
    inputs, ops = [Spec(x.dtype, x.shape, x.scale, x.zero, fields=x.fields) for x in like], []

    def add(kind, *operands, like=None, options=None):
        model = like or operands[0]
        ops.append(Op(kind, [*operands], [Spec(model.dtype, model.shape, model.scale, model.zero)], options))
        return ops[-1].outputs[0]

    add.ops = ops
    return Graph(inputs, ops, make(add, *inputs))


def if_else(condition, arguments, results, then, otherwise):
    options = Table(
        "IfOptions", ThenSubgraphIndex=graph(then, *arguments), ElseSubgraphIndex=graph(otherwise, *arguments)
    )
    return Op("IF", [condition, *arguments], results, options)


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

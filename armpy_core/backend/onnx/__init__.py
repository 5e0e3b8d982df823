"""Writes a graph as ONNX, which is what vendors' compilers read.

Each operator takes its usual ONNX form where that has the same meaning and ONNX Runtime has a kernel for the
type. Otherwise it is spelled out in operators of which both are true.
"""

from armpy_core.backend.onnx import (
    composites,
    elementwise,
    movement,
    products,
    quantized,
    recurrent,
    reductions,
    selection,
)
from armpy_core.backend.onnx.file import encode_model
from armpy_core.backend.onnx.writer import Rule, Writer
from armpy_core.graph import Graph

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **movement.RULES,
    **reductions.RULES,
    **selection.RULES,
    **products.RULES,
    **composites.RULES,
}


def to_onnx(graph: Graph, *, exact: bool = False) -> bytes:
    """An ONNX file of opset 18 with the graph's inputs and outputs, in their order and under their names.

    A quantized layer becomes a float operator between DequantizeLinear and QuantizeLinear, which its reader
    may round otherwise, and a recurrent layer of a usual kind stays whole. With `exact` both become the
    arithmetic that they stand for.
    """
    writer = Writer(RULES if exact else RULES | quantized.RULES | recurrent.RULES)
    inputs = {name: (writer.input(x), x.shape) for name, x in graph.inputs.items()}
    writer.write(graph.nodes)
    return encode_model(inputs, {name: (writer.get(y), y.shape) for name, y in graph.outputs.items()})

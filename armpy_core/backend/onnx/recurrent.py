"""Recurrent layers of the usual kinds, whole. The others are unrolled.

ONNX multiplies the input by weights first, which armpy has done already, so those are the identity. That
spreads a NaN over all units one step sooner.
"""

import numpy as np

from armpy_core.backend.onnx.movement import padded
from armpy_core.backend.onnx.values import Value, apply, int64s, literal, reshape
from armpy_core.backend.onnx.writer import Rule, Writer
from armpy_core.graph import Node
from armpy_core.ops.recurrent import SIGMOID, TANH

_ACTIVATIONS = {"rnn": (TANH,), "gru": (SIGMOID, TANH), "lstm": (SIGMOID, TANH, TANH)}
_DIRECTIONS = {(False,): "forward", (True,): "reverse", (False, True): "bidirectional"}
_DIRECTIONS_FIRST = (1, 0, 2)
# An infinity times the identity's zeros would be NaN. All gates are saturated long before this.
_LARGEST = 1e30


def _is_usual(node: Node, optional: tuple[object, ...]) -> bool:
    has_only_a_bias = node.op == "gru" and node.inputs[-1].dtype.kind == "f"
    return (
        node.output.dtype == np.float32
        and (not optional or has_only_a_bias)
        and node.attrs["reverse"] in _DIRECTIONS
        and all(each == _ACTIVATIONS[node.op] for each in node.attrs["activations"])
        and node.attrs["clip"] is None
        and node.attrs.get("cell_clip") is None
        and not node.attrs.get("input_forget")
    )


def _layer(w: Writer, node: Node) -> bool:
    state_count = 2 if node.op == "lstm" else 1
    (x, weights), states, optional = (
        node.inputs[:2],
        node.inputs[2:][:state_count],
        node.inputs[2:][state_count:],
    )
    if not _is_usual(node, optional):
        return False
    (steps, batch, directions, width), units = x.shape, weights.shape[1]
    driven = apply("Clip", reshape(w.get(x), [steps, batch, directions * width]), -_LARGEST, _LARGEST)
    identity = literal(np.eye(directions * width, dtype=np.float32).reshape(directions, width, -1))
    bias = padded(w.get(optional[0]), [(0, 0), (2 * width - units, 0)], 0) if optional else None
    initial = [w.get(state, _DIRECTIONS_FIRST) for state in states]
    attrs = {"direction": _DIRECTIONS[node.attrs["reverse"]], "hidden_size": units}
    attrs |= {"linear_before_reset": node.attrs["linear_before_reset"]} if node.op == "gru" else {}
    inputs = (driven, identity, w.get(weights, (0, 2, 1)), bias, None, *initial)
    layer = Value(x.dtype, node.op.upper(), inputs, attrs, outputs=1 + state_count)
    last_states = [apply("Unsqueeze", layer.output(1 + i), int64s([0])) for i in range(state_count)]
    w.put(node.output, apply("Concat", layer.output(0), *last_states, axis=0), (0, 2, 1, 3))
    return True


RULES: dict[str, Rule] = dict.fromkeys(_ACTIVATIONS, _layer)

"""The LSTM operators. What the core's `lstm` does not cover is unrolled over time."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor, is_float
from armpy_core.ops.recurrent import SIGMOID, Activation
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import insert_axis, move_axis, split
from armpy_core.readers.shared.recurrent import outputs_and_states
from armpy_core.readers.shared.sizes import require_steps
from armpy_core.readers.tflite.lstm_cells import Cell, FloatCell, Gate
from armpy_core.readers.tflite.lstm_integer_cells import Int8Cell, Int16Cell
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.recurrent import (
    CORE_ACTIVATIONS,
    both_ways,
    extended,
    one_step,
    over_time,
    state_for,
)
from armpy_core.readers.tflite.scattering import on_diagonal

_OUTPUT_STATE, _CELL_STATE = 18, 19
_PEEPHOLES = {"input": 9, "forget": 10, "output": 11}
_PROJECTION, _PROJECTION_BIAS = 16, 17
_INTEGER_CELLS: dict[str, type[Cell]] = {"int8": Int8Cell, "int16": Int16Cell}


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", updates=(_OUTPUT_STATE, _CELL_STATE))
def _sequence_lstm(b: Lowering, op: Operator, x: Tensor, *others: Tensor | None) -> list[Tensor]:
    return over_time(b, op, partial(_layer, b, op, _numbered(others)), x)


@builtin("LSTM", updates=(_OUTPUT_STATE, _CELL_STATE))
def _lstm(b: Lowering, op: Operator, x: Tensor, *others: Tensor | None) -> list[Tensor]:
    if op.options["KernelType"] or len(op.intermediates) > 5:
        raise UnsupportedError("an LSTM with the basic kernel, or with 8-bit gates")
    return one_step(b, partial(_layer, b, op, _numbered(others)), x)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", updates=(35, 36, 37, 38))
def _bidirectional_lstm(b: Lowering, op: Operator, x: Tensor, *others: Tensor | None) -> list[Tensor]:
    """After `x` come each direction's 17 weights, each one's 2 states, an auxiliary input and its weights."""
    require(len(others) == 47, "needs 48 inputs")
    layers = []
    for weights, states, auxiliary in ((0, 34, 39), (17, 36, 43)):
        inputs = _numbered((*others[weights : weights + 17], *others[states : states + 2]))
        for number in inputs.keys() & {1, 2, 3, 4}:
            inputs[number] = extended(b, inputs[number], others[auxiliary + number - 1])
        layers.append(partial(_layer, b, op, inputs))
    return both_ways(b, op, layers, x, others[38], weighs_it=others[40] is not None)


def _numbered(others: Sequence[Tensor | None]) -> dict[int, Tensor]:
    require(len(others) in (19, 23), "needs 20 or 24 inputs")
    inputs = {index: tensor for index, tensor in enumerate(others, start=1) if tensor is not None}
    require(_OUTPUT_STATE in inputs and _CELL_STATE in inputs, "needs an output state and a cell state")
    return inputs


def _layer(b: Lowering, op: Operator, inputs: dict[int, Tensor], x: Tensor) -> list[Tensor]:
    """The outputs and the last states. Time is the first axis."""
    kind = FloatCell if is_float(x.dtype) else _INTEGER_CELLS.get(x.dtype.name)
    if kind is None:
        raise UnsupportedError(f"an LSTM on {x.dtype}")
    gates, (steps, batch, _) = _gates(b, inputs), x.shape
    units, width = gates["output"].recurrent.shape
    output = state_for(b, inputs[_OUTPUT_STATE], batch, width)
    state = state_for(b, inputs[_CELL_STATE], batch, units)
    activation = CORE_ACTIVATIONS.get(op.options["FusedActivationFunction"])
    if activation and _PROJECTION not in inputs and all(_is_plain(gate, x) for gate in gates.values()):
        return _whole(b, op, gates, activation, x, [output, state])

    require_steps(steps, nodes_each=30)
    cell = kind(b, op, gates, inputs.get(_PROJECTION), inputs.get(_PROJECTION_BIAS))
    outputs = []
    for step in split(b, cell.weigh_inputs(x), [1] * steps, 0):
        output, state = cell.advance(drop_axes(b, step, [0]), output, state)
        outputs.append(insert_axis(b, output, 0))
    return [b.apply("concat", *outputs, axis=0), output, state]


def _is_plain(gate: Gate, x: Tensor) -> bool:
    """Whether it is all floats, and not layer-normalized."""
    parts = filter(None, (gate.weights, gate.recurrent, gate.bias, gate.peephole))
    return gate.gain is None and is_float(x.dtype) and all(part.dtype == x.dtype for part in parts)


def _whole(
    b: Lowering, op: Operator, gates: dict[str, Gate], activation: Activation, x: Tensor, states: list[Tensor]
) -> list[Tensor]:
    """The outputs and the last states, by one operator. Time is the first axis."""
    steps, units = x.shape[0], states[1].shape[1]

    def joined(field: str, names: Sequence[str] = ("input", "output", "forget", "cell")) -> Tensor:
        parts = {name: getattr(gate, field) or np.zeros(units, x.dtype) for name, gate in gates.items()}
        # 1 - sigmoid(x) is sigmoid(-x).
        chosen = [parts[name] if name in parts else b.neg(parts["forget"]) for name in names]
        return b.apply("concat", *chosen, axis=0)

    driven = b.add(b.matmul(x, move_axis(b, joined("weights"), 0, 1)), joined("bias"))
    peepholes = []
    if any(gate.peephole for gate in gates.values()):
        peepholes = [insert_axis(b, joined("peephole", ("input", "output", "forget")), 0)]
    rows = b.lstm(
        insert_axis(b, driven, 2),
        insert_axis(b, move_axis(b, joined("recurrent"), 0, 1), 0),
        *(insert_axis(b, state, 1) for state in states),
        *peepholes,
        activations=[[SIGMOID, activation, activation]],
        cell_clip=op.options["CellClip"] if op.options["CellClip"] > 0 else None,
    )
    return [drop_axes(b, y, [-2]) for y in outputs_and_states(b, rows, steps)]


def _gates(b: Lowering, inputs: dict[int, Tensor]) -> dict[str, Gate]:
    """Without weights for the input gate, it is one minus the forget gate."""
    gates = {}
    for number, name in enumerate(("input", "forget", "cell", "output")):
        if name == "input" and 1 not in inputs:
            continue
        require({1 + number, 5 + number, 12 + number} <= inputs.keys(), f"the {name} gate lacks weights")
        weights, recurrent, bias = inputs[1 + number], inputs[5 + number], inputs[12 + number]
        if recurrent.ndim == 1:
            recurrent = b.where(on_diagonal(b, recurrent.size, recurrent.size), recurrent, 0)
        fits = weights.ndim == recurrent.ndim == 2 and weights.shape[:1] == recurrent.shape[:1] == bias.shape
        require(fits, f"the weights and bias of the {name} gate do not fit each other")
        peephole = inputs.get(_PEEPHOLES.get(name, -1))
        gates[name] = Gate(number, weights, recurrent, bias, peephole, inputs.get(20 + number))
    return gates

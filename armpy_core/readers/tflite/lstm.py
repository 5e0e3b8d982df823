"""UNIDIRECTIONAL_SEQUENCE_LSTM. What the core's `lstm` does not cover is unrolled over time."""

from collections.abc import Sequence

import numpy as np
from tflite import ActivationFunctionType

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor, is_float
from armpy_core.ops.recurrent import SIGMOID, TANH, Activation
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import insert_axis, move_axis, split
from armpy_core.readers.shared.recurrent import outputs_and_states
from armpy_core.readers.shared.sizes import require_steps
from armpy_core.readers.tflite.lstm_cells import Cell, FloatCell, Gate, IntegerCell
from armpy_core.readers.tflite.operator import Operator, builtin

_OUTPUT_STATE, _CELL_STATE = 18, 19
_PEEPHOLES = {"input": 9, "forget": 10, "output": 11}
_ACTIVATIONS: dict[int, Activation] = {
    ActivationFunctionType.NONE: ("affine", 1.0, 0.0),
    ActivationFunctionType.RELU: ("relu", 0.0, 0.0),
    ActivationFunctionType.TANH: TANH,
}


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", updates=(_OUTPUT_STATE, _CELL_STATE))
def _lstm(b: Lowering, op: Operator, x: Tensor, *others: Tensor | None) -> list[Tensor]:
    require(len(others) in (19, 23), "needs 20 or 24 inputs")
    if op.options["DiagonalRecurrentTensors"]:
        raise UnsupportedError("an LSTM with diagonal recurrent weights")
    if not is_float(x.dtype) and x.dtype != np.int8:
        raise UnsupportedError(f"an LSTM on {x.dtype}")
    inputs = {index: tensor for index, tensor in enumerate(others, start=1) if tensor is not None}
    require(_OUTPUT_STATE in inputs and _CELL_STATE in inputs, "needs an output state and a cell state")
    require(x.ndim == 3, f"the sequence needs three axes, not {x.info}")
    time_axis = 0 if op.options["TimeMajor"] else 1
    steps, batch = x.shape[time_axis], x.shape[1 - time_axis]
    require(steps, "the sequence is empty")

    gates = _gates(inputs)
    units, width = gates["output"].recurrent.shape
    output = _state(b, inputs[_OUTPUT_STATE], batch, width)
    state = _state(b, inputs[_CELL_STATE], batch, units)
    activation = _ACTIVATIONS.get(op.options["FusedActivationFunction"])
    if activation and 16 not in inputs and all(_is_plain(gate, x) for gate in gates.values()):
        y, output, state = _whole(b, op, gates, activation, move_axis(b, x, time_axis, 0), [output, state])
        return [move_axis(b, y, 0, time_axis), output, state]

    require_steps(steps, nodes_each=30)
    kind = FloatCell if is_float(x.dtype) else IntegerCell
    cell: Cell = kind(b, op, gates, projection=inputs.get(16), projection_bias=inputs.get(17))
    outputs = []
    for step in split(b, cell.weigh_inputs(x), [1] * steps, time_axis):
        output, state = cell.advance(drop_axes(b, step, [time_axis]), output, state)
        outputs.append(b.reshape(output, shape=(*step.shape[:2], width)))
    return [b.apply("concat", *outputs, axis=time_axis), output, state]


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


def _gates(inputs: dict[int, Tensor]) -> dict[str, Gate]:
    """Without weights for the input gate, it is one minus the forget gate."""
    gates = {}
    for number, name in enumerate(("input", "forget", "cell", "output")):
        if name == "input" and 1 not in inputs:
            continue
        require({1 + number, 5 + number, 12 + number} <= inputs.keys(), f"the {name} gate lacks weights")
        weights, recurrent, bias = inputs[1 + number], inputs[5 + number], inputs[12 + number]
        fits = weights.ndim == recurrent.ndim == 2 and weights.shape[:1] == recurrent.shape[:1] == bias.shape
        require(fits, f"the weights and bias of the {name} gate do not fit each other")
        peephole = inputs.get(_PEEPHOLES.get(name, -1))
        gates[name] = Gate(number, weights, recurrent, bias, peephole, inputs.get(20 + number))
    return gates


def _state(b: Lowering, state: Tensor, batch: int, size: int) -> Tensor:
    """The file's one row of state serves every sequence of a larger batch."""
    return b.broadcast(b.reshape(state, shape=(-1, size)), shape=(batch, size))

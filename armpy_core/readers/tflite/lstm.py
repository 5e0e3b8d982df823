"""UNIDIRECTIONAL_SEQUENCE_LSTM, unrolled over time."""

import numpy as np

from armpy_core.errors import UnsupportedError
from armpy_core.graph import Tensor, is_float
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import split
from armpy_core.readers.shared.sizes import require_steps
from armpy_core.readers.tflite.lstm_cells import Cell, FloatCell, Gate, IntegerCell
from armpy_core.readers.tflite.operator import Operator, builtin

_OUTPUT_STATE, _CELL_STATE = 18, 19
_PEEPHOLES = {"input": 9, "forget": 10, "output": 11}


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
    require_steps(steps, nodes_each=30)

    gates = _gates(inputs)
    units, width = gates["output"].recurrent.shape
    output = _state(b, inputs[_OUTPUT_STATE], batch, width)
    state = _state(b, inputs[_CELL_STATE], batch, units)
    kind = FloatCell if is_float(x.dtype) else IntegerCell
    cell: Cell = kind(b, op, gates, projection=inputs.get(16), projection_bias=inputs.get(17))
    outputs = []
    for step in split(b, cell.weigh_inputs(x), [1] * steps, time_axis):
        output, state = cell.advance(drop_axes(b, step, [time_axis]), output, state)
        outputs.append(b.reshape(output, shape=(*step.shape[:2], width)))
    return [b.apply("concat", *outputs, axis=time_axis), output, state]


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

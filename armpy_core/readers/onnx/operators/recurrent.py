"""RNN, GRU and LSTM. The input's part of all steps is one matrix product, and the steps are unrolled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from armpy_core.errors import ModelError
from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import along, filled, one_of, stacked
from armpy_core.readers.onnx.operators.registry import lowering_of, operator
from armpy_core.readers.shared.arithmetic import clamp, drop_axes
from armpy_core.readers.shared.indexing import move_axis, slice_axes, split

_Activation: TypeAlias = Callable[[Tensor], Tensor]
_States: TypeAlias = list[Tensor]

# The operators that may be activations, and the attributes that each takes from the lists of values.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), ("alpha", "beta")),
}


@dataclass(frozen=True)
class _Direction:
    """What a step needs. `recurrence` is [hidden, gates * hidden], and `activations` clip their input."""

    index: int
    recurrence: Tensor
    recurrent_bias: Tensor | None
    activations: Sequence[_Activation]


def _part(b: Lowering, x: Tensor, index: int) -> Tensor:
    return drop_axes(b, slice_axes(b, x, {0: slice(index, index + 1)}), [0])


def _gates(b: Lowering, x: Tensor, count: int) -> list[Tensor]:
    return split(b, x, [x.shape[-1] // count] * count, -1)


def _activation(
    b: Lowering, name: str, values: dict[str, Iterator[float]], clip: float | None
) -> _Activation:
    known = {other.lower(): other for other in _ACTIVATIONS}
    name = known[one_of(name.lower(), known)]
    given = {key: value for key in _ACTIVATIONS[name] if (value := next(values[key], None)) is not None}
    alpha, beta = given.get("alpha", 1.0), given.get("beta", float(name == "ScaledTanh"))

    def activate(x: Tensor) -> Any:
        x = x if clip is None else clamp(b, x, -clip, clip)
        if name == "Affine":
            return b.add(b.mul(x, alpha), beta)
        if name == "ScaledTanh":
            return b.mul(b.tanh(b.mul(x, beta)), alpha)
        return lowering_of(name)(b, x, **given)

    return activate


def _recur(
    b: Lowering,
    step: Callable[[_Direction, Tensor, _States], _States],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    default_activations: Sequence[str],
    separate_bias: bool = False,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    """The hidden state of every step, and then each last state."""
    x, weights, recurrences, biases, lengths = inputs
    x = move_axis(b, x, layout, 0)
    steps, batch, _ = x.shape
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    directions, hidden = backward[one_of(direction, backward)], recurrences.shape[2]
    if weights.shape[0] != len(directions) or hidden_size not in (0, hidden):
        raise ModelError("the weights do not fit the direction and the hidden size")
    if lengths is not None:
        b.check_indices(lengths, 0, steps + 1)
    values = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    count = len(default_activations)
    names = activations or [*default_activations] * len(directions)
    require(len(names) >= count * len(directions), "there are too few activations")
    functions = [_activation(b, name, values, clip) for name in names]
    zeros = filled(b, (batch, hidden), 0, x.dtype)

    sequences, finals = [], []
    for index, reverse in enumerate(directions):
        driven = b.matmul(x, move_axis(b, _part(b, weights, index), 0, 1))
        recurrent_bias = None
        if biases is not None:
            input_bias, recurrent_bias = _gates(b, _part(b, biases, index), 2)
            driven = b.add(driven, input_bias if separate_bias else b.add(input_bias, recurrent_bias))
        recurrence = move_axis(b, _part(b, recurrences, index), 0, 1)
        own = _Direction(index, recurrence, recurrent_bias, functions[index * count :][:count])
        states = [
            zeros if state is None else _part(b, move_axis(b, state, layout, 0), index) for state in initial
        ]
        outputs = [zeros] * steps
        for time in reversed(range(steps)) if reverse else range(steps):
            new = step(own, _part(b, driven, time), states)
            outputs[time] = new[0]
            if lengths is not None:
                # Going backwards too, a sequence that has no such step keeps its state.
                running = partial(b.where, along(b, b.less(time, lengths), 0, 2))
                outputs[time], new = running(new[0], zeros), list(map(running, new, states))
            states = new
        sequences.append(stacked(b, outputs, 0) if steps else filled(b, (0, batch, hidden), 0, x.dtype))
        finals.append(states)
    y = stacked(b, sequences, 1)
    return [
        move_axis(b, y, 2, 0) if layout else y,
        *(stacked(b, state, layout) for state in zip(*finals, strict=True)),
    ]


@operator("RNN", since=7, passes_to=_recur)
def _rnn(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    def step(own: _Direction, driven: Tensor, states: _States) -> _States:
        return [own.activations[0](b.add(b.matmul(states[0], own.recurrence), driven))]

    return _recur(b, step, (x, weights, recurrences, biases, lengths), [initial_h], ["Tanh"], **attributes)


@operator("GRU", since=7, passes_to=_recur)
def _gru(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def step(own: _Direction, driven: Tensor, states: _States) -> _States:
        (h,), (gate, candidate) = states, own.activations
        x_update, x_reset, x_new = _gates(b, driven, 3)
        if linear_before_reset:
            carried = b.matmul(h, own.recurrence)
            carried = carried if own.recurrent_bias is None else b.add(carried, own.recurrent_bias)
            h_update, h_reset, h_new = _gates(b, carried, 3)
            h_new = b.mul(gate(b.add(x_reset, h_reset)), h_new)
        else:
            for_gates, for_new = split(b, own.recurrence, [2 * h.shape[1], h.shape[1]], -1)
            h_update, h_reset = _gates(b, b.matmul(h, for_gates), 2)
            h_new = b.matmul(b.mul(gate(b.add(x_reset, h_reset)), h), for_new)
        update = gate(b.add(x_update, h_update))
        return [b.add(b.mul(b.sub(1, update), candidate(b.add(x_new, h_new))), b.mul(update, h))]

    inputs = (x, weights, recurrences, biases, lengths)
    separate = bool(linear_before_reset)
    return _recur(b, step, inputs, [initial_h], ["Sigmoid", "Tanh"], separate_bias=separate, **attributes)


@operator("LSTM", since=7, passes_to=_recur)
def _lstm(
    b: Lowering,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def step(own: _Direction, driven: Tensor, states: _States) -> _States:
        (h, cell), (gate, candidate, squash) = states, own.activations
        *sums, new = _gates(b, b.add(b.matmul(h, own.recurrence), driven), 4)

        def opened(which: int, seen: Tensor) -> Tensor:
            """The gates are in the order input, output, forget."""
            if peepholes is None:
                return gate(sums[which])
            return gate(b.add(sums[which], b.mul(_gates(b, _part(b, peepholes, own.index), 3)[which], seen)))

        admitted = opened(0, cell)
        kept = b.sub(1, admitted) if input_forget else opened(2, cell)
        cell = b.add(b.mul(kept, cell), b.mul(admitted, candidate(new)))
        return [b.mul(opened(1, cell), squash(cell)), cell]

    inputs = (x, weights, recurrences, biases, lengths)
    return _recur(b, step, inputs, [initial_h, initial_c], ["Sigmoid", "Tanh", "Tanh"], **attributes)

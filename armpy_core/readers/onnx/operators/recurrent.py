"""RNN, GRU and LSTM. The input's part of all steps is one matrix product, and the rest is one operator."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Tensor
from armpy_core.ops.recurrent import Activation
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import filled, joined, one_of
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.indexing import move_axis, split
from armpy_core.readers.shared.recurrent import outputs_and_states

# Each activation's name in the core, and the defaults of what it takes from the lists of alphas and betas.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    **{name: (name, ()) for name in ("relu", "tanh", "sigmoid", "softsign", "softplus")},
    "leakyrelu": ("leaky_relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "affine": ("affine", (1.0, 0.0)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
}
_REVERSE = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activation(name: str, lists: Sequence[Iterator[float]]) -> Activation:
    name, defaults = _ACTIVATIONS[one_of(name.lower(), _ACTIVATIONS)]
    alpha, beta, *_ = *map(next, lists, defaults), 0.0, 0.0
    return name, alpha, beta


def _recur(
    b: Lowering,
    layer: Callable[..., Tensor],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    default_activations: Sequence[str],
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
    x, weights, recurrences, bias, extra, lengths = inputs
    x = move_axis(b, x, layout, 0)
    reverse = _REVERSE[one_of(direction, _REVERSE)]
    (steps, batch, _), (directions, width, depth), units = x.shape, weights.shape, recurrences.shape[2]
    if directions != len(reverse) or hidden_size not in (0, units):
        raise ModelError("the weights do not fit the direction and the hidden size")
    if lengths is not None:
        b.check_indices(lengths, 0, steps + 1)
        lengths = b.cast(lengths, dtype=np.int32)
    lists, count = [iter(activation_alpha), iter(activation_beta)], len(default_activations)
    functions = [_activation(name, lists) for name in activations or [*default_activations] * directions]
    require(len(functions) >= count * directions, "there are too few activations")

    driven = b.matmul(x, move_axis(b, b.reshape(weights, shape=(directions * width, depth)), 0, 1))
    driven = driven if bias is None else b.add(driven, b.reshape(bias, shape=[directions * width]))
    states = [
        filled(b, (batch, directions, units), 0, x.dtype) if state is None else move_axis(b, state, layout, 1)
        for state in initial
    ]
    rows = layer(
        b.reshape(driven, shape=(steps, batch, directions, width)),
        move_axis(b, recurrences, 1, 2),
        *states,
        *filter(None, [extra, lengths]),
        reverse=reverse,
        activations=[functions[index * count :][:count] for index in range(directions)],
        clip=clip,
    )
    y, *finals = outputs_and_states(b, rows, steps)
    return [move_axis(b, y, 1, 0 if layout else 2), *(move_axis(b, state, 1, layout) for state in finals)]


def _halves(b: Lowering, biases: Tensor) -> list[Tensor]:
    """Those of the input, and those of the hidden state."""
    return split(b, biases, [biases.shape[-1] // 2] * 2, -1)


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
    inputs = (x, weights, recurrences, biases and b.add(*_halves(b, biases)), None, lengths)
    return _recur(b, b.rnn, inputs, [initial_h], ["Tanh"], **attributes)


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
    bias, reset_bias = biases and b.add(*_halves(b, biases)), None
    if biases and bias and linear_before_reset:
        # The reset gate scales the hidden state's bias of the last gate, so that one stays apart.
        units = recurrences.shape[2]
        _, input_bias, _, reset_bias = split(b, biases, [2 * units, units] * 2, -1)
        bias = joined(b, [split(b, bias, [2 * units, units], -1)[0], input_bias], -1)
    layer = partial(b.gru, linear_before_reset=linear_before_reset)
    inputs = (x, weights, recurrences, bias, reset_bias, lengths)
    return _recur(b, layer, inputs, [initial_h], ["Sigmoid", "Tanh"], **attributes)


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
    layer = partial(b.lstm, input_forget=input_forget)
    inputs = (x, weights, recurrences, biases and b.add(*_halves(b, biases)), peepholes, lengths)
    return _recur(b, layer, inputs, [initial_h, initial_c], ["Sigmoid", "Tanh", "Tanh"], **attributes)

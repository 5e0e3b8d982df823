"""Recurrent layers, as a loop over the steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from armpy_core.backend import Array

_Function: TypeAlias = Callable[[Array], Array]

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "sigmoid": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "softsign": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "softplus": lambda x, alpha, beta: np.logaddexp(x, 0),
    "leaky_relu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "thresholded_relu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "scaled_tanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
}


def _clipped(x: Array, limit: float | None) -> Array:
    return x if limit is None else np.clip(x, -limit, limit)


def _activate(name: str, alpha: float, beta: float, clip: float | None, x: Array) -> Any:
    return _ACTIVATIONS[name](_clipped(x, clip), alpha, beta)


def _recur(
    step: Callable[..., list[Array]],
    state_count: int,
    *inputs: Array,
    reverse: Sequence[bool],
    activations: Sequence[Sequence[tuple[str, float, float]]],
    clip: float | None,
    **attrs: Any,
) -> Array:
    dtype, (steps, batch, *_) = inputs[0].dtype, inputs[0].shape
    lengths = inputs[-1] if inputs[-1].dtype.kind == "i" else np.full(batch, steps)
    x, weights, *rest = (np.asarray(a, np.promote_types(dtype, "f4")) for a in inputs if a.dtype.kind == "f")
    rows = np.empty((steps + state_count, *rest[0].shape), dtype)
    for index, backwards in enumerate(reverse):
        functions = [partial(_activate, *each, clip) for each in activations[index]]
        own_weights = np.ascontiguousarray(weights[index])
        states = [state[:, index] for state in rest[:state_count]]
        extra = [each[index] for each in rest[state_count:]]
        for time in reversed(range(steps)) if backwards else range(steps):
            new = step(functions, x[time, :, index], own_weights, *states, *extra, **attrs)
            running = (time < lengths)[:, None]
            rows[time, :, index] = np.where(running, new[0], 0)
            states = [np.where(running, *pair) for pair in zip(new, states, strict=True)]
        rows[steps:, :, index] = states
    return rows


def _rnn_step(functions: Sequence[_Function], x: Array, weights: Array, h: Array) -> list[Array]:
    return [functions[0](x + h @ weights)]


def _gru_step(
    functions: Sequence[_Function],
    x: Array,
    weights: Array,
    h: Array,
    bias: Array | float = 0,
    *,
    linear_before_reset: bool,
) -> list[Array]:
    (f, g), n = functions, 2 * h.shape[1]
    update, reset = np.split(f(x[:, :n] + h @ weights[:, :n]), 2, axis=1)
    carried = (
        reset * (h @ weights[:, n:] + bias) if linear_before_reset else (reset * h) @ weights[:, n:] + bias
    )
    return [(1 - update) * g(x[:, n:] + carried) + update * h]


def _lstm_step(
    functions: Sequence[_Function],
    x: Array,
    weights: Array,
    h: Array,
    cell: Array,
    peepholes: Array | None = None,
    *,
    input_forget: bool,
    cell_clip: float | None,
) -> list[Array]:
    (f, g, squash), (*sums, new) = functions, np.split(x + h @ weights, 4, axis=1)

    def gate(which: int, seen: Array) -> Array:
        return f(sums[which] if peepholes is None else sums[which] + np.split(peepholes, 3)[which] * seen)

    admitted = gate(0, cell)
    kept = 1 - admitted if input_forget else gate(2, cell)
    cell = _clipped(kept * cell + admitted * g(new), cell_clip)
    return [gate(1, cell) * squash(cell), cell]


LAYERS: dict[str, Callable[..., Array]] = {
    "rnn": partial(_recur, _rnn_step, 1),
    "gru": partial(_recur, _gru_step, 1),
    "lstm": partial(_recur, _lstm_step, 2),
}

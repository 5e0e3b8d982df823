"""Recurrent layers. A backend may take one whole, and is otherwise given its steps, one by one.

The product of a layer's input is no part of the operator, since all steps can share one `matmul`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from armpy_core.graph import Tensor, TensorInfo
from armpy_core.ops.registry import Inferred, define, require

if TYPE_CHECKING:
    from armpy_core.ops.builder import GraphBuilder

# A name, alpha and beta.
Activation: TypeAlias = tuple[str, float, float]
_Activations: TypeAlias = Sequence[Sequence[Activation]]

SIGMOID: Activation = ("sigmoid", 0.0, 0.0)
TANH: Activation = ("tanh", 0.0, 0.0)

_ACTIVATIONS: dict[str, Callable[[GraphBuilder, Tensor, float, float], Tensor]] = {
    "sigmoid": lambda b, x, alpha, beta: b.sigmoid(x),
    "tanh": lambda b, x, alpha, beta: b.tanh(x),
    "relu": lambda b, x, alpha, beta: b.maximum(x, 0),
    "softsign": lambda b, x, alpha, beta: b.div(x, b.add(b.abs(x), 1)),
    "softplus": lambda b, x, alpha, beta: b.add(b.maximum(x, 0), b.log1p(b.exp(b.neg(b.abs(x))))),
    "leaky_relu": lambda b, x, alpha, beta: b.where(b.less(x, 0), b.mul(x, alpha), x),
    "thresholded_relu": lambda b, x, alpha, beta: b.where(b.less(alpha, x), x, 0),
    "elu": lambda b, x, alpha, beta: b.where(b.less(x, 0), b.mul(b.expm1(x), alpha), x),
    "hard_sigmoid": lambda b, x, alpha, beta: b.minimum(b.maximum(b.add(b.mul(x, alpha), beta), 0), 1),
    "affine": lambda b, x, alpha, beta: b.add(b.mul(x, alpha), beta),
    "scaled_tanh": lambda b, x, alpha, beta: b.mul(b.tanh(b.mul(x, beta)), alpha),
}


class _Direction(NamedTuple):
    """What a step needs. `extra` is a GRU's bias or an LSTM's peepholes, and `activations` clip first."""

    weights: Tensor
    extra: Tensor | None
    activations: Sequence[Callable[[Tensor], Tensor]]


def _take(b: GraphBuilder, x: Tensor, axis: int, start: int, count: int) -> Tensor:
    if count == x.shape[axis]:
        return x
    starts, shape = [0] * x.ndim, list(x.shape)
    starts[axis], shape[axis] = start, count
    return b.slice(x, starts=starts, shape=shape)


def _pick(b: GraphBuilder, x: Tensor, axis: int, index: int) -> Tensor:
    return b.reshape(_take(b, x, axis, index, 1), shape=x.shape[:axis] + x.shape[axis + 1 :])


def _gates(b: GraphBuilder, x: Tensor, count: int) -> list[Tensor]:
    units = x.shape[-1] // count
    return [_take(b, x, -1, gate * units, units) for gate in range(count)]


def _joined(b: GraphBuilder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else b.apply("concat", *parts, axis=axis)


def _clipped(b: GraphBuilder, x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else b.minimum(b.maximum(x, -limit), limit)


def _activate(b: GraphBuilder, activation: Activation, clip: float | None, x: Tensor) -> Tensor:
    name, alpha, beta = activation
    return _ACTIVATIONS[name](b, _clipped(b, x, clip), alpha, beta)


def _unrolled(
    step: Callable[..., list[Tensor]],
    state_count: int,
    b: GraphBuilder,
    x: Tensor,
    weights: Tensor,
    *rest: Tensor,
    reverse: Sequence[bool],
    activations: _Activations,
    clip: float | None,
    **attrs: Any,
) -> Tensor:
    initial, optional = rest[:state_count], rest[state_count:]
    extra = next((each for each in optional if each.dtype.kind == "f"), None)
    lengths = next((each for each in optional if each.dtype.kind == "i"), None)
    (steps, batch, *_), units = x.shape, weights.shape[1]
    results = []
    for index, backwards in enumerate(reverse):
        functions = [partial(_activate, b, each, clip) for each in activations[index]]
        own = _Direction(_pick(b, weights, 0, index), extra and _pick(b, extra, 0, index), functions)
        driven, states = _pick(b, x, 2, index), [_pick(b, state, 1, index) for state in initial]
        outputs = {}
        for time in reversed(range(steps)) if backwards else range(steps):
            new = step(b, own, _pick(b, driven, 0, time), *states, **attrs)
            outputs[time] = new[0]
            if lengths is not None:
                # Going backwards too, a sequence that has no such step keeps its state.
                running = partial(b.where, b.reshape(b.less(time, lengths), shape=(batch, 1)))
                outputs[time], new = running(new[0], 0), list(map(running, new, states))
            states = new
        rows = [*(outputs[time] for time in range(steps)), *states]
        results.append(_joined(b, [b.reshape(row, shape=(1, batch, 1, units)) for row in rows], 0))
    return _joined(b, results, 2)


def _layer(
    x: TensorInfo,
    weights: TensorInfo,
    states: Sequence[TensorInfo],
    optional: Sequence[TensorInfo],
    gates: int,
    extra_rows: int,
    defaults: Sequence[Activation],
    reverse: Sequence[bool],
    activations: _Activations | None,
    clip: float | None,
) -> Inferred:
    """The shape rule that all three share. The optional float input has `extra_rows` times the units."""
    require(len(x.shape) == 4 and len(weights.shape) == 3, "wrong rank")
    (steps, batch, directions, width), units = x.shape, weights.shape[1]
    require(weights.shape == (directions, units, width) and width == gates * units, "the weights do not fit")
    require(all(state.shape == (batch, directions, units) for state in states), "a state does not fit")
    floats = list(optional)
    if floats and floats[-1].dtype.kind == "i":
        lengths = floats.pop()
        require(lengths.shape == (batch,) and lengths.dtype == "int32", "needs one int32 length a sequence")
    require(len(floats) <= bool(extra_rows), "too many inputs")
    require(all(each.shape == (directions, extra_rows * units) for each in floats), "an input does not fit")
    same = all(each.dtype == x.dtype for each in (weights, *states, *floats))
    require(same and x.dtype.kind == "f", "needs floats of one type")
    functions = tuple(
        tuple((name, float(alpha), float(beta)) for name, alpha, beta in own)
        for own in activations or [defaults] * directions
    )
    require(directions in (1, 2), "needs one or two directions")
    require(len(reverse) == len(functions) == directions, "each direction needs its own attributes")
    require(all(len(own) == len(defaults) for own in functions), "wrong number of activations")
    require(all(name in _ACTIVATIONS for own in functions for name, *_ in own), "unknown activation")
    attrs = {"reverse": tuple(map(bool, reverse)), "activations": functions, "clip": _limit(clip)}
    return TensorInfo((steps + len(states), batch, directions, units), x.dtype), attrs


def _limit(value: float | None) -> float | None:
    return None if value is None else float(value)


def _rnn_step(b: GraphBuilder, own: _Direction, x: Tensor, h: Tensor) -> list[Tensor]:
    return [own.activations[0](b.add(b.matmul(h, own.weights), x))]


@define("rnn", decompose=partial(_unrolled, _rnn_step, 1), since=2)
def _rnn(
    x: TensorInfo,
    weights: TensorInfo,
    h: TensorInfo,
    *lengths: TensorInfo,
    reverse: Sequence[bool] = (False,),
    activations: _Activations | None = None,
    clip: float | None = None,
) -> Inferred:
    """Of `x`, `weights`, `h` and optional lengths: each step is `h = f(x + h @ weights)`. The activation
    is by default tanh.
    """
    return _layer(x, weights, [h], lengths, 1, 0, [TANH], reverse, activations, clip)


def _gru_step(
    b: GraphBuilder, own: _Direction, x: Tensor, h: Tensor, *, linear_before_reset: bool
) -> list[Tensor]:
    (gate, candidate), units = own.activations, h.shape[1]
    x_update, x_reset, x_new = _gates(b, x, 3)

    def biased(y: Tensor) -> Tensor:
        return y if own.extra is None else b.add(y, own.extra)

    if linear_before_reset:
        h_update, h_reset, h_new = _gates(b, b.matmul(h, own.weights), 3)
        h_new = b.mul(gate(b.add(x_reset, h_reset)), biased(h_new))
    else:
        h_update, h_reset = _gates(b, b.matmul(h, _take(b, own.weights, 1, 0, 2 * units)), 2)
        reset = b.mul(gate(b.add(x_reset, h_reset)), h)
        h_new = biased(b.matmul(reset, _take(b, own.weights, 1, 2 * units, units)))
    update = gate(b.add(x_update, h_update))
    return [b.add(b.mul(b.sub(1, update), candidate(b.add(x_new, h_new))), b.mul(update, h))]


@define("gru", decompose=partial(_unrolled, _gru_step, 1), since=2)
def _gru(
    x: TensorInfo,
    weights: TensorInfo,
    h: TensorInfo,
    *optional: TensorInfo,
    reverse: Sequence[bool] = (False,),
    activations: _Activations | None = None,
    clip: float | None = None,
    linear_before_reset: bool = False,
) -> Inferred:
    """Of `x`, `weights`, `h`, an optional bias [directions, units] and optional lengths. The gates are z,
    r and n. z and r are `f(x + h @ weights)`, and n is `g(x + (r * h) @ weights + bias)`, or with
    `linear_before_reset` `g(x + r * (h @ weights + bias))`. Then `h = (1 - z) * n + z * h`. The activations
    are by default sigmoid and tanh.
    """
    output, attrs = _layer(x, weights, [h], optional, 3, 1, [SIGMOID, TANH], reverse, activations, clip)
    return output, attrs | {"linear_before_reset": bool(linear_before_reset)}


def _lstm_step(
    b: GraphBuilder,
    own: _Direction,
    x: Tensor,
    h: Tensor,
    cell: Tensor,
    *,
    input_forget: bool,
    cell_clip: float | None,
) -> list[Tensor]:
    gate, candidate, squash = own.activations
    *sums, new = _gates(b, b.add(b.matmul(h, own.weights), x), 4)

    def opened(which: int, seen: Tensor) -> Tensor:
        if own.extra is None:
            return gate(sums[which])
        return gate(b.add(sums[which], b.mul(_gates(b, own.extra, 3)[which], seen)))

    admitted = opened(0, cell)
    kept = b.sub(1, admitted) if input_forget else opened(2, cell)
    cell = _clipped(b, b.add(b.mul(kept, cell), b.mul(admitted, candidate(new))), cell_clip)
    return [b.mul(opened(1, cell), squash(cell)), cell]


@define("lstm", decompose=partial(_unrolled, _lstm_step, 2), since=2)
def _lstm(
    x: TensorInfo,
    weights: TensorInfo,
    h: TensorInfo,
    cell: TensorInfo,
    *optional: TensorInfo,
    reverse: Sequence[bool] = (False,),
    activations: _Activations | None = None,
    clip: float | None = None,
    input_forget: bool = False,
    cell_clip: float | None = None,
) -> Inferred:
    """Of `x`, `weights`, `h`, `cell`, optional peepholes [directions, 3 * units] and optional lengths. The
    gates are i, o, k and n. The first three are `f(x + h @ weights + peepholes * cell)`, of which o sees
    the new cell, and with `input_forget` k is `1 - i`. n is `g(x + h @ weights)`. Then
    `cell = k * cell + i * n`, limited to `cell_clip`, and `h = o * s(cell)`. The activations are by default
    sigmoid, tanh and tanh.
    """
    defaults = [SIGMOID, TANH, TANH]
    output, attrs = _layer(x, weights, [h, cell], optional, 4, 3, defaults, reverse, activations, clip)
    return output, attrs | {"input_forget": bool(input_forget), "cell_clip": _limit(cell_clip)}

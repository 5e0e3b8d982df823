"""Operators that combine the elements along axes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from armpy_core.graph import Tensor
from armpy_core.ops.registry import axis_of
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.common import as_float, axes_of, widened
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import pad_axis, slice_axes
from armpy_core.readers.shared.values import Ints, scalar_of

_Formula = Callable[[Lowering, Tensor, Sequence[int]], Tensor]


def _reduction(name: str, formula: _Formula) -> None:
    @operator(name)
    def lower(
        b: Lowering, x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = [] if axes is None else axes_of(b, axes, x.ndim)
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        y = b.cast(formula(b, b.cast(x, dtype=np.uint8) if x.dtype == np.bool_ else x, chosen), dtype=x.dtype)
        return y if keepdims else drop_axes(b, y, chosen)


def _over(b: Lowering, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    return b.apply(op, x, axes=axes) if axes else x


def _primitive(op: str) -> _Formula:
    return lambda b, x, axes: _over(b, op, x, axes)


def _mean(b: Lowering, x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.dtype.kind == "f":
        return _over(b, "reduce_mean", x, axes)
    total = _over(b, "reduce_sum", b.cast(x, dtype=f"{x.dtype.kind}8"), axes)
    return b.div(total, math.prod(x.shape[axis] for axis in axes))


def sum_of_squares(b: Lowering, x: Tensor, axes: Sequence[int]) -> Tensor:
    x = widened(b, x)
    return _over(b, "reduce_sum", b.mul(x, x), axes)


def _log_sum_exp(b: Lowering, x: Tensor, axes: Sequence[int]) -> Tensor:
    x = as_float(b, x)
    peak = _over(b, "reduce_max", x, axes)
    peak = b.where(b.less(b.abs(peak), math.inf), peak, 0)
    return b.add(b.log(_over(b, "reduce_sum", b.exp(b.sub(x, peak)), axes)), peak)


for _name in ("Sum", "Prod", "Max", "Min"):
    _reduction(f"Reduce{_name}", _primitive(f"reduce_{_name.lower()}"))
_reduction("ReduceMean", _mean)
_reduction("ReduceSumSquare", sum_of_squares)
_reduction("ReduceL1", lambda b, x, axes: _over(b, "reduce_sum", b.abs(x), axes))
_reduction("ReduceL2", lambda b, x, axes: b.sqrt(sum_of_squares(b, as_float(b, x), axes)))
_reduction("ReduceLogSum", lambda b, x, axes: b.log(_over(b, "reduce_sum", as_float(b, x), axes)))
_reduction("ReduceLogSumExp", _log_sum_exp)


def _flip(b: Lowering, x: Tensor, axis: int) -> Tensor:
    return slice_axes(b, x, {axis: slice(None, None, -1)})


def _position(op: str) -> Callable[..., Tensor]:
    def lower(
        b: Lowering, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        if select_last_index:
            from_end = b.apply(op, _flip(b, x, axis), axis=axis)
            y = b.sub(x.shape[axis] - 1, from_end)
        else:
            y = b.apply(op, x, axis=axis)
        return y if keepdims else drop_axes(b, y, [axis])

    return lower


operator("ArgMax")(_position("argmax"))
operator("ArgMin")(_position("argmin"))


def _shift(b: Lowering, x: Tensor, axis: int, distance: int, fill: int) -> Tensor:
    return slice_axes(b, pad_axis(b, x, axis, (distance, 0), fill), {axis: slice(x.shape[axis])})


def _running_product(b: Lowering, x: Tensor, axis: int) -> Tensor:
    """Each step doubles the number of factors that an element holds."""
    y = widened(b, x)
    for power in range(max(0, x.shape[axis] - 1).bit_length()):
        y = b.mul(y, _shift(b, y, axis, 1 << power, 1))
    return b.cast(y, dtype=x.dtype)


def _cumulative(running: Callable[[Lowering, Tensor, int], Tensor], neutral: int) -> Callable[..., Tensor]:
    def lower(b: Lowering, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        chosen = axis_of(scalar_of(b, axis), x.ndim)
        x = _flip(b, x, chosen) if reverse else x
        y = running(b, _shift(b, x, chosen, 1, neutral) if exclusive else x, chosen)
        return _flip(b, y, chosen) if reverse else y

    return lower


operator("CumSum")(_cumulative(lambda b, x, axis: b.cumsum(x, axis=axis), 0))
operator("CumProd")(_cumulative(_running_product, 1))

"""Small formulas over the elementwise and reducing primitives."""

import math
from collections.abc import Sequence

from armpy_core.graph import Tensor
from armpy_core.ops import GraphBuilder
from armpy_core.ops.formulas import clamp as clamp
from armpy_core.ops.formulas import leaky_relu as leaky_relu
from armpy_core.ops.registry import axis_of


def floor_mod(b: GraphBuilder, x: Tensor, divisor: Tensor) -> Tensor:
    """The remainder with the sign of the divisor."""
    remainder = b.rem(x, divisor)
    if x.dtype.kind == "u":
        return remainder
    signs_differ = b.less(b.mul(b.sign(remainder), b.sign(divisor)), 0)
    return b.where(signs_differ, b.add(remainder, divisor), remainder)


def log_softmax(b: GraphBuilder, x: Tensor, axis: int) -> Tensor:
    shifted = b.sub(x, b.reduce_max(x, axes=[axis]))
    # The largest element adds exactly 1 to the sum. Leaving that out keeps the digits of all the others.
    is_peak = b.equal(shifted, 0)
    others = b.reduce_sum(b.where(is_peak, 0, b.exp(shifted)), axes=[axis])
    ties = b.sub(b.reduce_sum(b.cast(is_peak, dtype=x.dtype), axes=[axis]), 1)
    return b.sub(shifted, b.log1p(b.add(others, ties)))


def drop_axes(b: GraphBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Remove axes of size 1, such as a reduction leaves."""
    dropped = {axis_of(axis, x.ndim) for axis in axes}
    return b.reshape(x, shape=[size for axis, size in enumerate(x.shape) if axis not in dropped])


def atan2(b: GraphBuilder, y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point (x, y), as C gives it: the sign of a zero counts."""

    def is_negative(value: Tensor) -> Tensor:
        return b.less(b.where(b.equal(value, 0), b.div(1, value), value), 0)

    rise, run = b.abs(y), b.abs(x)
    slope = b.where(b.equal(rise, run), b.sign(rise), b.div(rise, run))
    angle = b.where(is_negative(x), b.sub(math.pi, b.atan(slope)), b.atan(slope))
    return b.where(is_negative(y), b.neg(angle), angle)

"""Short formulas that both decompositions and readers are written with."""

from armpy_core.graph import Tensor
from armpy_core.ops.builder import GraphBuilder, Operand


def clamp(b: GraphBuilder, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else b.maximum(x, low)
    return x if high is None else b.minimum(x, high)


def leaky_relu(b: GraphBuilder, x: Tensor, slope: Operand) -> Tensor:
    return b.where(b.less(x, 0), b.mul(x, slope), x)

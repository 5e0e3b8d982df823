"""Recovers the value of atan2 at the origin, which exporters lose by spelling it `atan(y / x)`."""

import math

from armpy_core.graph import Node, Tensor
from armpy_core.passes.rewriter import Rewriter, either_order, rule, scalar


def _is_half_turn_from(b: Rewriter, tensor: Tensor, op: str, angle: Tensor) -> bool:
    node = b.made_by(tensor, op)
    for x, turn in either_order(node.inputs) if node else ():
        # The tolerance is for a float16 pi.
        if x is angle and math.isclose(scalar(turn) or 0, math.pi, rel_tol=1e-3):
            return True
    return False


@rule("where")
def _atan2_of_the_origin(b: Rewriter, node: Node) -> Tensor | None:
    """PyTorch writes atan2 as `where(x < 0, where(y > 0, a + pi, a - pi), a)`, with `a = atan(y / x)`.

    That is NaN at the origin, where atan2 is 0. A spectrum meets the origin or misses it by rounding alone.
    """
    is_left, corrected, angle = node.inputs
    atan, left, halves = b.made_by(angle, "atan"), b.made_by(is_left, "less"), b.made_by(corrected, "where")
    slope = b.made_by(atan.inputs[0], "div") if atan else None
    upper = b.made_by(halves.inputs[0], "less", "less_equal") if halves else None
    if not (slope and left and halves and upper):
        return None
    y, x = slope.inputs
    compares = left.inputs[0] is x and upper.inputs[1] is y
    with_zero = scalar(left.inputs[1]) == 0 == scalar(upper.inputs[0])
    turns = zip(halves.inputs[1:], ("add", "sub"), strict=True)
    if not (compares and with_zero and all(_is_half_turn_from(b, *turn, angle) for turn in turns)):
        return None
    return b.where(is_left, corrected, b.where(b.bit_and(b.equal(x, 0), b.equal(y, 0)), 0, angle))


RULES = (_atan2_of_the_origin,)

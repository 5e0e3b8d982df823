"""Computes small products of constants once, such as the network that makes a bias of relative positions."""

import numpy as np

from armpy_core.graph import Node, Tensor
from armpy_core.ops.folding import fold
from armpy_core.passes.rewriter import Rewriter, rule

_MOST_MULTIPLICATIONS = 1 << 26


@rule("matmul")
def _product_of_constants(b: Rewriter, node: Node) -> Tensor | None:
    (x, weights), y = node.inputs, node.output
    if not (x.is_constant and weights.is_constant and y.dtype == np.float32):
        return None
    is_small = y.size * x.shape[-1] <= _MOST_MULTIPLICATIONS
    return fold(node.op, node.inputs, node.attrs, y.info) if is_small else None


RULES = (_product_of_constants,)

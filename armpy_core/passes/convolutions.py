"""Folds a convolution's neighbours into its weights and attributes."""

import numpy as np

from armpy_core.graph import Node, Tensor, same_size
from armpy_core.ops.composites import activate
from armpy_core.passes.rewriter import Rewriter, either_order, rule


@rule("conv2d")
def _fold_zero_padding(b: Rewriter, node: Node) -> Tensor | None:
    pad = b.made_by(node.inputs[0], "pad")
    if not pad or pad.attrs["value"] != 0:
        return None
    batch, *outer, channels = pad.attrs["pads"]
    if any(batch + channels):
        return None
    pads = [(a + c, b + d) for (a, b), (c, d) in zip(outer, node.attrs["pads"], strict=True)]
    return b.apply("conv2d", pad.inputs[0], node.inputs[1], **{**node.attrs, "pads": pads})


@rule("batch_norm")
def _fold_batch_norm(b: Rewriter, node: Node) -> Tensor | None:
    x, mean, variance, gamma, beta = node.inputs
    # Scaled float16 weights could overflow.
    if x.dtype == np.float16 or node.attrs["axis"] != x.ndim - 1 or not b.is_private(x):
        return None
    if not all(parameter.is_constant for parameter in node.inputs[1:]):
        return None
    # A product of tokens is flattened to rows for BatchNorm1d.
    if (flat := b.made_by(x, "reshape")) and same_size(flat.inputs[0].shape[-1:], x.shape[-1:]):
        x = flat.inputs[0]
        if not b.is_private(x):
            return None
    if biased := b.made_by(x, "add"):
        for unbiased, bias in either_order(biased.inputs):
            if (
                bias.is_constant
                and bias.shape[-1:] == mean.shape == (bias.size,)
                and unbiased.shape == x.shape
            ):
                x, mean = unbiased, b.sub(mean, b.reshape(bias, shape=mean.shape))
    product = b.made_by(x, "conv2d", "matmul")
    if not (product and product.inputs[1].is_constant and b.is_private(x)):
        return None
    scale = b.div(gamma, b.sqrt(b.add(variance, node.attrs["epsilon"])))
    by_output = b.reshape(scale, shape=(-1, 1, 1, 1)) if product.op == "conv2d" else scale
    b._node_name = product.name
    y = b.apply(product.op, product.inputs[0], b.mul(product.inputs[1], by_output), **product.attrs)
    y = activate(b, b.add(y, b.sub(beta, b.mul(mean, scale))), node.attrs["activation"])
    return b.reshape(y, shape=node.output.shape)


RULES = (_fold_zero_padding, _fold_batch_norm)

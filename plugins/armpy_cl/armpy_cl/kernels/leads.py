"""What a tiled product may compute as it loads its left operand; see templates/lead.cl.j2."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Packed
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.codegen.views import VIEW_OPS
from armpy_cl.kernels import windows
from armpy_core.backend import Array, Node, Tensor, same_size

# Each work-group reads all the weights of a dense lead, which must take less than a launch.
_MOST_DENSE_WEIGHTS = 1 << 15
WIDEST_DENSE = 256
_MOST_TAPS = 25


class Form(NamedTuple):
    """What the template knows of a lead."""

    kind: str
    held: np.dtype[Any]
    is_kept: bool


class Lead(NamedTuple):
    """If it `is_kept`, its result is stored too, for other kernels."""

    region: Region
    is_kept: bool

    @staticmethod
    def of(region: Region, is_kept: bool) -> Lead | None:
        """None if `region` needs a kernel of its own."""
        lead = Lead(region, is_kept)
        return lead if lead.kind and lead.form.held.itemsize == 4 and lead.steps <= _MOST_TAPS else None

    @property
    def kind(self) -> str:
        op = self.region.op
        if op == "conv2d" and windows.is_depthwise(self.region.anchor):
            return "window"
        if op in ("conv2d", "matmul"):
            return "dense" if _is_small_dense(self.region.anchor) else ""
        return {"layer_norm": "normalization", None: "map"}.get(op, "")

    @property
    def form(self) -> Form:
        return Form(self.kind, ctype(self._computed.dtype).held, self.is_kept)

    @property
    def width(self) -> int:
        """It is computed in rows of this many elements."""
        return self._computed.shape[-1] if self._computed.ndim else 1

    @property
    def steps(self) -> int:
        """A measure of the work for one element: a window's taps, or a map's operators."""
        region = self.region
        if region.op:
            return region.anchor.inputs[1].size // self.width if self.kind == "window" else 1
        return max(sum(node.op not in (*VIEW_OPS, "cast") for node in region.producers.values()), 1)

    def define(self, kernel: Kernel, lanes: int) -> None:
        region = self.region
        node, result = region.anchor if region.op else None, region.output
        by_row = {"row": result.size // self.width, "k": self.width}
        kernel.enter(region)
        if node and self.kind == "dense":
            (x, weights), is_matmul = node.inputs, node.op == "matmul"
            kernel.sizes(lead_inner=x.size)
            kernel.reader("source", x, {"k": x.size}, 1)
            kernel.pointer("weights", Packed(weights, node.output.dtype, "dense", partial(_by_k, is_matmul)))
        elif node and self.kind == "window":
            x = node.inputs[0]
            windows.define_sizes(kernel, node)
            kernel.reader("source", x, dict(zip(("image", "y", "x", "c"), x.shape, strict=True)), lanes)
            kernel.pointer("weights", windows.packed_weights(node, self.width, shorts=False))
        elif node:
            kernel.scalar(np.array(node.attrs["epsilon"], np.float32), "epsilon")
            kernel.reader("source", node.inputs[0], by_row, lanes)
        kernel.converter("lead_result", node.output if node else None, result, by_row, lanes)
        if self.is_kept:
            kernel.pointer("a", result, writable=True)

    @property
    def _computed(self) -> Tensor:
        return self.region.anchor.output if self.region.op else self.region.output


def _is_small_dense(node: Node) -> bool:
    """A layer of one row, as in the middle of a squeeze-and-excite block."""
    (x, weights), y = node.inputs, node.output
    is_one_row = same_size((x.size, y.size), (x.shape[-1], y.shape[-1])) and same_size(
        weights.size, x.size * y.size
    )
    if not (is_one_row and weights.is_constant and y.dtype == np.float32):
        return False
    is_padded = any(map(any, node.attrs.get("pads", ())))
    return not is_padded and weights.size <= _MOST_DENSE_WEIGHTS and y.size <= WIDEST_DENSE


def _by_k(is_matmul: bool, weights: Array) -> Array:
    return weights if is_matmul else weights.reshape(len(weights), -1).T

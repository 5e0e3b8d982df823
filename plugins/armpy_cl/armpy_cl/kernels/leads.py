"""What a tiled product may compute as it loads its left operand; see templates/lead.cl.j2."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.codegen.views import VIEW_OPS
from armpy_cl.kernels import windows
from armpy_core.backend import Tensor

# By the anchor of a lead's region.
_KINDS = {"conv2d": "window", "layer_norm": "normalization", None: "map"}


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
        if region.op not in _KINDS or lead.form.held.itemsize != 4:
            return None
        if region.op == "conv2d" and not windows.is_depthwise(region.anchor):
            return None
        return lead if lead.steps <= windows.MOST_UNROLLED_TAPS else None

    @property
    def form(self) -> Form:
        return Form(_KINDS[self.region.op], ctype(self._computed.dtype).held, self.is_kept)

    @property
    def width(self) -> int:
        """It is computed in rows of this many elements."""
        return self._computed.shape[-1] if self._computed.ndim else 1

    @property
    def steps(self) -> int:
        """A measure of the work for one element: a window's taps, or a map's operators."""
        region = self.region
        if region.op:
            return region.anchor.inputs[1].size // self.width if region.op == "conv2d" else 1
        return max(sum(node.op not in (*VIEW_OPS, "cast") for node in region.producers.values()), 1)

    def define(self, kernel: Kernel, lanes: int) -> None:
        region = self.region
        node, result = region.anchor if region.op else None, region.output
        by_row = {"row": result.size // self.width, "k": self.width}
        kernel.enter(region)
        if node and node.op == "conv2d":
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

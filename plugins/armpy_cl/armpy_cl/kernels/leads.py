"""What a tiled product may compute as it loads its left operand; see templates/lead.cl.j2."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels import windows


class Form(NamedTuple):
    """What the template knows of a lead. A layer normalization has no taps."""

    taps: int
    held: np.dtype[Any]
    is_kept: bool


class Lead(NamedTuple):
    """If it `is_kept`, its result is stored too, for other kernels."""

    region: Region
    is_kept: bool

    @property
    def form(self) -> Form:
        node = self.region.anchor
        taps = node.inputs[1].size // node.output.shape[-1] if node.op == "conv2d" else 0
        return Form(taps, ctype(node.output.dtype).held, self.is_kept)

    @property
    def name(self) -> str:
        """For tuning."""
        return f"a window of {self.form.taps}" if self.form.taps else "a normalization"

    def can_give(self, width: int, lanes: int) -> bool:
        """Whether its result can be computed in rows of `width`, `lanes` elements at a time."""
        node, (taps, held, _) = self.region.anchor, self.form
        is_window = node.op == "conv2d" and windows.is_depthwise(node) and taps <= windows.MOST_UNROLLED_TAPS
        fits = node.output.shape[-1] == width and width % lanes == 0 and held.itemsize == 4
        return fits and (is_window or node.op == "layer_norm")

    def define(self, kernel: Kernel, lanes: int) -> None:
        node, result = self.region.anchor, self.region.output
        x, width = node.inputs[0], node.output.shape[-1]
        by_row = {"row": result.size // width, "k": width}
        kernel.enter(self.region)
        if self.form.taps:
            windows.define_sizes(kernel, node)
            kernel.reader("source", x, dict(zip(("image", "y", "x", "c"), x.shape, strict=True)), lanes)
            kernel.pointer("weights", windows.packed_weights(node, width, shorts=False))
        else:
            kernel.scalar(np.array(node.attrs["epsilon"], np.float32), "epsilon")
            kernel.reader("source", x, by_row, lanes)
        kernel.converter("lead_result", node.output, result, by_row, lanes)
        if self.is_kept:
            kernel.pointer("a", result, writable=True)

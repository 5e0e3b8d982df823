"""What the kernels of block_matmul have in common, as templates/blocks.cl.j2 describes it."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Packed
from armpy_cl.codegen.region import Region
from armpy_cl.target import ceil_div, ceil_power_of_two
from armpy_core import TensorInfo
from armpy_core.backend import Array, Tensor, same_size, typical_size


class BlockProduct:
    """A region's block_matmul, with weights in panels of `panel` columns and units of up to `most_words`."""

    def __init__(self, region: Region, panel: int, most_words: int) -> None:
        self.region, self.node, self.panel = region, region.anchor, panel
        self.x, steps, self._scales, *self._zeros = self.node.inputs
        self.bits: int = self.node.attrs["bits"]
        self.rows, self.inner = math.prod(self.x.shape[:-1]), int(self.x.shape[-1])
        self.columns, self.block_count, block_bytes = steps.shape
        self.block, self.words = block_bytes * 8 // self.bits, math.gcd(block_bytes // 4, most_words)
        self.unit, self.padded = self.words * 32 // self.bits, self.block_count * self.block
        self.panels = ceil_div(self.columns, panel)
        self._mean = next((node for node in region.producers.values() if node.op == "reduce_mean"), None)

    @property
    def name(self) -> str:
        rows, activations = ceil_power_of_two(typical_size(self.rows)), self.node.attrs["activation_bits"]
        blocks = f"{self.block_count}x{self.block} of {self.bits} by {activations} bits"
        return f"block product {rows}x{self.columns} over {blocks}"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    def scratch(self, width: int, dtype: Any) -> Tensor:
        return Tensor(TensorInfo((self.rows, width), dtype))

    def kernel(self, x_lanes: int = 0, out_lanes: int = 0) -> tuple[Kernel, dict[str, Hashable]]:
        """A kernel and its settings. It reads x if it has `x_lanes`, and multiplies if it has `out_lanes`."""
        kernel = Kernel(self.region)
        kernel.sizes(True, inner=self.inner, columns=self.columns, panels=self.panels)
        kernel.sizes(rows=self.rows)
        x_lanes, out_lanes = (
            1 if lanes and size % lanes else lanes
            for lanes, size in ((x_lanes, self.inner), (out_lanes, self.columns))
        )
        if x_lanes:
            self._define_x(kernel, x_lanes)
        if out_lanes:
            self._define_weights(kernel)
            coordinates = {"row": self.rows, "col": self.columns}
            kernel.writer("finish", self.node.output, self.region.output, coordinates, out_lanes)
        names = ("bits", "block", "block_count", "panel", "unit", "words")
        return kernel, {
            **{name: getattr(self, name) for name in names},
            "x_lanes": x_lanes,
            "out_lanes": out_lanes,
            "normalizes": bool(self._mean),
            "x_type": self.x.dtype,
            "scale_type": self._scales.dtype,
            "zero_type": self._zeros[0].dtype if self._zeros else None,
        }

    def _define_x(self, kernel: Kernel, lanes: int) -> None:
        by_row = {"row": self.rows, "k": self.inner}
        if not self._mean:
            return kernel.reader("source", self.x, by_row, lanes)
        root = self._mean.output
        for node in self.region.producers.values():
            if root in node.inputs and same_size(node.output.size, root.size):
                root = node.output
        kernel.reader("term", self._mean.inputs[0], by_row, lanes)
        kernel.converter("root_of", self._mean.output, root, {"row": self.rows}, 1)
        return kernel.converter("source", root, self.x, by_row, lanes)

    def _define_weights(self, kernel: Kernel) -> None:
        panel, words, uint = self.panel, self.words, np.dtype(np.uint32)
        pack = partial(_pack_steps, panel, words)
        kernel.pointer("steps", Packed(self.node.inputs[1], uint, ("panels", panel, words), pack))
        for name, x in zip(("scales", "zeros"), (self._scales, *self._zeros), strict=False):
            kernel.pointer(name, Packed(x, x.dtype, ("panels", panel), partial(_in_panels, panel)))


def _pack_steps(panel: int, words: int, steps: Array) -> Array:
    return _in_panels(panel, np.ascontiguousarray(steps).view(np.uint32).reshape(len(steps), -1, words))


def _in_panels(panel: int, x: Array) -> Array:
    if missing := -len(x) % panel:
        x = np.concatenate([x, np.zeros((missing, *x.shape[1:]), x.dtype)])
    return x.reshape(-1, panel, *x.shape[1:]).swapaxes(1, 2)

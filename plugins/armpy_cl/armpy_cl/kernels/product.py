"""What matmul and convolution have in common, as templates/product.cl.j2 describes it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.codegen.views import View
from armpy_cl.kernels.leads import Lead
from armpy_cl.sizes import is_multiple
from armpy_cl.target import Target, ceil_div, ceil_power_of_two
from armpy_core import TensorInfo
from armpy_core.backend import Array, Tensor, same_size, typical_size


@dataclass(frozen=True)
class Left:
    """Element (z, row, channel) is at `batch` of z, plus each of the others times its stride."""

    memory: Tensor
    batch: View
    row: int
    channel: int


@dataclass(frozen=True)
class Right:
    """`count` matrices, of which `batch` picks one for each z.

    A constant's value becomes [count, k, col] by `matrices`, which `form` names. Any other tensor is read at
    `index` of the same coordinates.
    """

    tensor: Tensor
    count: int
    batch: View
    index: View
    matrices: Callable[[Array], Array]
    form: Hashable


@dataclass(frozen=True)
class Product:
    """The region's expression turns `sums` into its output, in which (z, row, col) is at `index`.

    `window` has a convolution's further sizes, by their names in the templates. With a `lead`, A is not
    read from memory but computed.
    """

    region: Region
    sums: Tensor
    output: Tensor
    index: View | None
    batch: int
    rows: int
    columns: int
    channels: int
    a: Left
    b: Right
    window: Mapping[str, int] | None = None
    lead: Lead | None = None

    @property
    def inner(self) -> int:
        """The length of each sum."""
        return self.channels * (
            self.window["window_height"] * self.window["window_width"] if self.window else 1
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """What sums are held in."""
        return ctype(self.sums.dtype).held

    @property
    def name(self) -> str:
        """The problem, for tuning. Similar numbers of rows share a name."""
        batch, rows, columns, channels = map(
            typical_size, (self.batch, self.rows, self.columns, self.channels)
        )
        outer, inner = (
            f"{batch}x{ceil_power_of_two(rows)}x{columns}",
            f"{typical_size(self.inner) // channels}x{channels}",
        )
        after = f" after a {self.lead.form.kind} of {self.lead.steps}" if self.lead else ""
        return f"product {self.a.memory.dtype} {outer} over {inner}{after}"

    def is_aligned(self, lanes: int) -> bool:
        """Whether A can be read in aligned vectors along k."""
        a = self.a
        steps = [self.channels, a.row, a.batch.offset, *(stride for _, stride in a.batch.dims)]
        steps += [self.window["a_image"], self.window["a_line"]] if self.window else []
        return a.channel == 1 and all(is_multiple(step, lanes) for step in steps)

    def kernel(self, out_lanes: int, shapes_compiled_in: bool) -> Kernel:
        """A kernel with all parameters but B. Sizes that only weights decide may be compiled in."""
        kernel, window = Kernel(self.region), dict(self.window or {})
        of_weights = {name: window.pop(name) for name in _OF_WEIGHTS if name in window}
        kernel.sizes(
            shapes_compiled_in, columns=self.columns, channels=self.channels, inner=self.inner, **of_weights
        )
        kernel.sizes(rows=self.rows, a_row=self.a.row, **window)
        kernel.sizes(same_size(self.a.channel, 1), a_channel=self.a.channel)
        if not self.lead:
            kernel.pointer("a", self.a.memory)
        kernel.mapping("a_batch", self.a.batch, self.batch)
        kernel.mapping("b_batch", self.b.batch, self.batch)
        coordinates = {"z": self.batch, "row": self.rows, "col": self.columns}
        moved = self.region.place_in_output() if self.output is self.region.output else None
        kernel.writer("finish", self.sums, self.output, coordinates, out_lanes, self.index, moved=moved)
        return kernel

    def packing_kernel(self, elements: int, lanes: int) -> tuple[Kernel, Tensor]:
        """For a B that is no constant: a kernel that reads it, and the scratch memory to pack it into."""
        kernel, packed = Kernel(self.region), Tensor(TensorInfo((self.b.count, elements), self.dtype))
        kernel.sizes(inner=self.inner, columns=self.columns)
        kernel.pointer("packed", packed, writable=True)
        coordinates = {"z": self.b.count, "k": self.inner, "col": self.columns}
        kernel.reader("source", self.b.tensor, coordinates, lanes, self.b.index)
        return kernel, packed

    def packing_in_rows(self, height: int, width: int, target: Target) -> tuple[Launch, Tensor]:
        """As [z, k, col], padded with zeros."""
        packer, packed = self.packing_kernel(height * width, 1)
        packer.sizes(b_width=width, b_size=height * width)
        size = target.group_size(256)
        return packer.launch("pack", (ceil_div(height * width, size), self.b.count), size, cpu=False), packed


_OF_WEIGHTS = ("window_height", "window_width", "stride_y", "stride_x", "dilation_y", "dilation_x")

"""The CPU schedule of a product: register tiles over packed panels."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Launch, Packed, Zeros
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels.product import Product
from armpy_cl.kernels.variants import Variant
from armpy_cl.sizes import is_fixed, larger, smaller
from armpy_cl.target import Target, ceil_div
from armpy_core.backend import Array, Tensor, derived_size, typical_size

_CACHE_LINE = 64
_FEW_CHANNELS = 4  # An image's. A loop over so few is worth a program of its own, which unrolls it.
_BLOCK_BYTES = 192 << 10  # Of A for one work-item: well inside any second-level cache.


class Tile(NamedTuple):
    tile_rows: int
    vectors: int


def _candidates(p: Product, target: Target) -> list[Tile]:
    lanes = target.lanes(p.columns, p.dtype)
    vectors = target.packing(p.b.tensor, (p.b.form, lanes))
    return [each for each in _tiles(p, lanes, target) if vectors in (None, each.vectors)]


def _plan(p: Product, target: Target, tile: Tile) -> list[Launch]:
    t = ctype(p.dtype, target.lanes(p.columns, p.dtype))
    target.packing(p.b.tensor, (p.b.form, t.lanes), tile.vectors)
    width = tile.vectors * t.lanes
    panels, few_channels = ceil_div(p.columns, width), bool(p.window) and p.channels <= _FEW_CHANNELS
    shorts = target.multiplies_shorts(p.a.memory, p.b.tensor, p.dtype, t.lanes)
    sdot = t.lanes == 4 and _is_of_bytes(p) and target.has("sdot")
    together = 4 if sdot else _together(p, target) if shorts else 1
    panel_size = p.inner // together * width

    kernel, launches = p.kernel(t.lanes, shapes_compiled_in=few_channels), []
    b: Packed | Tensor
    if p.b.tensor.is_constant:
        pack = partial(_pack, p.b.matrices, t.lanes, tile.vectors, shorts, together)
        b = Packed(p.b.tensor, p.dtype, (p.b.form, "panels", t.lanes, tile.vectors, shorts, together), pack)
    else:
        packer, b = p.packing_kernel(panels * panel_size, t.lanes)
        launches.append(packer.launch("pack", (panels, p.b.count), cpu=True, t=t, vectors=tile.vectors))
    kernel.pointer("b", b)
    if p.window:
        kernel.pointer(
            "zeros", Zeros(p.channels * larger(p.a.channel, 1) * p.a.memory.dtype.itemsize), p.a.memory.dtype
        )

    row_bytes = (p.channels + p.columns // 4) * p.dtype.itemsize
    block_rows = derived_size(
        _block_rows, p.rows, row_bytes, tile.tile_rows, panels * p.batch, target.compute_units
    )
    blocks = ceil_div(p.rows, block_rows)
    # Neighbouring work-items run on one core, so they should share the larger operand.
    by_panel = derived_size(operator.gt, p.inner * p.columns, p.rows * p.channels)
    kernel.sizes(panels=panels, panel_size=panel_size, blocks=blocks, block_rows=block_rows)
    kernel.sizes(panel_period=1 + by_panel * (blocks - 1), block_period=panels - by_panel * (panels - 1))
    tiles_per_item = ceil_div(smaller(block_rows, p.rows), tile.tile_rows)
    kernel.sizes(ahead_step=smaller(ceil_div(width * p.dtype.itemsize, tiles_per_item), _CACHE_LINE))
    settings = {"a_type": p.a.memory.dtype, "b_type": p.dtype, "window": bool(p.window)}
    groups = (panels * blocks, p.batch)
    return [
        *launches,
        kernel.launch(
            "product_cpu",
            groups,
            t=t,
            shorts=shorts,
            sdot=sdot,
            together=together,
            few_channels=few_channels,
            prefetch=not few_channels,
            **settings,
            **tile._asdict(),
        ),
    ]


def _is_of_bytes(p: Product) -> bool:
    """Whether four neighbours in memory, unsigned, meet four signed weights."""
    types = p.a.memory.dtype, p.b.tensor.dtype, p.dtype
    is_fit = types == tuple(map(np.dtype, (np.uint8, np.int8, np.int32))) and p.b.tensor.is_constant
    return is_fit and p.a.channel == 1 and p.channels % 4 == 0


def _together(p: Product, target: Target) -> int:
    """How many values of k one instruction takes, out of the same 32 bits of A."""
    count = 4 // p.a.memory.dtype.itemsize
    b = p.b.tensor
    has_instruction = count == 2 or (
        b.dtype == np.int8 and (target.has_vnni() or target.multiplies_pairs_of_bytes(b))
    )
    return count if has_instruction and p.a.channel == 1 and p.channels % count == 0 else 1


def _tiles(p: Product, lanes: int, target: Target) -> list[Tile]:
    """The quickest first. Beside the sums, registers must hold a row of B and one value of A."""
    tiles, spare = [], 1 if p.dtype.kind == "f" else 2  # Integers multiply and add in two steps.
    for vectors in (4, 3, 2, 1):
        most = min((target.vector_registers - vectors - spare) // vectors, 8)
        tiles += [Tile(rows, vectors) for rows in range(most, 0, -1) if rows > most - 3 or rows == 1]

    def cost(tile: Tile) -> float:
        # A matmul's rows vary with its input, and must not each get a program.
        rows = (
            ceil_div(p.rows, tile.tile_rows)
            if is_fixed(p.rows) and (p.window or p.rows == 1)
            else 1 / tile.tile_rows
        )
        sums, loads = tile.tile_rows * tile.vectors, tile.tile_rows + tile.vectors
        return (
            rows * ceil_div(typical_size(p.columns), tile.vectors * lanes) * (max(sums, loads, 8) + loads / 4)
        )

    return sorted(tiles, key=cost)


def _block_rows(rows: int, row_bytes: int, tile_rows: int, panels: int, cores: int) -> int:
    """As many as fit the cache, if that leaves every core several work-items."""
    tiles = ceil_div(rows, tile_rows)
    fitting = max(_BLOCK_BYTES // (row_bytes * tile_rows), 8)
    blocks = max(ceil_div(tiles, fitting), min(ceil_div(4 * cores, panels), tiles))
    if blocks * panels % cores and blocks < tiles:
        blocks += 1
    return ceil_div(tiles, blocks) * tile_rows


def _pack(
    matrices: Callable[[Array], Array], lanes: int, vectors: int, shorts: bool, together: int, value: Array
) -> Array:
    """[count, panel, k, column of the panel]. The last vectors may overlap earlier ones."""
    b: Array = matrices(value)
    count, inner, columns = b.shape
    width = vectors * lanes
    if columns % width:
        starts = np.minimum(np.arange(0, ceil_div(columns, width) * width, lanes), columns - lanes)
        b = b[:, :, (starts[:, None] + np.arange(lanes)).ravel()]
    if together > 1:
        parts = b.reshape(count, inner // together, together, -1, width).transpose(0, 3, 1, 4, 2)
        return np.ascontiguousarray(parts, f"i{4 // together}").view(np.int32)
    b = b.astype(np.uint16) if shorts else b
    return b.reshape(count, inner, -1, width).transpose(0, 2, 1, 3)


VARIANTS = (Variant("vectors", _candidates, _plan, cpu_schedule=True, suffix=" in vectors"),)

"""The CPU schedule of block_matmul."""

import math
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels.block_product import BlockProduct
from armpy_cl.kernels.variants import Variant
from armpy_cl.target import Target, ceil_div
from armpy_core.backend import same_size

_MOST_PRIVATE_VALUES = 1 << 14
_ROWS_WRITTEN_AT_ONCE = 8


class Tile(NamedTuple):
    """A work-item has `tiles` times `tile_rows` rows, and the columns are cut into `shares` for each core."""

    tile_rows: int
    tiles: int
    shares: int


def _is_vector(p: BlockProduct) -> bool:
    return same_size(p.rows, 1) and p.padded <= _MOST_PRIVATE_VALUES


def _tiles(p: BlockProduct, target: Target) -> list[Tile]:
    if _is_vector(p):
        return [Tile(1, 1, shares) for shares in (2, 1, 4)]
    heights = (8, 6, 4) if target.vector_registers >= 32 else (4, 3, 5)
    return [Tile(height, tiles, 4) for tiles in (8, 16) for height in heights]


def _plan(p: BlockProduct, target: Target, tile: Tile) -> list[Launch]:
    t, is_vector = ctype(np.float32, p.panel // 2), _is_vector(p)
    # x86 multiplies bytes in pairs with 16-bit sums, which only narrow weights leave room in.
    in_bytes = target.is_x86 and (p.bits, p.node.attrs["activation_bits"]) == (4, 8) and p.block <= 1024
    has_vnni = in_bytes and target.has_vnni()
    # `shorts` and `together` make program.cl.j2 define add_products, here for four bytes at once.
    form = {"t": t, "in_bytes": in_bytes, "shorts": has_vnni, "together": 4, "run": math.gcd(p.block, 32)}
    item_rows = tile.tile_rows * tile.tiles
    item_panels = ceil_div(p.panels, tile.shares * target.compute_units)

    kernel, settings = p.kernel(8 * is_vector, t.lanes)
    kernel.sizes(True, item_rows=item_rows, item_panels=item_panels)
    settings |= {"tile_rows": tile.tile_rows, **form}
    groups = (ceil_div(p.panels, item_panels), ceil_div(p.rows, item_rows))
    if is_vector:
        return [kernel.launch("blocks_cpu", groups, stage="both", **settings)]

    writer, its_settings = p.kernel(x_lanes=8)
    writer.sizes(item_rows=_ROWS_WRITTEN_AT_ONCE)
    values = p.scratch(p.padded, np.int8 if in_bytes else np.float32)
    for name, scratch in (("values", values), ("factors", p.scratch(2 * p.block_count, np.float32))):
        writer.pointer(name, scratch, writable=True)
        kernel.pointer(name, scratch)
    row_groups = (1, ceil_div(p.rows, _ROWS_WRITTEN_AT_ONCE))
    return [
        writer.launch("blocks_cpu", row_groups, stage="rows", **form, **its_settings),
        kernel.launch("blocks_cpu", groups, stage="tiles", **settings),
    ]


VARIANTS: tuple[Variant[BlockProduct], ...] = (Variant("vectors", _tiles, _plan, cpu_schedule=True),)

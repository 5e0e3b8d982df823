"""The GPU schedule of block_matmul: for a few rows, for many, and on matrix units. All read one packing."""

from itertools import product
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.kernels.block_product import BlockProduct
from armpy_cl.kernels.variants import Variant
from armpy_cl.sizes import roughly
from armpy_cl.target import Target, ceil_div, ceil_power_of_two

PANEL = 16
MOST_WORDS = 4
# Up to here, reading the weights again for each row is quicker than a tile that is mostly empty.
_FEW_ROWS = 4


class Vector(NamedTuple):
    """As templates/blocks_vector.cl.j2 explains them."""

    cols: int
    slices: int
    loads: int


class Tile(NamedTuple):
    """As templates/blocks_tiles.cl.j2 explains them."""

    tile_rows: int
    tile_cols: int
    item_rows: int

    @property
    def threads(self) -> int:
        return self.tile_rows // self.item_rows * self.tile_cols // 4


class Piece(NamedTuple):
    """As templates/blocks_registers.cl.j2 explains them."""

    item_rows: int
    item_cols: int


class MmaTile(NamedTuple):
    """As templates/blocks_mma.cl.j2 explains them."""

    tile_rows: int
    warps: int


def _vectors(p: BlockProduct, target: Target) -> list[Vector]:
    if p.rows > _FEW_ROWS:
        return []
    units, most = p.padded // p.unit, target.group_size(256)
    candidates = dict.fromkeys(
        Vector(cols, slices, ceil_div(per_item, ceil_div(per_item, loads)))
        for cols, threads, loads in product((64, 32, 16, 8, 1), (most, most // 2, 2 * most), (4, 2, 8))
        if cols <= threads <= target.largest_group and (cols > 1 or most < 8)
        for slices in [min(threads // cols, ceil_power_of_two(units))]
        for per_item in [ceil_div(units, slices)]
    )

    def is_unwanted(v: Vector) -> bool:
        """Each group computes x anew, so they are as wide as leaves work for every compute unit."""
        return v.cols < PANEL or (v.cols > PANEL and p.columns < 2 * v.cols * target.compute_units)

    fitting = [
        v for v in candidates if 4 * v.slices * (v.cols + v.loads * (p.unit + 4)) <= target.local_bytes
    ]
    return sorted(fitting, key=is_unwanted)


def _plan_by_row(p: BlockProduct, target: Target, vector: Vector) -> list[Launch]:
    kernel, settings = p.kernel(4, 1)
    groups = (ceil_div(p.columns, vector.cols), p.rows)
    return [
        kernel.launch("blocks_vector", groups, vector.cols * vector.slices, **settings, **vector._asdict())
    ]


def _tiles(p: BlockProduct, target: Target) -> list[Tile]:
    large = [(128, 64, 8), (64, 64, 8), (64, 64, 4), (32, 64, 4), (32, 32, 4)]
    tiles = [
        tile
        for tile in map(Tile._make, [*large, (16, 32, 2), (8, 16, 2), (8, 16, 8)])
        if tile.threads <= target.largest_group
        and 4 * (tile.tile_rows * (p.unit + 4) + p.unit * tile.tile_cols) <= target.local_bytes
    ]

    def cost(tile: Tile) -> tuple[bool, tuple[bool, int]]:
        is_unwanted = tile.threads < 64 or 4 * tile.item_rows > target.profile.sums
        return is_unwanted, _waste(p, tile.tile_rows, tile.tile_cols, target)

    return sorted(tiles, key=cost)


def _plan_in_tiles(p: BlockProduct, target: Target, tile: Tile) -> list[Launch]:
    kernel, settings = p.kernel(out_lanes=4)
    groups = (ceil_div(p.rows, tile.tile_rows), ceil_div(p.columns, tile.tile_cols))
    rows = _write_rows(p, kernel, target, halves=False)
    return [rows, kernel.launch("blocks_tiles", groups, tile.threads, **settings, **tile._asdict())]


def _pieces(p: BlockProduct, target: Target) -> list[Piece]:
    """Unpacking a weight costs as much as three products with it, so tall pieces come first."""
    pieces = map(Piece._make, [(8, 4), (8, 2), (4, 4), (4, 2), (4, 1)])
    # Each row also holds four values of x.
    return sorted(pieces, key=lambda x: x.item_rows * (x.item_cols + 4) > 1.5 * target.profile.sums)


def _plan_in_registers(p: BlockProduct, target: Target, piece: Piece) -> list[Launch]:
    (kernel, settings), threads = p.kernel(out_lanes=1), target.group_size(target.profile.threads)
    groups = (
        ceil_div(ceil_div(p.panels, piece.item_cols) * PANEL, threads),
        ceil_div(p.rows, piece.item_rows),
    )
    rows = _write_rows(p, kernel, target, halves=False)
    return [rows, kernel.launch("blocks_registers", groups, threads, **settings, **piece._asdict())]


def _mma_tiles(p: BlockProduct, target: Target) -> list[MmaTile]:
    in_halves = p.node.attrs["activation_bits"] <= 16 or target.half_storage
    if not in_halves or (p.bits, p.unit) != (4, 32):
        return []
    tiles = [MmaTile(*x) for x in product((64, 32, 16), (4, 2, 1)) if 32 * x[1] <= target.largest_group]
    # A compute unit needs several warps at once, to have work while some wait for their loads.
    return sorted(tiles, key=lambda tile: _waste(p, tile.tile_rows, 32 * 8, target))


def _plan_on_matrix_units(p: BlockProduct, target: Target, tile: MmaTile) -> list[Launch]:
    kernel, settings = p.kernel(out_lanes=2)
    groups = (ceil_div(p.rows, tile.tile_rows), ceil_div(p.columns, 32 * tile.warps))
    rows = _write_rows(p, kernel, target, halves=True)
    return [rows, kernel.launch("blocks_mma", groups, 32 * tile.warps, **settings, **tile._asdict())]


def _waste(p: BlockProduct, tile_rows: int, tile_cols: int, target: Target) -> tuple[bool, int]:
    """Whether such a tile is mostly empty, and how far it is from filling most of the compute units."""
    rows = roughly(p.rows)
    groups = ceil_div(rows, tile_rows) * ceil_div(p.columns, tile_cols)
    return tile_rows >= 2 * max(rows, 16), max(target.compute_units * 3 // 4 - groups, 0)


def _write_rows(p: BlockProduct, reader: Kernel, target: Target, halves: bool) -> Launch:
    """The launch that writes x out, into scratch memory that `reader` gets too."""
    writer, settings = p.kernel(x_lanes=4)
    scratch = {"values": p.scratch(p.padded, np.float16 if halves else np.float32)}
    for name, x in (scratch | ({"factors": p.scratch(1, np.float32)} if halves else {})).items():
        writer.pointer(name, x, writable=True)
        reader.pointer(name, x)
    threads = target.group_size(128)
    return writer.launch("blocks_rows", (p.rows,), threads, threads=threads, halves=halves, **settings)


VARIANTS: tuple[Variant[BlockProduct], ...] = (
    Variant("by_row", _vectors, _plan_by_row),
    Variant("matrix_units", _mma_tiles, _plan_on_matrix_units, needs=("matrix_units",)),
    Variant("tiles", _tiles, _plan_in_tiles),
    Variant("registers", _pieces, _plan_in_registers),
)

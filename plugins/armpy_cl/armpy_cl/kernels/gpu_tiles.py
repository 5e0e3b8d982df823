"""The tilings that a product may have on a GPU, and an estimate of which is quickest."""

from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from armpy_cl.target import ceil_div


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    inner: int
    itemsize: int


class Tile(NamedTuple):
    """As templates/product_gpu.cl.j2 explains them."""

    tile_rows: int
    tile_cols: int
    item_rows: int
    item_cols: int
    slices: int
    depth: int

    @property
    def threads(self) -> int:
        return self.tile_rows // self.item_rows * self.tile_cols // self.item_cols * self.slices

    @property
    def local_elements(self) -> int:
        both_halves = 2 * (self.tile_rows * (self.depth + 4) + self.depth * self.tile_cols)
        return max(both_halves, self.slices * self.tile_rows * self.tile_cols if self.slices > 1 else 0)


_SHAPES = [
    (128, 128, 8, 8), (128, 64, 8, 8), (64, 128, 8, 8), (64, 64, 8, 8), (128, 64, 8, 4), (128, 32, 8, 4),
    (64, 64, 8, 4), (64, 64, 4, 4), (64, 32, 8, 4), (64, 32, 4, 4), (32, 64, 4, 4), (128, 16, 4, 4), (32, 32, 4, 4),
    (64, 16, 4, 4), (16, 32, 4, 4), (32, 16, 4, 4), (16, 16, 4, 4), (16, 16, 2, 4), (8, 16, 2, 4), (1, 16, 1, 4), (1, 64, 1, 4),
]  # fmt: skip


@cache
def _fitting(largest_group: int, local_elements: int) -> list[Tile]:
    tiles = [
        Tile(*shape, slices, slices * depth)
        for shape, slices, depth in product(_SHAPES, (1, 2, 4, 8, 16, 32), (4, 8, 16, 32))
    ]
    return [
        tile
        for tile in tiles
        if min(largest_group, 64) <= tile.threads <= min(largest_group, 256)
        and tile.local_elements <= local_elements
        and tile.threads >= max(tile.depth, tile.tile_cols) // 4
        # More than this on its way through registers crowds out the sums.
        and tile.depth >= 8
        and 2 <= (tile.tile_rows + tile.tile_cols) * tile.depth // tile.threads <= 32
    ]


@lru_cache(1024)
def tiles_for(problem: Problem, compute_units: int, largest_group: int, local_bytes: int) -> list[Tile]:
    """Those that fit the device, the likely quickest first."""
    tiles = _fitting(largest_group, local_bytes // problem.itemsize)
    return sorted(tiles, key=lambda tile: _cycles(tile, problem, compute_units))


def _cycles(tile: Tile, problem: Problem, compute_units: int) -> float:
    groups = (
        problem.batch * ceil_div(problem.rows, tile.tile_rows) * ceil_div(problem.columns, tile.tile_cols)
    )
    steps = ceil_div(problem.inner, tile.depth)
    per_unit = ceil_div(groups, compute_units)
    per_item = (
        tile.depth // tile.slices * (tile.item_rows * tile.item_cols + 2 * (tile.item_rows + tile.item_cols))
    )
    per_item += 4 * (tile.tile_rows + tile.tile_cols) * tile.depth // tile.threads + 20
    return steps * max(per_unit * tile.threads / 128 * per_item, per_item + 400) + per_unit * 200 * (
        tile.slices > 1
    )

"""The tilings that a product may have on a GPU, and an estimate of which is quickest."""

from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.target import ceil_div

_WARP = 32  # For matrix units alone, which are NVIDIA's.


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    inner: int
    dtype: np.dtype[Any]
    mma: bool


class Tile(NamedTuple):
    """As templates/product_gpu.cl.j2 and product_mma.cl.j2 explain them."""

    tile_rows: int
    tile_cols: int
    item_rows: int
    item_cols: int
    slices: int
    depth: int

    def threads(self, mma: bool) -> int:
        teams = self.tile_rows // self.item_rows * self.tile_cols // self.item_cols * self.slices
        return teams * _WARP if mma else teams

    def stages(self, local_bytes: int) -> int:
        """How many pairs of 16-bit tiles to hold."""
        pair = 2 * (self.tile_rows * (self.depth + 8) + self.depth * (self.tile_cols + 8))
        return min(local_bytes // pair, 4)


_SHAPES = [
    (128, 128, 8, 8), (128, 64, 8, 8), (64, 128, 8, 8), (64, 64, 8, 8), (128, 64, 8, 4), (128, 32, 8, 4),
    (64, 64, 8, 4), (64, 64, 4, 4), (64, 32, 8, 4), (64, 32, 4, 4), (32, 64, 4, 4), (128, 16, 4, 4),
    (32, 32, 4, 4), (64, 16, 4, 4), (16, 32, 4, 4), (32, 16, 4, 4), (16, 16, 4, 4), (16, 16, 2, 4),
    (8, 16, 2, 4), (1, 16, 1, 4), (1, 64, 1, 4),
]  # fmt: skip
_MMA_SHAPES = [
    (128, 128, 64, 64), (128, 128, 64, 32), (128, 64, 64, 32), (128, 64, 32, 32), (64, 128, 32, 64), (64, 64, 32, 32),
    (128, 32, 32, 32), (64, 32, 32, 32), (64, 32, 16, 32), (32, 64, 32, 32), (32, 32, 32, 32), (32, 32, 16, 16),
    (128, 16, 32, 16), (64, 16, 16, 16), (16, 32, 16, 32), (32, 16, 16, 16), (16, 16, 16, 16),
]  # fmt: skip


@lru_cache(1024)
def tiles_for(problem: Problem, compute_units: int, largest_group: int, local_bytes: int) -> list[Tile]:
    """Those that fit the device, the likely quickest first."""
    tiles = _fitting(problem.dtype, problem.mma, largest_group, local_bytes)
    return sorted(tiles, key=lambda tile: _cycles(tile, problem, compute_units))


@cache
def _fitting(dtype: np.dtype[Any], mma: bool, largest_group: int, local_bytes: int) -> list[Tile]:
    def fits(tile: Tile) -> bool:
        rows, cols, depth, threads = tile.tile_rows, tile.tile_cols, tile.depth, tile.threads(mma)
        if not min(largest_group, 64) <= threads <= min(largest_group, 256):
            return False
        if tile.slices > 1 and tile.slices * rows * cols * dtype.itemsize > local_bytes:
            return False
        if mma:
            # Integers need up to three sums for each result.
            return tile.stages(local_bytes) >= 2 and (
                dtype.kind == "f" or tile.item_rows * tile.item_cols <= 1024
            )
        # More than this on its way through registers crowds out the sums.
        is_moderate = (
            depth >= 8 and 2 <= (rows + cols) * depth // threads <= 32 and 4 * threads >= max(depth, cols)
        )
        return is_moderate and 2 * (rows * (depth + 4) + depth * cols) * dtype.itemsize <= local_bytes

    shapes, depths = (_MMA_SHAPES, (16, 32, 64)) if mma else (_SHAPES, (4, 8, 16, 32))
    tiles = (
        Tile(*shape, slices, slices * depth)
        for shape, slices, depth in product(shapes, (1, 2, 4, 8, 16, 32), depths)
    )
    return list(filter(fits, tiles))


def _cycles(tile: Tile, problem: Problem, compute_units: int) -> float:
    groups = (
        problem.batch * ceil_div(problem.rows, tile.tile_rows) * ceil_div(problem.columns, tile.tile_cols)
    )
    steps, threads = ceil_div(problem.inner, tile.depth), tile.threads(problem.mma)
    per_unit = ceil_div(groups, compute_units)
    per_item = (
        tile.depth // tile.slices * (tile.item_rows * tile.item_cols + 2 * (tile.item_rows + tile.item_cols))
    )
    per_item //= 400 if problem.mma else 1
    per_item += 4 * (tile.tile_rows + tile.tile_cols) * tile.depth // threads + 20
    return steps * max(per_unit * threads / 128 * per_item, per_item + 400) + per_unit * 200 * (
        tile.slices > 1
    )

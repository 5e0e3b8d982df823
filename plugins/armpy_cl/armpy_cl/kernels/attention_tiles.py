"""The tilings that attention may have on matrix units, and an estimate of which is quickest."""

import math
from itertools import product
from typing import NamedTuple

from armpy_cl.kernels.gpu_tiles import MMA_LOCAL_BYTES
from armpy_cl.target import ceil_div


class Problem(NamedTuple):
    """Elements have 16 bits, unless the kernel `splits` float32."""

    heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    splits: bool


class MmaTile(NamedTuple):
    """As templates/attention_mma.cl.j2 explains them."""

    tile_rows: int
    slices: int
    chunk: int

    @property
    def threads(self) -> int:
        return 2 * self.tile_rows * self.slices


def tiles_for(problem: Problem, largest_group: int, compute_units: int) -> list[MmaTile]:
    """Those that fit, the likely quickest first."""
    key_units, value_units = (
        size // (4 if problem.splits else 8) for size in (problem.depth, problem.value_depth)
    )

    def fits(tile: MmaTile) -> bool:
        keys = tile.chunk * tile.slices
        units = tile.tile_rows * (key_units + 1) + keys * (key_units + value_units + 2)
        on_their_way = keys * (key_units + value_units) // tile.threads
        is_small = 16 * units <= MMA_LOCAL_BYTES and on_their_way <= 16
        return is_small and 64 <= tile.threads <= min(largest_group, 256)

    tiles = map(MmaTile._make, product((128, 64, 32, 16), (1, 2, 4, 8), (64, 32, 16)))
    return sorted(filter(fits, tiles), key=lambda tile: _cycles(tile, problem, compute_units))


class _Costs(NamedTuple):
    """Cycles of a compute unit, fitted to the times of many tilings on an H100."""

    multiplication: float
    score: float
    load: float
    item_step: float
    item_start: float
    alone: float  # A work-group's own work, as a share of what it adds to a busy compute unit.
    step_latency: float
    slice_latency: float
    start_latency: float
    room: float  # Sums, scores and loads that a compute unit holds at once.


_HALVES = _Costs(0.0012, 0.088, 0.043, 0.62, 3.3, 0.78, 410, 220, 1600, 49000)
_SPLIT = _Costs(0.009, 0.089, 0.014, 1.8, 2.1, 0.96, 630, 190, 1400, 43000)


def _cycles(tile: MmaTile, problem: Problem, compute_units: int) -> float:
    """As that of gpu_tiles.py."""
    c, depths = _SPLIT if problem.splits else _HALVES, problem.depth + problem.value_depth
    rows, keys, threads = tile.tile_rows, tile.chunk * tile.slices, tile.threads
    per_unit = ceil_div(problem.heads * ceil_div(problem.queries, rows), compute_units)
    steps = ceil_div(problem.keys, keys)
    per_key = rows * (depths * c.multiplication + c.score) + depths * c.load
    work = steps * (keys * per_key + threads * c.item_step) + threads * c.item_start
    latency = c.start_latency + steps * c.step_latency + tile.slices * c.slice_latency
    waiting = work * 128 / threads * c.alone + latency
    held = threads * (problem.value_depth + tile.chunk) // 2 + keys * depths // (1 if problem.splits else 2)
    return math.hypot(per_unit * work, math.ceil(per_unit / max(c.room // held, 1)) * waiting)

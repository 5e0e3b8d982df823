"""The tilings that attention may have on matrix units, and an estimate of which is quickest."""

import math
from itertools import product
from typing import NamedTuple

from armpy_cl.kernels.gpu_tiles import HOPPER_LOCAL_BYTES, Method
from armpy_cl.target import ceil_div


class Problem(NamedTuple):
    heads: int
    queries: int
    keys: int
    has_fixed_keys: bool
    depth: int
    value_depth: int
    method: Method


class MmaTile(NamedTuple):
    """As templates/attention_mma.cl.j2 explains them."""

    tile_rows: int
    slices: int
    chunk: int

    @property
    def threads(self) -> int:
        return 2 * self.tile_rows * self.slices

    def stages(self, keys: int, are_fixed: bool) -> int:
        """How many tiles of keys local memory holds."""
        return 1 if are_fixed and keys <= self.chunk * self.slices else 2


def tiles_for(problem: Problem, largest_group: int, compute_units: int) -> list[MmaTile]:
    """Those that fit, the likely quickest first."""
    in_fours = problem.method is Method.WARPGROUPS

    def fits(tile: MmaTile) -> bool:
        is_small = _local_bytes(tile, problem) <= problem.method.local_bytes
        return is_small and 64 <= tile.threads <= min(largest_group, 256)

    rows, chunks = ((128, 64), (128, 112, 80, 64, 32)) if in_fours else ((128, 64, 32, 16), (64, 32, 16))
    tiles = map(MmaTile._make, product(rows, (1, 2, 4, 8), chunks))
    return sorted(filter(fits, tiles), key=lambda tile: _cycles(tile, problem, compute_units))


def _local_bytes(tile: MmaTile, problem: Problem) -> int:
    key_row, value_row = (
        ceil_div(size, 64) * 128
        if problem.method is Method.WARPGROUPS
        else 16 * (size // problem.method.unit + 1)
        for size in (problem.depth, problem.value_depth)
    )
    keys = tile.stages(problem.keys, problem.has_fixed_keys) * tile.chunk * tile.slices
    return tile.tile_rows * key_row + keys * (key_row + value_row)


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
    room: float  # Sums and scores that a compute unit holds at once.


_COSTS = {
    Method.MATRIX_UNITS: _Costs(0.001, 0.031, 0.023, 0.46, 3.3, 0.47, 200, 320, 2600, 61000),
    Method.SPLIT_FLOATS: _Costs(0.0059, 0.12, 0.014, 1.6, 1.1, 0.62, 340, 330, 2800, 43000),
    Method.WARPGROUPS: _Costs(0.00072, 0.025, 0.0039, 0.57, 3.8, 0.75, 180, 160, 2100, 49000),
}


def _cycles(tile: MmaTile, problem: Problem, compute_units: int) -> float:
    """As that of gpu_tiles.py."""
    c, depths = _COSTS[problem.method], problem.depth + problem.value_depth
    rows, keys, threads = tile.tile_rows, tile.chunk * tile.slices, tile.threads
    per_unit = ceil_div(problem.heads * ceil_div(problem.queries, rows), compute_units)
    steps = ceil_div(problem.keys, keys)
    per_key = rows * (depths * c.multiplication + c.score) + depths * c.load
    work = steps * (keys * per_key + threads * c.item_step) + threads * c.item_start
    latency = c.start_latency + steps * c.step_latency + tile.slices * c.slice_latency
    waiting = work * 128 / threads * c.alone + latency
    held = threads * (problem.value_depth + tile.chunk) // 2
    at_once = max(min(c.room // held, HOPPER_LOCAL_BYTES // _local_bytes(tile, problem)), 1)
    return math.hypot(per_unit * work, math.ceil(per_unit / at_once) * waiting)

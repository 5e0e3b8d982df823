"""The tilings that a product may have on a GPU, and an estimate of which is quickest."""

import math
from enum import Enum
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.target import ceil_div
from armpy_core.backend import Array

# For matrix units alone, which are NVIDIA's. Their probe finds more local memory than the driver advertises.
_WARP = 32
_MMA_LOCAL_BYTES, HOPPER_LOCAL_BYTES = 96 << 10, 224 << 10
# A product of split floats is off by about four last places, which only a long sum's own rounding covers.
SHORTEST_SPLIT_SUM = 128


class Method(Enum):
    """How tiles are multiplied, by the name of its variant. Matrix units take 16 bits, or split floats."""

    PLAIN = "tiles"
    MATRIX_UNITS = "matrix_units"
    SPLIT_FLOATS = "split_floats"
    WARPGROUPS = "warpgroups"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("matrix_units",) * (self is not Method.PLAIN) + ("warpgroups",) * (self is Method.WARPGROUPS)

    @property
    def unit(self) -> int:
        """How many elements a work-item loads at once."""
        return 4 if self in (Method.PLAIN, Method.SPLIT_FLOATS) else 8

    @property
    def local_bytes(self) -> int:
        """That a work-group on matrix units may have."""
        return HOPPER_LOCAL_BYTES if self is Method.WARPGROUPS else _MMA_LOCAL_BYTES


class Problem(NamedTuple):
    """Matrix units must wait for an A that `is_gathered`: element by element, or from another type."""

    batch: int
    rows: int
    columns: int
    inner: int
    dtype: np.dtype[Any]
    method: Method
    is_gathered: bool
    lead_steps: int
    normalizes: bool

    @property
    def mma(self) -> bool:
        return self.method is not Method.PLAIN

    @property
    def unit(self) -> int:
        return self.method.unit


class Limits(NamedTuple):
    compute_units: int
    largest_group: int
    local_bytes: int


class Tile(NamedTuple):
    """As templates/product_gpu.cl.j2 and product_mma.cl.j2 explain them."""

    tile_rows: int
    tile_cols: int
    item_rows: int
    item_cols: int
    slices: int
    depth: int
    stages: int

    def threads(self, mma: bool) -> int:
        teams = self.tile_rows // self.item_rows * self.tile_cols // self.item_cols * self.slices
        return teams * _WARP if mma else teams

    def local_bytes(self, problem: Problem) -> int:
        (rows, cols, _, _, slices, depth, stages), itemsize = self, problem.dtype.itemsize
        if problem.method is Method.WARPGROUPS:
            return 2 * stages * (rows + cols) * depth
        padded = rows * (depth + problem.unit) + depth * (cols + 8 * problem.mma)
        pair = padded * (16 // problem.unit if problem.mma else itemsize)
        return max(stages * pair, (slices > 1) * slices * rows * cols * itemsize)


_SHAPES = [
    (128, 128, 8, 8), (128, 64, 8, 8), (64, 128, 8, 8), (64, 64, 8, 8), (128, 64, 8, 4), (128, 32, 8, 4),
    (64, 64, 8, 4), (64, 64, 4, 4), (64, 32, 8, 4), (64, 32, 4, 4), (32, 64, 4, 4), (128, 16, 4, 4),
    (32, 32, 4, 4), (64, 16, 4, 4), (16, 64, 4, 4), (16, 32, 4, 4), (32, 16, 4, 4), (16, 16, 4, 4),
    (16, 16, 2, 4), (8, 64, 2, 4), (8, 32, 2, 4), (8, 16, 2, 4), (4, 64, 2, 4), (4, 32, 2, 4), (4, 16, 1, 4),
    (1, 16, 1, 4), (1, 64, 1, 4),
]  # fmt: skip
_MMA_SHAPES = [
    (256, 128, 64, 64), (128, 256, 64, 64), (256, 64, 64, 32), (128, 128, 64, 64), (128, 128, 64, 32),
    (128, 64, 64, 32), (128, 64, 32, 32), (64, 128, 32, 64), (64, 128, 32, 32), (64, 64, 32, 32),
    (128, 32, 32, 32), (64, 32, 32, 32), (64, 32, 16, 32), (32, 64, 32, 32), (32, 64, 16, 32),
    (32, 32, 32, 32), (32, 32, 16, 16), (128, 16, 32, 16), (64, 16, 16, 16), (16, 128, 16, 32),
    (16, 64, 16, 32), (16, 32, 16, 32), (32, 16, 16, 16), (16, 16, 16, 16),
    # With heights between the powers of two, a product's tiles more often come to one for each compute unit.
    (192, 128, 48, 64), (160, 128, 80, 32), (160, 128, 80, 64), (96, 128, 48, 64), (96, 128, 48, 32),
    (80, 128, 80, 32), (96, 64, 48, 32), (80, 64, 80, 32), (48, 64, 48, 32), (48, 32, 48, 32),
]  # fmt: skip
_SPLIT_SHAPES = [
    (96, 128, 48, 64), (128, 64, 64, 32), (96, 64, 48, 32), (80, 64, 80, 32), (64, 64, 32, 32),
    (48, 64, 48, 32), (64, 32, 32, 32), (32, 64, 32, 32), (48, 32, 48, 32), (32, 32, 32, 32),
    (16, 128, 16, 32), (16, 64, 16, 32), (16, 32, 16, 32),
]  # fmt: skip
_WARPGROUP_TILES = [
    Tile(rows, cols, 16, cols, 1, 64, stages)
    for rows, cols, stages in product((64, 128), (64, 128, 192, 256), (2, 3, 4, 6))
]


class _Ranking(NamedTuple):
    tiles: list[Tile]
    least_cycles: float


def tiles_for(problem: Problem, limits: Limits) -> list[Tile]:
    """Those that fit the device, the likely quickest first."""
    return _ranking(problem, limits).tiles


def least_cycles(problem: Problem, limits: Limits) -> float:
    return _ranking(problem, limits).least_cycles


@lru_cache(1024)
def _ranking(problem: Problem, limits: Limits) -> _Ranking:
    tiles, columns = _table(problem._replace(batch=0, rows=0, columns=0, inner=0), limits)
    cycles = _cycles(columns, problem, limits.compute_units)
    is_useful = columns.stages <= np.maximum(ceil_div(problem.inner, columns.depth), 2)
    order = np.argsort(cycles, kind="stable")
    order = order[is_useful[order]].tolist()
    return _Ranking([tiles[i] for i in order], float(cycles[order[0]]) if order else math.inf)


@cache
def _table(problem: Problem, limits: Limits) -> tuple[list[Tile], Tile]:
    """The tiles that fit, and all of them as one whose fields are arrays."""
    tiles = _fitting(problem, limits)
    return tiles, Tile(*np.array(tiles, np.int64).reshape(-1, len(Tile._fields)).T)


def _fitting(problem: Problem, limits: Limits) -> list[Tile]:
    """Whatever the problem's sizes are."""
    mma, largest_group = problem.mma, limits.largest_group

    def fits(tile: Tile) -> bool:
        rows, cols, depth, threads = tile.tile_rows, tile.tile_cols, tile.depth, tile.threads(mma)
        if not min(largest_group, 64) <= threads <= min(largest_group, 256):
            return False
        for_moments = 4 * threads + 8 * rows if problem.normalizes else 0
        if tile.local_bytes(problem) + for_moments > limits.local_bytes:
            return False
        # The code of a lead is repeated for each load.
        if problem.lead_steps and (threads % rows or rows * depth > 4 * problem.unit * threads):
            return False
        if tile.slices > 1 and rows * cols // 4 > threads and rows * cols // 4 % threads:
            return False
        if mma:
            # Integers need up to three sums for each result.
            return problem.dtype.kind == "f" or tile.item_rows * tile.item_cols <= 1024
        # More than this on its way through registers crowds out the sums.
        return depth >= 8 and 2 <= (rows + cols) * depth // threads <= 32 and 4 * threads >= max(depth, cols)

    if problem.method is Method.WARPGROUPS:
        return list(filter(fits, _WARPGROUP_TILES))
    shapes = _SPLIT_SHAPES if problem.method is Method.SPLIT_FLOATS else _MMA_SHAPES if mma else _SHAPES
    stages = (2, 3, 4) if mma else (2,)
    depths = [problem.unit * units for units in (1, 2, 4, 8)[mma:]]
    tiles = (
        Tile(*shape, slices, slices * depth, count)
        for shape, slices, depth, count in product(shapes, (1, 2, 4, 8, 16, 32), depths, stages)
    )
    return list(filter(fits, tiles))


class _Costs(NamedTuple):
    """Cycles of a compute unit, fitted to the times of many tilings of real layers on an H100 and an H200."""

    multiplication: float
    local_read: float
    global_read: float
    item_step: float
    partial_sum: float
    result: float
    alone: float  # A work-group's own work, as a share of what it adds to a busy compute unit.
    step_latency: float
    room: float  # Elements of tiles, and weighted sums, that a compute unit holds at once.
    item_start: float
    start_latency: float
    sum_weight: float
    copy_latency: float
    normalized: float = 0
    lead_step: float = 0
    lead_latency: float = 0
    moments_latency: float = 0


_COSTS = {
    Method.PLAIN: _Costs(
        0.0065, 0.0044, 0.095, 0.46, 0.0015, 0.1, 0.45, 400, 154000, 0.1, 3300, 7.2, 0, 0.28, 0.092, 140, 490
    ),
    Method.MATRIX_UNITS: _Costs(
        0.00011, 0.00042, 0.06, 0.13, 0.0021, 0.2, 0.11, 11, 440000, 2.5, 4500, 11, 380, 0.32, 0.046, 610, 370
    ),
    Method.SPLIT_FLOATS: _Costs(
        0.0036, 0.0005, 0.12, 0.062, 0.0021, 0.28, 0.64, 12, 160000, 4.5, 230, 5.8, 300, 0.32, 0.046, 610, 370
    ),
    Method.WARPGROUPS: _Costs(
        0.00015, 0.00042, 0.011, 0.46, 0, 0.22, 0.34, 8.9, 490000, 0.097, 2500, 8.4, 350
    ),
}


def _cycles(tiles: Tile, problem: Problem, compute_units: int) -> Array:
    """A compute unit is held up by the sum of its work, or by the waiting of its work-groups, or by both."""
    rows, cols, item_rows, item_cols, slices, depth, stages = tiles
    c = _COSTS[problem.method]
    threads, results = tiles.threads(problem.mma), rows * cols
    groups = problem.batch * ceil_div(problem.rows, rows) * ceil_div(problem.columns, cols)
    per_unit, steps = ceil_div(groups, compute_units), ceil_div(problem.inner, depth)
    per_result = c.multiplication + c.local_read * (1 / item_rows + 1 / item_cols)
    per_k = results * per_result + c.global_read * (rows + cols)
    latency = c.start_latency + steps * (c.step_latency + c.copy_latency / (stages - 1))
    if lead_steps := problem.lead_steps or problem.is_gathered:
        per_k += rows * (c.normalized if problem.normalizes else lead_steps * c.lead_step)
        loads = ceil_div(rows * depth, threads * problem.unit)
        latency += steps * loads * lead_steps * c.lead_latency + problem.normalizes * c.moments_latency
    work = steps * (depth * per_k + c.item_step * threads) + c.item_start * threads
    work += results * (c.result + c.partial_sum * slices * (slices > 1))
    waiting = work * np.maximum(128 / threads, 1) * c.alone + latency
    held = (rows + cols) * depth * (np.minimum(stages, steps) if problem.mma else stages)
    at_once = np.minimum(np.maximum(c.room // (held + c.sum_weight * results * slices), 1), 2048 / threads)
    if problem.method is Method.WARPGROUPS:
        at_once = np.minimum(at_once, HOPPER_LOCAL_BYTES // (2 * held))
    cycles: Array = np.hypot(per_unit * work, np.ceil(per_unit / at_once) * waiting)
    return cycles

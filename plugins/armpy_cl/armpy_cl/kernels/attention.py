"""Attention in one kernel, which never stores the scores."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import CType, ctype
from armpy_cl.codegen.views import broadcast_view
from armpy_cl.kernels import attention_tiles
from armpy_cl.kernels.attention_tiles import MmaTile
from armpy_cl.kernels.gpu_tiles import SHORTEST_SPLIT_SUM, Method
from armpy_cl.kernels.variants import SUBGROUP, Family, Form, Untunable, Variant
from armpy_cl.sizes import is_fixed, is_multiple, roughly
from armpy_cl.target import Target, ceil_div, ceil_power_of_two
from armpy_core.backend import Node, typical_size

OPS = ("attention", "selective_attention")
_DEEPEST = 128
_TEAM = 8  # Work-items that share queries.


class Tile(NamedTuple):
    """As templates/attention_gpu.cl.j2 explains them."""

    threads: int
    item_rows: int
    chunk: int

    @property
    def rows(self) -> int:
        return self.threads // _TEAM * self.item_rows


class Piece(NamedTuple):
    """As templates/attention_registers.cl.j2 explains them."""

    item_depth: int
    chunk: int


class Attention(NamedTuple):
    region: Region

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Heads, queries and keys."""
        q, _, v = self.region.anchor.inputs[:3]
        return math.prod(q.shape[:-2]), q.shape[-2], v.shape[-2]

    @property
    def depths(self) -> tuple[int, int]:
        """Of keys and of values."""
        q, _, v = self.region.anchor.inputs[:3]
        return q.shape[-1], v.shape[-1]

    @property
    def name(self) -> str:
        sizes = "x".join(str(ceil_power_of_two(typical_size(size))) for size in self.sizes)
        return f"attention {sizes} of {self.depths[0]}, {self.depths[1]}"

    def are_depths_multiples(self, of: int) -> bool:
        return not any(depth % of for depth in self.depths)


def obstacle(node: Node, target: Target) -> str | None:
    q, _, v = node.inputs[:3]
    if q.dtype == np.float64 or max(q.shape[-1], v.shape[-1]) > _DEEPEST:
        return f"its attention kernel has float32 heads of at most {_DEEPEST}"
    fits = ATTENTIONS.chosen(Attention(Region([node], node)), target)
    return None if fits else "the heads do not fit in a work-group"


def plan(region: Region, target: Target) -> list[Launch]:
    return ATTENTIONS.plan(Attention(region), target)


def _kernel(
    problem: Attention,
    lanes: int,
    out_lanes: int,
    mask_lanes: int = 1,
    shares: bool = False,
    copies: CType | None = None,
    score_lanes: int = 1,
) -> tuple[Kernel, dict[str, Any]]:
    """With the functions and the settings that all the templates have.

    A subgroup that `shares` keys and values reads them one element to a work-item.
    A kernel that `copies` vectors gets addresses in place of values, for the operands that lie so in memory.
    """
    region, node = problem.region, problem.region.anchor
    (q, k, v), selects = node.inputs[:3], node.op == "selective_attention"
    (heads, queries, keys), (depth, value_depth) = problem.sizes, problem.depths
    kernel = Kernel(region)
    kernel.sizes(queries=queries, keys=keys)
    cap = node.attrs.get("cap")
    kernel.scalar(np.array(node.attrs["scale"] / (cap or 1), np.float32), "scale")
    if cap:
        kernel.scalar(np.array(cap, np.float32), "cap")
    copied = []
    for name, x in (("query", q), ("key", k), ("value_at", v)):
        by_row = {"z": heads, "row": x.shape[-2], "d": x.shape[-1]}
        if copies and kernel.locator(name, x, by_row, copies):
            copied.append(name)
        else:
            kernel.reader(name, x, by_row, 1 if shares and name != "query" else lanes)
    mask_kind = ""
    for name, x in zip(("keep", "fill") * selects, node.inputs[3:], strict=False):
        index = broadcast_view(x.shape, (*q.shape[:-2], queries, keys))
        kernel.reader(name, x, {"z": heads, "row": queries, "col": keys}, 1, index)
    for x in node.inputs[5 if selects else 3 :]:
        mask_kind = "by key" if x.shape[-2:-1] in ((), (1,)) else "by query and key"
        rows = 1 if mask_kind == "by key" else queries
        index = broadcast_view(x.shape, (*q.shape[:-2], rows, keys))
        kernel.reader("mask", x, {"z": heads, "row": rows, "col": keys}, mask_lanes, index)
    coordinates = {"z": heads, "row": queries, "d": value_depth}
    kernel.writer("finish", node.output, region.output, coordinates, out_lanes, region.place_in_output())

    settings = {
        "depth": depth,
        "value_depth": value_depth,
        "mask": mask_kind,
        "selects": selects,
        "tanh": kernel.helper("tanh", ctype(np.float32, score_lanes)) if cap else "",
        "copied": tuple(copied),
        "nan_as_zero": node.attrs["nan_as_zero"],
    }
    return kernel, settings


def _plan_in_vectors(problem: Attention, target: Target, _: Untunable) -> list[Launch]:
    t = ctype(np.float32, target.vector_bytes // 4)
    (kernel, settings), (heads, queries, _keys) = _kernel(problem, 1, 1, score_lanes=t.lanes), problem.sizes
    kernel.helper("exp", t)
    return [
        kernel.launch("attention_cpu", (ceil_div(queries, 2 * t.lanes), heads), t=t, vectors=2, **settings)
    ]


def _mma_tiles(method: Method, problem: Attention, target: Target) -> list[MmaTile]:
    splits = method is Method.SPLIT_FLOATS
    if splits == target.half_storage or not problem.are_depths_multiples(8 if splits else 16):
        return []
    heads, queries, keys = problem.sizes
    # The guard on varying keys comes last, and only far from where it would end a plan's range.
    is_long = typical_size(keys) >= SHORTEST_SPLIT_SUM * (1 if is_fixed(keys) else 4)
    if splits and not (is_long and target.matrix_units and keys >= SHORTEST_SPLIT_SUM):
        return []
    sizes = attention_tiles.Problem(
        roughly(heads), roughly(queries), typical_size(keys), is_fixed(keys), *problem.depths, method
    )
    return attention_tiles.tiles_for(sizes, target.largest_group, target.compute_units)


def _plan_on_matrix_units(method: Method, problem: Attention, target: Target, tile: MmaTile) -> list[Launch]:
    (heads, queries, keys), splits = problem.sizes, method is Method.SPLIT_FLOATS
    mask_lanes, stored = 2 if is_multiple(keys, 2) else 1, ctype(*(("f4", 4) if splits else ("f2", 8)))
    kernel, settings = _kernel(problem, stored.lanes, 2, mask_lanes, copies=stored)
    is_plain = not (settings["mask"] or settings["selects"])
    settings |= {
        "mask_lanes": mask_lanes,
        "splits": splits,
        "warpgroups": method is Method.WARPGROUPS,
        # The scale must keep the scores' order, and make no infinity of what it multiplies.
        "scales_late": is_plain and 1e-6 < problem.region.anchor.attrs["scale"] <= 1,
        "stage_count": tile.stages(typical_size(keys), is_fixed(keys)),
        **tile._asdict(),
    }
    return [
        kernel.launch("attention_mma", (ceil_div(queries, tile.tile_rows), heads), tile.threads, **settings)
    ]


def _pieces(form: Form, problem: Attention, target: Target) -> list[Piece]:
    if form.arithmetic == "halves" and not (target.half_arithmetic and problem.are_depths_multiples(4)):
        return []
    # With fewer queries most of a subgroup would idle.
    if form.weights == "subgroups" and min(roughly(problem.sizes[1]), target.largest_group) < SUBGROUP:
        return []
    depths = dict.fromkeys(min(depth, ceil_div(problem.depths[1], 4) * 4) for depth in (64, 32, 16, 8))
    return list(map(Piece._make, product(depths, (8, 4))))


def _costs_of_pieces(problem: Attention, target: Target) -> Callable[[Piece], float]:
    """Small pieces repeat the scores, but make more work-items."""
    (heads, queries, _), (depth, value_depth), profile = problem.sizes, problem.depths, target.profile
    busy = roughly(heads) * roughly(queries) / (target.compute_units * profile.busy_items)

    def cost(piece: Piece) -> float:
        work = depth * (1 + 1 / piece.chunk) + piece.item_depth * (1 + 1 / piece.chunk)
        rounds = max(busy * ceil_div(value_depth, piece.item_depth), 1)
        return (
            work * rounds * (10 if piece.item_depth > profile.sums or 4 * piece.chunk > profile.sums else 1)
        )

    return cost


def _plan_in_registers(form: Form, problem: Attention, target: Target, piece: Piece) -> list[Launch]:
    (heads, queries, _), threads = problem.sizes, target.group_size(target.profile.threads)
    shares = form.weights == "subgroups"
    kernel, settings = _plain_gpu_kernel(problem, shares)
    kernel.sizes(heads=heads)
    rows = ceil_div(queries, SUBGROUP) * SUBGROUP if shares else queries
    groups = (ceil_div(heads * rows * ceil_div(problem.depths[1], piece.item_depth), threads),)
    settings |= piece._asdict() | form._asdict()
    return [kernel.launch("attention_registers", groups, threads, **settings)]


def _plan_in_tiles(problem: Attention, target: Target, tile: Tile) -> list[Launch]:
    (kernel, settings), (heads, queries, _) = _plain_gpu_kernel(problem), problem.sizes
    groups = (ceil_div(queries, tile.rows), heads)
    return [kernel.launch("attention_gpu", groups, tile.threads, **settings, **tile._asdict())]


def _plain_gpu_kernel(problem: Attention, shares: bool = False) -> tuple[Kernel, dict[str, Any]]:
    lanes = 4 if problem.are_depths_multiples(4) else 1
    kernel, settings = _kernel(problem, lanes, lanes, shares=shares)
    kernel.helper("exp", ctype(np.float32))
    return kernel, {"lanes": lanes, **settings}


def _tiles(problem: Attention, target: Target) -> list[Tile]:
    """Those that fit, first the largest that still gives every compute unit a work-group."""
    if target.half_storage and target.matrix_units and _mma_tiles(Method.MATRIX_UNITS, problem, target):
        return []
    depth, value_depth = problem.depths[0] + 8, problem.depths[1] + 4
    heads, queries = map(roughly, problem.sizes[:2])
    group_sizes = dict.fromkeys(map(target.group_size, (128, 64)))
    tiles = [
        tile
        for tile in map(Tile._make, product(group_sizes, (4, 2, 1), (64, 32, 16)))
        if tile.threads >= _TEAM
        and 4 * (tile.rows * (depth + tile.chunk + 12) + tile.chunk * (depth + value_depth))
        <= target.local_bytes
    ]

    def idle_units(tile: Tile) -> int:
        return max(target.compute_units - heads * ceil_div(queries, tile.rows), 0)

    return sorted(tiles, key=lambda tile: (tile.rows >= 2 * max(queries, 8), idle_units(tile)))


def _in_registers(name: str, form: Form, is_newer: bool = True) -> Variant[Attention]:
    pieces, launches = partial(_pieces, form), partial(_plan_in_registers, form)
    return Variant(name, pieces, launches, _costs_of_pieces, form.needs, is_newer=is_newer)


ATTENTIONS = Family(
    "attention",
    (
        Variant("vectors", lambda *_: [Untunable()], _plan_in_vectors, cpu_schedule=True),
        *(
            Variant(
                method.value,
                partial(_mma_tiles, method),
                partial(_plan_on_matrix_units, method),
                needs=method.needs,
                is_newer=method is Method.WARPGROUPS,
            )
            for method in (Method.MATRIX_UNITS, Method.SPLIT_FLOATS, Method.WARPGROUPS)
        ),
        Variant("tiles", _tiles, _plan_in_tiles, suffix=""),
        _in_registers("registers", Form(), is_newer=False),
        _in_registers("subgroups", Form("subgroups")),
        _in_registers("halves", Form(arithmetic="halves")),
    ),
)

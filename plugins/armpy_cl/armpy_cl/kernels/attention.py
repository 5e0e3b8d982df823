"""Attention in one kernel, which never stores the scores."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.codegen.views import broadcast_view, transposed_view
from armpy_cl.sizes import is_multiple, roughly
from armpy_cl.target import Target, ceil_div, ceil_power_of_two
from armpy_core.backend import Node

_DEEPEST = 128
_TEAM = 8  # Work-items that share queries.
_MMA_THREADS = 128


class Tile(NamedTuple):
    """As templates/attention_gpu.cl.j2 explains them."""

    threads: int
    item_rows: int
    chunk: int

    @property
    def rows(self) -> int:
        return self.threads // _TEAM * self.item_rows


def obstacle(node: Node, target: Target) -> str | None:
    q, _, v = node.inputs[:3]
    if q.dtype == np.float64 or max(q.shape[-1], v.shape[-1]) > _DEEPEST:
        return f"its attention kernel has float32 heads of at most {_DEEPEST}"
    return None if target.cpu_schedule or _tiles(node, target) else "the heads do not fit in a work-group"


def plan(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    q, k, v, *mask = node.inputs
    heads, (queries, depth), (keys, value_depth) = math.prod(q.shape[:-2]), q.shape[-2:], v.shape[-2:]
    mma = target.matrix_units and target.half_storage and target.largest_group >= _MMA_THREADS
    mma = mma and not (depth % 16 or value_depth % 16)
    lanes = 8 if mma else 1 if target.cpu_schedule or depth % 4 or value_depth % 4 else 4
    mask_lanes = 2 if mma and is_multiple(keys, 2) else 1

    kernel = Kernel(region)
    kernel.sizes(queries=queries, keys=keys)
    kernel.scalar(np.array(node.attrs["scale"], np.float32), "scale")
    for name, x in (("query", q), ("key", k), ("value_at", v)):
        kernel.reader(name, x, {"z": heads, "row": x.shape[-2], "d": x.shape[-1]}, lanes)
    mask_kind = ""
    for x in mask:
        mask_kind = "by key" if x.shape[-2:-1] in ((), (1,)) else "by query and key"
        rows = 1 if mask_kind == "by key" else queries
        index = broadcast_view(x.shape, (*q.shape[:-2], rows, keys))
        kernel.reader("mask", x, {"z": heads, "row": rows, "col": keys}, mask_lanes, index)
    # Fusion lets one transpose follow, which merges the heads again.
    moved = next(
        (n for n in region.producers.values() if n.op == "transpose" and n.inputs[0] is node.output), None
    )
    in_output = (
        transposed_view(moved.output.shape, np.argsort(moved.attrs["perm"]).tolist()) if moved else None
    )
    coordinates = {"z": heads, "row": queries, "d": value_depth}
    kernel.writer("finish", node.output, region.output, coordinates, 2 if mma else lanes, in_output)

    settings = {
        "depth": depth,
        "value_depth": value_depth,
        "mask": mask_kind,
        "nan_as_zero": node.attrs["nan_as_zero"],
    }
    if target.cpu_schedule:
        t = ctype(np.float32, target.vector_bytes // 4)
        kernel.helper("exp", t)
        return [
            kernel.launch(
                "attention_cpu", (ceil_div(queries, 2 * t.lanes), heads), t=t, vectors=2, **settings
            )
        ]
    if mma:
        settings["mask_lanes"] = mask_lanes
        return [kernel.launch("attention_mma", (ceil_div(queries, 64), heads), _MMA_THREADS, **settings)]
    kernel.helper("exp", ctype(np.float32))
    sizes = "x".join(str(ceil_power_of_two(roughly(size))) for size in (heads, queries, keys))
    tile = target.choose(f"attention {sizes} of {depth}, {value_depth}", _tiles(node, target))
    groups = (ceil_div(queries, tile.rows), heads)
    return [kernel.launch("attention_gpu", groups, tile.threads, lanes=lanes, **settings, **tile._asdict())]


def _tiles(node: Node, target: Target) -> list[Tile]:
    """Those that fit, first the largest that still gives every compute unit a work-group."""
    q, _, v = node.inputs[:3]
    depth, value_depth = q.shape[-1] + 8, v.shape[-1] + 4
    heads, queries = roughly(math.prod(q.shape[:-2])), roughly(q.shape[-2])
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

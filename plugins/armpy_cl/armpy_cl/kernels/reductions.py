"""Reductions, softmax and layer normalization."""

import math

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import CType, ctype, highest, lowest
from armpy_cl.codegen.views import transposed_view
from armpy_cl.kernels.maps import ELEMENTS_PER_CPU_ITEM
from armpy_cl.sizes import is_fixed, larger, roughly
from armpy_cl.target import Target, ceil_div, ceil_power_of_two, floor_power_of_two

COMBINATIONS = {
    "reduce_sum": "sum", "reduce_mean": "sum", "reduce_prod": "prod",
    "reduce_max": "maximum", "reduce_min": "minimum",
}  # fmt: skip

_MOST_KEPT_VECTORS = 8


def plan(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    x, axes, how = node.inputs[0], node.attrs["axes"], COMBINATIONS[node.op]
    length = x.size // node.output.size
    # The kept axes after the last reduced one are contiguous in both the input and the output.
    inner = list(range(max((axis for axis in axes if x.shape[axis] > 1), default=-1) + 1, x.ndim))
    reduced = [axis for axis in axes if axis not in inner]
    index = transposed_view(
        x.shape, [*(a for a in range(x.ndim) if a not in reduced + inner), *reduced, *inner]
    )
    width = math.prod(x.shape[axis] for axis in inner)
    outer = node.output.size // width
    t = ctype(x.dtype, target.lanes(length if width == 1 else width, x.dtype))

    kernel = Kernel(region)
    neutral = {"sum": 0, "prod": 1, "maximum": lowest(x.dtype), "minimum": highest(x.dtype)}[how]
    kernel.scalar(np.array(neutral, x.dtype), "neutral")
    if width == 1:
        kernel.reader("source", x, {"row": outer, "col": length}, t.lanes, index)
        kernel.writer("finish", node.output, region.output, {"row": outer}, 1)
        return [_over_rows(kernel, target, t, outer, length, op=node.op, how=how)]
    kernel.sizes(outer=outer, length=length, width=width)
    kernel.reader("source", x, {"row": outer, "i": length, "col": width}, t.lanes, index)
    kernel.writer("finish", node.output, region.output, {"row": outer, "col": width}, t.lanes)
    threads, vectors = target.group_size(256), outer * ceil_div(width, t.lanes)
    # Neighbours in a group make for whole loads, but with few vectors leave compute units idle.
    members = 1
    if threads > 1 and roughly(length) >= 16:
        neighbours = floor_power_of_two(max(roughly(vectors) // (4 * target.compute_units), 2))
        members = min(max(threads // neighbours, 1), floor_power_of_two(roughly(length) // 2))
    groups = ceil_div(vectors, threads // members)
    return [
        kernel.launch(
            "columns", (groups,), threads, t=t, op=node.op, how=how, threads=threads, members=members
        )
    ]


def plan_normalization(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    x, width = node.inputs[0], node.inputs[0].shape[-1]
    t, coordinates = ctype(x.dtype, target.lanes(width, x.dtype)), {"row": x.size // width, "col": width}
    kernel = Kernel(region)
    if node.op == "softmax":
        kernel.helper("exp", t)
    else:
        kernel.scalar(np.array(node.attrs["epsilon"], t.held), "epsilon")
    kernel.reader("source", x, coordinates, t.lanes)
    kernel.writer("finish", node.output, region.output, coordinates, t.lanes)
    return [_over_rows(kernel, target, t, x.size // width, width, op=node.op)]


def _over_rows(
    kernel: Kernel, target: Target, t: CType, rows: int, width: int, op: str, how: str = ""
) -> Launch:
    kernel.sizes(rows=rows, width=width)
    threads, members, kept = target.group_size(128), 1, 0
    if target.cpu_schedule:
        rows_per_item = larger(ELEMENTS_PER_CPU_ITEM // width, 1)
        kernel.sizes(rows_per_item=rows_per_item)
    else:
        vectors = roughly(width // t.lanes)
        members = min(
            threads, 1 if vectors <= 4 else 8 if vectors <= 32 else 32 if vectors <= 256 else threads
        )
        per_member = ceil_power_of_two(max(ceil_div(vectors, members), 4))
        per_member = per_member if is_fixed(width) else max(per_member, _MOST_KEPT_VECTORS)
        keeps = not how and per_member <= _MOST_KEPT_VECTORS and width <= per_member * members * t.lanes
        kept = per_member if keeps else 0
        rows_per_item = threads // members
    settings = {"cpu": target.cpu_schedule, "threads": threads, "members": members, "kept": kept}
    return kernel.launch("rows", (ceil_div(rows, rows_per_item),), threads, t=t, op=op, how=how, **settings)

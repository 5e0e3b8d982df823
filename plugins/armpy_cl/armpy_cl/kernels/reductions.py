"""Reductions, softmax and layer normalization."""

import math
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import CType, ctype, highest, lowest
from armpy_cl.codegen.views import View, transposed_view
from armpy_cl.kernels.maps import ELEMENTS_PER_CPU_ITEM
from armpy_cl.sizes import is_fixed, larger, roughly
from armpy_cl.target import Target, ceil_div, ceil_power_of_two, floor_power_of_two
from armpy_core import TensorInfo
from armpy_core.backend import Array, Node, Tensor

COMBINATIONS = {
    "reduce_sum": "sum", "reduce_mean": "sum", "reduce_prod": "prod",
    "reduce_max": "maximum", "reduce_min": "minimum",
}  # fmt: skip

_MOST_KEPT_VECTORS = 8
# A GPU's work-item takes no more steps than these in a launch, which keeps it far from a watchdog.
_MOST_STEPS = 1024
_PIECE_LENGTH = 64


class _Lines(NamedTuple):
    """A tensor seen through `view` as [outer, length, width], to be reduced over `length`."""

    tensor: Tensor
    view: View | None
    outer: int
    length: int
    width: int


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
    extreme = {"maximum": lowest, "minimum": highest}.get(how)
    neutral = np.array(extreme(x.dtype) if extreme else how == "prod", x.dtype)

    lines, launches = _Lines(x, index, outer, length, width), []
    while _is_overlong(lines, target):
        launch, lines = _shortened(region, lines, how, neutral, target)
        launches.append(launch)
    t = ctype(x.dtype, target.lanes(lines.length if width == 1 else width, x.dtype))
    kernel = Kernel(region)
    kernel.scalar(neutral, "neutral")
    kernel.sizes(count=length)
    if width == 1:
        kernel.reader("source", lines.tensor, {"row": outer, "col": lines.length}, t.lanes, lines.view)
        kernel.writer("finish", node.output, region.output, {"row": outer}, 1)
        return [*launches, _over_rows(kernel, target, t, outer, lines.length, op=node.op, how=how)]
    kernel.sizes(outer=outer, length=lines.length, width=width)
    kernel.reader(
        "source", lines.tensor, {"row": outer, "i": lines.length, "col": width}, t.lanes, lines.view
    )
    kernel.writer("finish", node.output, region.output, {"row": outer, "col": width}, t.lanes)
    threads, members = target.group_size(256), _members_of_column(lines, target)
    groups = ceil_div(outer * ceil_div(width, t.lanes), threads // members)
    settings = {"t": t, "op": node.op, "how": how, "threads": threads, "members": members}
    return [*launches, kernel.launch("columns", (groups,), threads, **settings)]


def has_overlong_rows(node: Node, target: Target) -> bool:
    """Of a normalization, whose pieces can then share out the work."""
    return _is_overlong(_Lines(node.inputs[0], None, 1, node.inputs[0].shape[-1], 1), target)


def _members_of_column(lines: _Lines, target: Target) -> int:
    """Neighbours in a group make for whole loads, but with few vectors leave compute units idle."""
    threads = target.group_size(256)
    if threads == 1 or roughly(lines.length) < 16:
        return 1
    vectors = lines.outer * ceil_div(lines.width, target.lanes(lines.width))
    neighbours = floor_power_of_two(max(roughly(vectors) // (4 * target.compute_units), 2))
    return min(max(threads // neighbours, 1), floor_power_of_two(roughly(lines.length) // 2))


def _is_overlong(lines: _Lines, target: Target) -> bool:
    if target.cpu_schedule:
        return False
    if lines.width == 1:
        return lines.length > _MOST_STEPS * target.group_size(128) * target.lanes(lines.length)
    return lines.length > _MOST_STEPS * _members_of_column(lines, target)


def _shortened(
    region: Region, lines: _Lines, how: str, neutral: Array, target: Target
) -> tuple[Launch, _Lines]:
    """A launch that leaves far shorter lines with the same result."""
    x, index, outer, length, width = lines
    t = ctype(x.dtype, target.lanes(length if width == 1 else width))
    # The lanes of a row count as columns here.
    length, columns = (length // t.lanes, t.lanes) if width == 1 else (length, width)
    pieces = ceil_div(length, _PIECE_LENGTH)
    partial = Tensor(TensorInfo((outer, pieces, columns), t.held))
    kernel, threads = Kernel(region), target.group_size(256)
    kernel.scalar(neutral, "neutral")
    kernel.sizes(outer=outer, length=length, pieces=pieces, vectors=columns // t.lanes)
    kernel.reader("source", x, {"row": outer, "i": length, "col": columns}, t.lanes, index)
    kernel.writer("finish", partial, partial, {"row": outer, "piece": pieces, "col": columns}, t.lanes)
    launch = kernel.launch("pieces", (ceil_div(partial.size // t.lanes, threads),), threads, t=t, how=how)
    return launch, _Lines(partial, None, outer, pieces * columns if width == 1 else pieces, width)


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
    elif how and is_fixed(rows) and rows <= target.compute_units and not is_fixed(width):
        # Each row can have a whole group at any width, so a decoder's growing mask needs no new plan.
        members, rows_per_item = threads, 1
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

"""Operators whose steps must be taken in order: argmax, argmin, cumsum and scatter."""

import math
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels import maps
from armpy_cl.target import Target, ceil_div
from armpy_core import TensorInfo
from armpy_core.backend import Node, Tensor

# A GPU's work-item takes no more steps than these in a launch, which keeps it far from a watchdog.
_LONGEST_LINE = 1024
_PIECE_LENGTH = 256
_UPDATES_PER_ROUND = 4096


class _Level(NamedTuple):
    """Scratch memory with the result of each piece of the level before."""

    length: int
    values: Tensor
    others: Tensor  # The positions of those values, or for cumsum their running sums.


def plan(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    x, axis, is_sum = node.inputs[0], node.attrs["axis"], node.op == "cumsum"
    outer, length, width = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    t, threads = ctype(x.dtype), target.group_size(64)

    def launch(lower: _Level | None, upper: _Level | None, summarizes: bool) -> Launch:
        """Go through `lower`, or else the input, in the pieces of `upper`, or else whole."""
        count, pieces = lower.length if lower else length, upper.length if upper else 1
        kernel, each = Kernel(region), {"row": outer, "i": count, "col": width}
        kernel.sizes(outer=outer, length=count, width=width)
        kernel.sizes(not upper, pieces=pieces)
        kernel.sizes(piece_length=_PIECE_LENGTH if upper else count)
        kernel.reader("source", lower.values if lower else x, each, 1)
        if lower and not is_sum:
            kernel.pointer("positions_before", lower.others)
        if upper and summarizes:
            kernel.pointer("values", upper.values, writable=True)
        if upper and summarizes != is_sum:
            kernel.pointer("sums_before" if is_sum else "positions", upper.others, writable=not is_sum)
        if not summarizes and is_sum and lower:
            kernel.writer("finish", lower.others, lower.others, each, 1)
        elif not summarizes:
            place = each if is_sum else {"row": outer, "col": width}
            kernel.writer("finish", node.output, region.output, place, 1)
        settings = {"summarizes": summarizes, "has_lower": bool(lower), "has_upper": bool(upper)}
        groups = ceil_div(outer * pieces * width, threads)
        return kernel.launch("scan", (groups,), threads, t=t, op=node.op, **settings)

    levels: list[_Level] = []
    count = length
    while not target.cpu_schedule and count > _LONGEST_LINE:
        count = ceil_div(count, _PIECE_LENGTH)
        infos = (TensorInfo((outer, count, width), each) for each in (t.held, t.held if is_sum else np.int32))
        levels.append(_Level(count, *map(Tensor, infos)))
    steps = list(zip([None, *levels], [*levels, None], strict=True))
    upwards = [launch(lower, upper, summarizes=bool(upper)) for lower, upper in steps]
    return upwards + [launch(*step, summarizes=False) for step in reversed(steps[:-1]) if is_sum]


def are_distinct(scatter: Node) -> bool:
    """Whether it is known that no two updates go to one row."""
    data, indices, _ = scatter.inputs
    if indices.size == 1:
        return True
    if not indices.is_constant:
        return False
    rows = np.unique(indices.value)
    return len(rows) == indices.size and int(rows[0]) >= 0 and int(rows[-1]) < data.shape[0]


def plan_scatter(region: Region, target: Target) -> list[Launch]:
    node, result = region.anchor, region.output
    data, indices, updates = node.inputs
    earlier = [each for each in region.producers.values() if each is not node]
    copy = maps.launch(Region([*earlier, Node("reshape", (data,), (result,), {})]), result, target)

    rows, width = data.shape[0], data.size // data.shape[0]
    threads = target.group_size(64)
    kernel, distinct = Kernel(region), are_distinct(node)
    if distinct:
        band = ceil_div(maps.ELEMENTS_PER_CPU_ITEM, width) if target.cpu_schedule else 1
        items = ceil_div(indices.size, band) * (1 if target.cpu_schedule else width)
    else:
        band = ceil_div(rows, ceil_div(target.compute_units * threads, width))
        items = ceil_div(rows, band) * width
    per_round = indices.size if distinct or target.cpu_schedule else _UPDATES_PER_ROUND
    rounds = 1 if distinct or target.cpu_schedule else ceil_div(indices.size, per_round)
    kernel.sizes(rows=rows, width=width, count=indices.size, band=band, per_round=per_round)
    kernel.pointer("result", result, writable=True)
    kernel.helper("position", ctype(indices.dtype))
    kernel.reader("index_at", indices, {"i": indices.size}, 1)
    kernel.reader("update_at", updates, {"i": indices.size, "col": width}, 1)
    settings = {"t": ctype(data.dtype), "index_type": ctype(indices.dtype), "how": node.attrs["combine"]}
    settings |= {"distinct": distinct, "cpu": distinct and target.cpu_schedule}
    launch = kernel.launch("scatter", (ceil_div(items, threads),), threads, **settings)
    return [copy, launch._replace(rounds=rounds)]

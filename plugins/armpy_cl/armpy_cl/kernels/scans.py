"""Operators whose steps must be taken in order: argmax, argmin, cumsum and scatter."""

import math

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels import maps
from armpy_cl.target import Target, ceil_div
from armpy_core.backend import Node


def plan(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    x, axis = node.inputs[0], node.attrs["axis"]
    outer, length, width = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    each = {"row": outer, "i": length, "col": width}
    kernel = Kernel(region)
    kernel.sizes(outer=outer, length=length, width=width)
    kernel.reader("source", x, each, 1)
    kernel.writer(
        "finish", node.output, region.output, each if node.op == "cumsum" else {"row": outer, "col": width}, 1
    )
    threads = target.group_size(64)
    return [kernel.launch("scan", (ceil_div(outer * width, threads),), threads, t=ctype(x.dtype), op=node.op)]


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
    kernel.sizes(rows=rows, width=width, count=indices.size, band=band)
    kernel.pointer("result", result, writable=True)
    kernel.helper("position", ctype(indices.dtype))
    kernel.reader("index_at", indices, {"i": indices.size}, 1)
    kernel.reader("update_at", updates, {"i": indices.size, "col": width}, 1)
    settings = {"t": ctype(data.dtype), "index_type": ctype(indices.dtype), "how": node.attrs["combine"]}
    settings |= {"distinct": distinct, "cpu": distinct and target.cpu_schedule}
    return [copy, kernel.launch("scatter", (ceil_div(items, threads),), threads, **settings)]

"""top_k, and the gather of its values. A line is the elements along the axis, at one `row` and `col`."""

import itertools
import math

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.codegen.views import transposed_view
from armpy_cl.kernels.maps import ELEMENTS_PER_CPU_ITEM
from armpy_cl.target import Target, ceil_div
from armpy_core import TensorInfo
from armpy_core.backend import Tensor

# How many sorted runs one launch merges: first single elements, and then what the launch before left.
_FIRST_FAN_IN = 128
_FAN_IN = 16
_ITEMS_PER_ROUND = 1 << 20  # Few enough to keep a slow GPU far from its watchdog.


def plan_top_k(region: Region, target: Target) -> list[Launch]:
    return [_with_heaps(region, target)] if target.cpu_schedule else _by_merging(region, target)


def plan_gather_along(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    (x, indices), axis = node.inputs, node.attrs["axis"]
    rows, length, width = _around(x, axis)
    each = {"row": rows, "i": indices.shape[axis], "col": width}
    threads, per_item = target.group_size(256), ELEMENTS_PER_CPU_ITEM if target.cpu_schedule else 1
    kernel = Kernel(region)
    kernel.sizes(total=indices.size, count=indices.shape[axis], length=length, width=width, per_item=per_item)
    kernel.helper("position", ctype(indices.dtype))
    kernel.reader("source", x, each | {"i": length}, 1)
    kernel.reader("index_at", indices, each, 1)
    kernel.writer("finish", node.output, region.output, each, 1)
    groups = ceil_div(indices.size, threads * per_item)
    return [kernel.launch("gather_along", (groups,), threads, index_type=ctype(indices.dtype))]


def _around(x: Tensor, axis: int) -> tuple[int, int, int]:
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


def _entries(x: Tensor, count: int) -> Tensor:
    """Scratch memory for keys with their positions, as templates/top_k.cl.j2 has them."""
    return Tensor(TensorInfo((count, 2 if x.dtype.itemsize == 8 else 1), np.uint64))


def _kernel(region: Region, lanes: int, reads: bool, writes: bool) -> Kernel:
    node = region.anchor
    x, k = node.inputs[0], node.attrs["k"]
    rows, length, width = shape = _around(x, node.attrs["axis"])
    kernel = Kernel(region)
    kernel.sizes(lines=rows * width, length=length, width=width, k=k, largest=node.attrs["largest"])
    if reads:
        each, index = {"row": rows, "col": width, "i": length}, transposed_view(shape, (0, 2, 1))
        kernel.reader("source", x, each, 1, index)
        if lanes > 1:
            kernel.reader("sources", x, each, lanes, index)
    if writes:
        kernel.writer("finish", node.output, region.output, {"row": rows, "i": k, "col": width}, 1)
    return kernel


def _with_heaps(region: Region, target: Target) -> Launch:
    node = region.anchor
    x, length = node.inputs[0], node.inputs[0].shape[node.attrs["axis"]]
    t = ctype(x.dtype, target.lanes(length, x.dtype, *region.dtypes - {node.output.dtype}))
    lines_per_item = ceil_div(ELEMENTS_PER_CPU_ITEM, length)
    groups = ceil_div(x.size // length, lines_per_item)
    kernel = _kernel(region, t.lanes, reads=True, writes=True)
    kernel.sizes(lines_per_item=lines_per_item)
    kernel.pointer("heaps", _entries(x, groups * node.attrs["k"]), writable=True)
    return kernel.launch("top_k", (groups,), cpu=True, t=t)


def _by_merging(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    x, length = node.inputs[0], node.inputs[0].shape[node.attrs["axis"]]
    threads, launches, run_length = target.group_size(128), [], 1
    scratch = [_entries(x, x.size), _entries(x, x.size)]
    for level in itertools.count():
        fan_in = _FAN_IN if level else _FIRST_FAN_IN
        first, last = level == 0, run_length * fan_in >= length
        runs, kept = ceil_div(length, run_length), min(node.attrs["k"], run_length)
        kernel = _kernel(region, 1, reads=first, writes=last)
        kernel.sizes(runs=runs, run_length=run_length, kept=kept, fan_in=fan_in)
        if not first:
            kernel.pointer("before", scratch[1 - level % 2])
        if not last:
            kernel.pointer("after", scratch[level % 2], writable=True)
        items = x.size // length * runs * kept
        rounds = ceil_div(items, _ITEMS_PER_ROUND)
        settings = {"cpu": False, "t": ctype(x.dtype), "first": first, "last": last}
        launch = kernel.launch("top_k", (ceil_div(items, rounds * threads),), threads, **settings)
        launches.append(launch._replace(rounds=rounds))
        if last:
            break
        run_length *= fan_in
    return launches

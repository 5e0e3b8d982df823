"""Kernels that are nothing but an expression: elementwise chains and movements."""

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.sizes import larger
from armpy_cl.target import Target, ceil_div
from armpy_core.backend import Tensor, is_elementwise, same_size

ELEMENTS_PER_CPU_ITEM = 4096


def plan(region: Region, target: Target) -> list[Launch]:
    return [launch(region, region.output, target)]


def plan_append(region: Region, target: Target) -> list[Launch]:
    return [launch(region, region.anchor.inputs[0], target, at_end_of=region.output)]


def launch(region: Region, output: Tensor, target: Target, at_end_of: Tensor | None = None) -> Launch:
    """Compute `output`, which is any tensor that the region's expressions can."""
    width = _row_width(region, output)
    rows, lanes = output.size // width, target.lanes(width, *region.dtypes, output.dtype)
    kernel = Kernel(region)
    kernel.sizes(rows=rows, width=width)
    kernel.writer("compute", None, output, {"row": rows, "col": width}, lanes, at_end_of=at_end_of)
    threads = target.group_size(256)
    if target.cpu_schedule:
        pieces, rows_per_item = (
            larger(width // ELEMENTS_PER_CPU_ITEM, 1),
            larger(ELEMENTS_PER_CPU_ITEM // width, 1),
        )
        cols_per_item = ceil_div(width, pieces * lanes) * lanes
        kernel.sizes(rows_per_item=rows_per_item, cols_per_item=cols_per_item)
        groups: tuple[int, ...] = (ceil_div(width, cols_per_item), ceil_div(rows, rows_per_item))
    else:
        groups = (ceil_div(output.size // lanes, threads),)
    return kernel.launch("map", groups, threads, cpu=target.cpu_schedule, lanes=lanes)


def _row_width(region: Region, output: Tensor) -> int:
    """All of the tensor where nothing moves or broadcasts; else its last axis, along which strides hold."""
    is_flat = all(
        (node.op == "reshape" or is_elementwise(node))
        and all(x.size == 1 or same_size(x.size, output.size) for x in node.inputs)
        for node in region.producers.values()
    )
    return output.size if is_flat else next((size for size in reversed(output.shape) if size > 1), 1)

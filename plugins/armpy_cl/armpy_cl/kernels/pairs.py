"""A product and the kernel before it, as one launch where that is quicker."""

from dataclasses import replace
from typing import NamedTuple

from armpy_cl.codegen.kernel import MOST_ARGUMENT_BYTES, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.kernels import convolution, matmul, product_gpu, windows
from armpy_cl.kernels.leads import Lead
from armpy_cl.kernels.product import Product
from armpy_cl.target import Target
from armpy_core.backend import Tensor, same_size


class Launches(NamedTuple):
    launches: int


def joined(lead: Lead, region: Region, target: Target) -> Product | None:
    """The product of `region` with `lead` in it, if its left operand is just the rows that `lead` gives."""
    node, operand = region.anchor, lead.region.output
    if node.op not in ("matmul", "conv2d") or not node.inputs[1].is_constant:
        return None
    if (node.op == "conv2d" and windows.is_depthwise(node)) or _epilogue_reads(region, operand):
        return None
    p = (matmul if node.op == "matmul" else convolution).as_product(region)
    is_rows = (
        p.batch == 1 and not p.window and p.a.channel == 1 and (same_size(p.a.row, p.inner) or p.rows == 1)
    )
    if not (is_rows and p.a.memory is operand and same_size(p.rows * p.inner, operand.size)):
        return None
    p = replace(p, lead=lead)
    return p if product_gpu.takes_lead(p, target) else None


def plan(lead: Lead, region: Region, target: Target) -> list[Launch] | None:
    """None if they are to be launched apart after all."""
    p = None if target.cpu_schedule else joined(lead, region, target)
    if not (p and (variant := matmul.PRODUCTS.chosen(p, target))):
        return None
    # Only tiles of local memory take a lead, which is no reason to prefer them.
    alone = matmul.PRODUCTS.chosen(replace(p, lead=None), target)
    counts = (1, 2) if alone in product_gpu.VARIANTS or variant.is_selected_by_entry(p, target) else (2, 1)
    if target.choose(f"launches of {p.name}", list(map(Launches, counts))).launches == 2:
        return None
    (launch,) = matmul.PRODUCTS.plan(p, target)
    return [launch] if launch.argument_bytes <= MOST_ARGUMENT_BYTES else None


def _epilogue_reads(region: Region, tensor: Tensor) -> bool:
    derived = {tensor}
    for y, node in region.producers.items():
        if node is not region.anchor and not derived.isdisjoint(node.inputs):
            derived.add(y)
    return region.output in derived

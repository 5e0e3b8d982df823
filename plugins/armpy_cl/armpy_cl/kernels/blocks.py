"""Products with weights that stay packed."""

from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.region import Region
from armpy_cl.kernels import blocks_cpu, blocks_gpu
from armpy_cl.kernels.block_product import BlockProduct
from armpy_cl.kernels.variants import Family
from armpy_cl.target import Target
from armpy_core.backend import Node

BLOCK_PRODUCTS = Family("block product", (*blocks_cpu.VARIANTS, *blocks_gpu.VARIANTS))


def obstacle(node: Node) -> str | None:
    steps, bits = node.inputs[1], node.attrs["bits"]
    if not all(x.is_constant for x in node.inputs[1:]):
        return "its block_matmul kernels pack constant weights"
    fits = steps.shape[2] % 4 == 0 and steps.shape[2] % bits == 0
    return None if fits else "its block_matmul kernels take blocks of whole words, and of a multiple of 8"


def plan(region: Region, target: Target) -> list[Launch]:
    """The packing depends on the schedule alone, so one copy serves the prompt and the steps after it."""
    if target.cpu_schedule:
        return BLOCK_PRODUCTS.plan(BlockProduct(region, target.vector_bytes // 2, 1), target)
    return BLOCK_PRODUCTS.plan(BlockProduct(region, blocks_gpu.PANEL, blocks_gpu.MOST_WORDS), target)

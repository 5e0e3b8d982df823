"""Matrix products."""

import math
from collections.abc import Sequence

from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.views import View, broadcast_view, contiguous_strides, identity, strides_of, view
from armpy_cl.kernels import product_cpu, product_gpu, product_registers
from armpy_cl.kernels.product import Left, Product, Right
from armpy_cl.kernels.variants import Family
from armpy_cl.target import Target
from armpy_core.backend import typical_size

PRODUCTS = Family("product", (*product_cpu.VARIANTS, *product_gpu.VARIANTS, *product_registers.VARIANTS))


def plan(region: Region, target: Target) -> list[Launch]:
    return PRODUCTS.plan(as_product(region), target)


def as_product(region: Region) -> Product:
    node = region.anchor
    (a, b), batch_shape = node.inputs, node.output.shape[:-2]
    # Plans share the packing of a weight, so it must not follow from the symbolic sizes of one of them.
    rows, (inner, columns) = a.shape[-2], b.shape[-2:]
    batch, count = math.prod(batch_shape), math.prod(b.shape[:-2])
    memory, index = region.strided(a)
    in_output = None
    if count == 1 and not index.strides((batch * rows, inner)):
        index, in_output = _rows_as_in_memory(index, a.shape, columns)
    if count == 1 and (strides := index.strides((batch * rows, inner))):
        batch, rows, a_batch, b_batch = 1, batch * rows, View((), index.offset), View(())
    else:
        *by_axis, row_stride, channel_stride = strides_of(index, a.shape)
        strides = [row_stride, channel_stride]
        by_axis = [0] * (len(batch_shape) - len(by_axis)) + by_axis
        a_batch = view(zip(batch_shape, by_axis, strict=True), index.offset)
        b_batch = broadcast_view(b.shape[:-2], batch_shape)
    left = Left(memory, a_batch, strides[0], strides[1] if inner > 1 else 1)
    right = Right(
        b, count, b_batch, identity(b.size), lambda value: value.reshape(count, inner, columns), "matmul"
    )
    return Product(region, node.output, region.output, in_output, batch, rows, columns, inner, left, right)


def _rows_as_in_memory(index: View, shape: Sequence[int], columns: int) -> tuple[View, View | None]:
    """If in another order the rows of A are evenly spaced: A in that order, and where the results then go."""
    strides, outputs = strides_of(index, shape), contiguous_strides((*shape[:-1], columns))
    order = [*sorted(range(len(shape) - 1), key=lambda axis: -typical_size(strides[axis])), -1]
    reordered = view(((shape[axis], strides[axis]) for axis in order), index.offset)
    if not reordered.strides((math.prod(shape[:-1]), shape[-1])):
        return index, None
    return reordered, view([*((shape[axis], outputs[axis]) for axis in order[:-1]), (columns, 1)])

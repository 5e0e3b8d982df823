"""Matrix products."""

import math

from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.views import View, broadcast_view, identity, strides_of, view
from armpy_cl.kernels import product_cpu, product_gpu, product_registers
from armpy_cl.kernels.product import Left, Product, Right
from armpy_cl.kernels.variants import Family
from armpy_cl.target import Target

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
    return Product(region, node.output, region.output, None, batch, rows, columns, inner, left, right)

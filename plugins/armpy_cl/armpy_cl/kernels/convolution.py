"""Chooses how to compute a convolution. Most become a product whose rows are output pixels."""

from armpy_cl.codegen.kernel import Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.views import identity, strides_of, transposed_view, view
from armpy_cl.kernels import windows, winograd
from armpy_cl.kernels.matmul import PRODUCTS
from armpy_cl.kernels.product import Left, Product, Right
from armpy_cl.target import Target
from armpy_core.backend import same_size


def plan(region: Region, target: Target) -> list[Launch]:
    node = region.anchor
    if windows.is_depthwise(node):
        return windows.plan(region, target)
    if size := winograd.tile_size(node, target):
        return winograd.plan(region, target, size)
    return PRODUCTS.plan(as_product(region), target)


def as_product(region: Region) -> Product:
    node = region.anchor
    (x, weights), groups = node.inputs, node.attrs["groups"]
    outputs, channels = weights.shape[0], weights.shape[3]
    columns, rows, inner = outputs // groups, node.output.size // outputs, weights.size // outputs
    memory, index = region.strided(x)
    a_image, a_line, a_row, a_channel = strides_of(index, x.shape)
    window = {**windows.sizes(node), "a_image": a_image, "a_line": a_line}
    is_pointwise = (
        inner == channels
        and same_size(x.shape[:3], node.output.shape[:3])
        and not any(map(any, node.attrs["pads"]))
    )
    flat = index.strides((rows, x.shape[3])) if is_pointwise else None
    left = Left(
        memory,
        view([(groups, channels * a_channel)], index.offset),
        flat[0] if flat else a_row,
        a_channel if channels > 1 else 1,
    )
    right = Right(
        weights,
        groups,
        identity(groups),
        transposed_view((groups, columns, inner), (0, 2, 1)),
        lambda value: value.reshape(groups, columns, inner).transpose(0, 2, 1),
        ("groups", groups),
    )
    in_output = view([(groups, columns), (rows, outputs), (columns, 1)])
    return Product(
        region,
        node.output,
        region.output,
        in_output,
        groups,
        rows,
        columns,
        channels,
        left,
        right,
        None if flat else window,
    )

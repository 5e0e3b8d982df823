"""Winograd's 3 x 3 convolution: fewer multiplications, for larger weights and two transforms."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.codegen.views import identity, view
from armpy_cl.kernels.matmul import PRODUCTS
from armpy_cl.kernels.product import Left, Product, Right
from armpy_cl.target import Target, ceil_div, ceil_power_of_two
from armpy_core import TensorInfo
from armpy_core.backend import Array, Node, Tensor, typical_size

Matrix = tuple[tuple[float, ...], ...]


class Transforms(NamedTuple):
    image: Matrix
    weights: Matrix
    result: Matrix


# By the size of an output tile, for the points 0, 1, -1, then 2, -2, and infinity.
_TRANSFORMS = {
    2: Transforms(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
    ),
    4: Transforms(
        ((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0),
         (0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1)),
        ((1 / 4, 0, 0), (-1 / 6, -1 / 6, -1 / 6), (-1 / 6, 1 / 6, -1 / 6),
         (1 / 24, 1 / 12, 1 / 6), (1 / 24, -1 / 12, 1 / 6), (0, 0, 1)),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
    ),
}  # fmt: skip


# Of an image. Transformed, it is up to several times as large, and must still fit one buffer.
_MOST_ELEMENTS = 1 << 25


class Method(NamedTuple):
    winograd: int


def tile_size(node: Node, target: Target) -> int:
    """The size of the output tiles to compute `node` in, or 0 if it is better computed directly."""
    weights, attrs = node.inputs[1], node.attrs
    outputs, height, width, channels = weights.shape
    is_plain = (height, width, attrs["groups"]) == (3, 3, 1) and attrs["strides"] == attrs["dilations"] == (
        1,
        1,
    )
    if not (
        is_plain and weights.is_constant and weights.dtype == np.float32 and min(outputs, channels) >= 32
    ):
        return 0
    # Transformed tiles would need float32 again.
    if not target.winograd or (target.half_storage and not target.cpu_schedule):
        return 0
    if math.prod(node.output.shape[:3]) * max(channels, outputs) > _MOST_ELEMENTS:
        return 0
    images, out_height, out_width, _ = map(typical_size, node.output.shape)
    pixels = images * out_height * out_width

    def cost(method: Method) -> float:
        """In multiplications. Moving one float through memory costs as much as several."""
        size = method.winograd
        if not size:
            return 9 * channels * outputs * (pixels + per_weight)
        tiles, places = images * ceil_div(out_height, size) * ceil_div(out_width, size), (size + 2) ** 2
        moved = tiles * places * (channels + outputs)
        return places * channels * outputs * (tiles + per_weight) + per_moved * moved + two_launches

    per_weight, per_moved, two_launches = (
        (8, 16, 2e6) if target.cpu_schedule else (16, 60, 2e6 * target.compute_units)
    )
    problem = f"convolution 3x3 {ceil_power_of_two(images)}x{out_height}x{out_width} {channels} to {outputs}"
    best = target.choose(problem, sorted(map(Method, (0, *_TRANSFORMS)), key=cost))
    return int(target.packing(weights, "winograd", best.winograd))


def plan(region: Region, target: Target, size: int) -> list[Launch]:
    node, transforms = region.anchor, _TRANSFORMS[size]
    (x, weights), y = node.inputs, node.output
    channels, outputs, places = x.shape[3], y.shape[3], (size + 2) ** 2
    down, across = ceil_div(y.shape[1], size), ceil_div(y.shape[2], size)
    tiles = y.shape[0] * down * across
    before, after = (Tensor(TensorInfo((places, tiles, n), np.float32)) for n in (channels, outputs))

    def transform(image: Tensor, transformed: Tensor, matrix: Matrix, top: int = 0, left: int = 0) -> Launch:
        images, height, width, depth = image.shape
        # Four lanes of a whole tile are more than a GPU's registers hold.
        on_gpu = 1 if depth % 2 or (size > 2 and target.profile.is_short_of_registers) else 2
        lanes = target.lanes(depth, image.dtype) if target.cpu_schedule else on_gpu
        kernel, by_tile = Kernel(region), {"place": places, "tile": tiles, "c": depth}
        kernel.sizes(tiles=tiles, tiles_down=down, tiles_across=across, pad_top=top, pad_left=left)
        kernel.sizes(height=height, width=width, channels=depth)
        if image is x:
            kernel.reader("source", x, {"image": images, "y": height, "x": width, "c": depth}, lanes)
            kernel.writer("finish", transformed, transformed, by_tile, lanes)
        else:
            kernel.reader("source", transformed, by_tile, lanes)
            kernel.writer("finish", y, region.output, {"pixel": images * height * width, "c": depth}, lanes)
        threads = target.group_size(128)
        groups = tiles if target.cpu_schedule else ceil_div(tiles * depth // lanes, threads)
        settings = {"cpu": target.cpu_schedule, "is_input": image is x, "size": size, "matrix": matrix}
        return kernel.launch("winograd", (groups,), threads, t=ctype(np.float32, lanes), **settings)

    a = Left(before, view([(places, tiles * channels)]), channels, 1)
    b = Right(
        weights,
        places,
        identity(places),
        identity(1),
        partial(_transformed, transforms.weights),
        ("winograd", size),
    )
    (top, _), (left, _) = node.attrs["pads"]
    return [
        transform(x, before, transforms.image, top, left),
        *PRODUCTS.plan(Product(region, after, after, None, places, tiles, outputs, channels, a, b), target),
        transform(y, after, transforms.result),
    ]


def _transformed(matrix: Matrix, weights: Array) -> Array:
    """[place in tile, in, out], from [out, 3, 3, in]."""
    outputs, _, _, channels = weights.shape
    # In small products: a large one would leave BLAS's threads spinning on the cores that the run needs.
    by_channel = np.ascontiguousarray(weights.reshape(outputs, 9, channels).T)
    transformed: Array = np.kron(matrix, matrix).astype(np.float32) @ by_channel
    return transformed.swapaxes(0, 1)

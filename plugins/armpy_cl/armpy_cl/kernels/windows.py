"""Depthwise convolution and pooling."""

from functools import partial
from typing import NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch, Packed
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype, lowest
from armpy_cl.sizes import roughly
from armpy_cl.target import Target, ceil_div, ceil_power_of_two
from armpy_core.backend import Array, Node, typical_size

MOST_UNROLLED_TAPS = 25
_OF_UNROLLING = ("window_height", "window_width", "stride_x", "dilation_x")


class Step(NamedTuple):
    pixels: int


def is_depthwise(node: Node) -> bool:
    """With constant weights. Any other convolution is a product for each group."""
    x, weights = node.inputs
    return weights.is_constant and 1 < node.attrs["groups"] == x.shape[3] == weights.shape[0]


def sizes(node: Node) -> dict[str, int]:
    """The geometry of a convolution or a pool, by the names that templates use."""
    attrs = node.attrs
    pairs = {
        ("height", "width"): node.inputs[0].shape[1:3],
        ("out_height", "out_width"): node.output.shape[1:3],
        ("window_height", "window_width"): attrs.get("window") or node.inputs[1].shape[1:3],
        ("stride_y", "stride_x"): attrs["strides"],
        ("dilation_y", "dilation_x"): attrs["dilations"],
        ("pad_top", "pad_left"): [before for before, _ in attrs["pads"]],
    }
    return {name: size for names, pair in pairs.items() for name, size in zip(names, pair, strict=True)}


def define_sizes(kernel: Kernel, node: Node) -> None:
    """Those that a small window unrolls by are compiled in."""
    geometry = sizes(node)
    unrolls = geometry["window_height"] * geometry["window_width"] <= MOST_UNROLLED_TAPS
    kernel.sizes(unrolls, **{name: geometry.pop(name) for name in _OF_UNROLLING})
    kernel.sizes(**geometry)


def packed_weights(node: Node, lanes: int, shorts: bool) -> Packed:
    held = ctype(node.output.dtype).held
    return Packed(node.inputs[1], held, (lanes, shorts), partial(_pack, lanes, shorts))


def plan(region: Region, target: Target) -> list[Launch]:
    node, geometry = region.anchor, sizes(region.anchor)
    x, (images, out_height, out_width, channels) = node.inputs[0], node.output.shape
    t = ctype(ctype(node.output.dtype).held, target.lanes(channels, node.output.dtype))
    window = geometry["window_height"], geometry["window_width"]
    step, dilation = geometry["stride_x"], geometry["dilation_x"]
    unrolls = window[0] * window[1] <= MOST_UNROLLED_TAPS
    sizes_met = map(typical_size, (ceil_power_of_two(typical_size(images * out_height)), out_width, channels))
    extent = "x".join(map(str, sizes_met))
    problem = f"window {x.dtype} {window[0]}x{window[1]}/{step} {extent}"
    pixels = target.choose(problem, _steps(node.output.size // t.lanes, target)).pixels if unrolls else 1

    kernel, shorts = Kernel(region), False
    define_sizes(kernel, node)
    kernel.sizes(images=images, channels=channels)
    kernel.scalar(np.array(lowest(x.dtype) if node.op == "max_pool2d" else 0, t.held), "neutral")
    kernel.reader("source", x, dict(zip(("image", "y", "x", "c"), x.shape, strict=True)), t.lanes)
    by_pixel = {"pixel": node.output.size // channels, "c": channels}
    kernel.writer("finish", node.output, region.output, by_pixel, t.lanes)
    if node.op == "conv2d":
        shorts = target.multiplies_shorts(x, node.inputs[1], t.held, t.lanes)
        kernel.pointer("weights", packed_weights(node, t.lanes if target.cpu_schedule else channels, shorts))

    threads, lines = target.group_size(128), images * out_height
    items = lines if target.cpu_schedule else lines * ceil_div(out_width, pixels) * channels // t.lanes
    settings = {
        "op": node.op,
        "cpu": target.cpu_schedule,
        "t": t,
        "pixels": pixels,
        "shorts": shorts,
        "window": None,
    }
    if unrolls:
        offsets = sorted({p * step + tap * dilation for p in range(pixels) for tap in range(window[1])})
        settings |= {"window": window, "step": step, "dilation": dilation, "offsets": tuple(offsets)}
    return [kernel.launch("window", (ceil_div(items, threads),), threads, **settings)]


def _steps(vectors: int, target: Target) -> list[Step]:
    """More pixels at once save loads, but leave a GPU fewer work-items."""
    is_plenty = target.cpu_schedule or roughly(vectors) >= 2048 * target.compute_units
    return [Step(pixels) for pixels in ((4, 2, 1) if is_plenty else (1, 2, 4))]


def _pack(lanes: int, shorts: bool, weights: Array) -> Array:
    """[vector, tap, lane]. The last vector may overlap the one before."""
    channels, weights = len(weights), weights.astype(np.uint16) if shorts else weights
    starts = np.minimum(np.arange(0, channels, lanes), channels - lanes)
    return weights.reshape(channels, -1)[starts[:, None] + np.arange(lanes)].transpose(0, 2, 1)

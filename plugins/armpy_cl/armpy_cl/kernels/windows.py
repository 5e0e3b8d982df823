"""Depthwise convolution and pooling."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Image, Kernel, Launch, Packed
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype, lowest
from armpy_cl.kernels.variants import DOT_FORMS, SUBGROUP, Family, Form, Untunable, Variant, pack_bytes
from armpy_cl.sizes import roughly
from armpy_cl.target import Target, ceil_div, ceil_power_of_two
from armpy_core.backend import Array, Node, typical_size

_MOST_UNROLLED_TAPS = 49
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
    unrolls = geometry["window_height"] * geometry["window_width"] <= _MOST_UNROLLED_TAPS
    kernel.sizes(unrolls, **{name: geometry.pop(name) for name in _OF_UNROLLING})
    kernel.sizes(**geometry)


def packed_weights(node: Node, lanes: int, shorts: bool) -> Packed:
    held = ctype(node.output.dtype).held
    return Packed(node.inputs[1], held, (lanes, shorts), partial(_pack, lanes, shorts))


class Window(NamedTuple):
    region: Region

    @property
    def dtype(self) -> np.dtype[Any]:
        return ctype(self.region.anchor.output.dtype).held

    @property
    def shape(self) -> tuple[int, int]:
        geometry = sizes(self.region.anchor)
        return geometry["window_height"], geometry["window_width"]

    @property
    def unrolls(self) -> bool:
        return math.prod(self.shape) <= _MOST_UNROLLED_TAPS

    @property
    def name(self) -> str:
        node, (height, width) = self.region.anchor, map(typical_size, self.shape)
        images, out_height, out_width, channels = map(typical_size, node.output.shape)
        extent = f"{ceil_power_of_two(images * out_height)}x{out_width}x{channels}"
        return f"window {node.inputs[0].dtype} {height}x{width}/{node.attrs['strides'][1]} {extent}"

    def lanes(self, target: Target) -> int:
        y = self.region.anchor.output
        return target.lanes(y.shape[3], y.dtype)


def plan(region: Region, target: Target) -> list[Launch]:
    return WINDOWS.plan(Window(region), target)


def _plan(
    template: str, form: Form, problem: Window, target: Target, chosen: Step | Untunable
) -> list[Launch]:
    region, window, pixels = problem.region, problem.shape, chosen.pixels if isinstance(chosen, Step) else 1
    node, t = region.anchor, ctype(problem.dtype, problem.lanes(target))
    x, (images, out_height, out_width, channels) = node.inputs[0], node.output.shape
    step, dilation = node.attrs["strides"][1], node.attrs["dilations"][1]

    kernel, shorts = Kernel(region), False
    define_sizes(kernel, node)
    kernel.sizes(images=images, channels=channels)
    kernel.scalar(np.array(lowest(x.dtype) if node.op == "max_pool2d" else 0, t.held), "neutral")
    kernel.reader("source", x, dict(zip(("image", "y", "x", "c"), x.shape, strict=True)), t.lanes)
    by_pixel = {"pixel": node.output.size // channels, "c": channels}
    kernel.writer("finish", node.output, region.output, by_pixel, t.lanes)
    if node.op == "conv2d":
        shorts = target.multiplies_shorts(x, node.inputs[1], t.held, t.lanes)
        weights = packed_weights(node, t.lanes if target.cpu_schedule else channels, shorts)
        kernel.pointer("weights", _in_form(form, weights))

    threads, lines = target.group_size(128), images * out_height
    places = lines * ceil_div(out_width, pixels)
    if form.weights == "subgroups":
        places = ceil_div(places, SUBGROUP) * SUBGROUP
    items = lines if target.cpu_schedule else places * channels // t.lanes
    settings = {
        "op": node.op,
        "cpu": target.cpu_schedule,
        "t": t,
        "pixels": pixels,
        "shorts": shorts,
        "window": None,
    }
    if problem.unrolls:
        offsets = sorted({p * step + tap * dilation for p in range(pixels) for tap in range(window[1])})
        settings |= {"window": window, "step": step, "dilation": dilation, "offsets": tuple(offsets)}
    if template == "window_lines":
        settings |= {**form._asdict(), "is_offset": form.is_offset}
    return [kernel.launch(template, (ceil_div(items, threads),), threads, **settings)]


def _steps(problem: Window, target: Target) -> list[Step] | list[Untunable]:
    """More pixels at once save loads, but leave a GPU fewer work-items."""
    if not problem.unrolls:
        return [Untunable()]
    vectors = problem.region.anchor.output.size // problem.lanes(target)
    is_plenty = target.cpu_schedule or roughly(vectors) >= 2048 * target.compute_units
    return [Step(pixels) for pixels in ((4, 2, 1) if is_plenty else (1, 2, 4))]


def _steps_in_lines(form: Form, problem: Window, target: Target) -> list[Step]:
    node, lanes, profile = problem.region.anchor, problem.lanes(target), target.profile
    if not problem.unrolls or (form.needs and not _computes(form, problem, target)):
        return []
    room = roughly(node.output.size // lanes) // (profile.busy_items * target.compute_units)
    most = max(min(room, profile.sums // 8), 1)
    return [Step(pixels) for pixels in sorted((4, 2, 1), key=lambda pixels: pixels > most)]


def _computes(form: Form, problem: Window, target: Target) -> bool:
    node, is_float = problem.region.anchor, problem.dtype == np.float32
    # Special arithmetic sums along a line of the window, so that must have more than one tap.
    if node.op != "conv2d" or (form.arithmetic and problem.shape[1] == 1):
        return False
    (x, weights), channels = node.inputs, node.output.shape[3]
    if form.dots:
        return x.dtype == np.uint8 and weights.dtype == np.int8 and problem.dtype == np.int32
    if form.arithmetic == "halves" and not (target.half_arithmetic and is_float):
        return False
    if form.weights == "images":
        return is_float and problem.lanes(target) == 4 and channels <= 4 * target.largest_image
    if form.weights == "subgroups":
        # With fewer pixels most of a subgroup would idle. Integers spill when 16 are requantized at once.
        is_filled = roughly(node.output.size // channels) >= 2 * SUBGROUP
        return is_float and is_filled and target.largest_group >= SUBGROUP
    return True


def _in_form(form: Form, weights: Packed) -> Packed:
    if form.dots:
        pack = partial(pack_bytes, _lines_in_fours, weights.constant.shape[0], form.is_offset)
        return weights._replace(form=("taps in bytes", form.is_offset), pack=pack)
    if form.arithmetic == "halves":
        weights = weights._replace(dtype=np.dtype(np.float16))
    return Image(*weights) if form.weights == "images" else weights


def _lines_in_fours(weights: Array) -> Array:
    """[1, tap, channel], with zeros that fill up each line of the window."""
    padded = np.pad(weights, ((0, 0), (0, 0), (0, -weights.shape[2] % 4), (0, 0)))
    return padded.reshape(len(weights), -1).T[None]


def _pack(lanes: int, shorts: bool, weights: Array) -> Array:
    """[vector, tap, lane]. The last vector may overlap the one before."""
    channels, weights = len(weights), weights.astype(np.uint16) if shorts else weights
    starts = np.minimum(np.arange(0, channels, lanes), channels - lanes)
    return weights.reshape(channels, -1)[starts[:, None] + np.arange(lanes)].transpose(0, 2, 1)


def _in_lines(name: str, form: Form, is_newer: bool = True) -> Variant[Window]:
    steps, launches = partial(_steps_in_lines, form), partial(_plan, "window_lines", form)
    return Variant(name, steps, launches, needs=form.needs, is_newer=is_newer)


WINDOWS = Family(
    "window",
    (
        Variant("vectors", _steps, partial(_plan, "window", Form()), cpu_schedule=True, suffix=""),
        Variant("unrolled", _steps, partial(_plan, "window", Form()), suffix=""),
        _in_lines("lines", Form(), is_newer=False),
        _in_lines("images", Form("images"), is_newer=False),
        _in_lines("subgroups", Form("subgroups")),
        _in_lines("halves", Form(arithmetic="halves")),
        _in_lines("halves_in_images", Form("images", "halves")),
        *(_in_lines(name, Form(arithmetic=name)) for name in DOT_FORMS),
    ),
)

"""ONNX's attributes for sliding windows."""

from collections.abc import Sequence
from dataclasses import replace

from armpy_core.graph import Shape
from armpy_core.ops.registry import require
from armpy_core.ops.window import Window
from armpy_core.readers.onnx.operators.common import one_of

AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_of(
    sizes: Shape,
    extents: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """The window over an image of the spatial `sizes`. `pads` has all the befores, then all the afters."""
    require(len(sizes) == len(extents), "the window and the image differ in rank")
    require(len(pads) in (0, 2 * len(sizes)), "each spatial axis needs two pads")
    pairs = [] if auto_pad == "VALID" else list(zip(pads, pads[len(sizes) :], strict=False))
    window = Window.of(extents, strides, dilations, pairs)
    if one_of(auto_pad, AUTO_PADS).startswith("SAME"):
        return window.same(sizes, extra_before=auto_pad == "SAME_LOWER")
    return window


def with_partial_windows(window: Window, sizes: Shape, ceil_mode: int) -> Window:
    """Padded for the windows of a pool that hang over the end of the image and its own padding.

    With `ceil_mode` a last, partial window counts, unless it would start in the padding. Without, ONNX
    Runtime rounds the number of strides towards zero, so that a first window which overhangs by less than
    a stride still counts. Models that are run on small images rely on that.
    """
    pads = []
    for size, span, stride, (before, after) in zip(
        sizes, window.spans, window.strides, window.pads, strict=True
    ):
        room = size + before + after - span
        if ceil_mode or room < 0:
            last_start = -(-room // stride) * stride
            if last_start >= size + before:
                last_start -= stride
            after = max(0, last_start + span - size - before)
        pads.append((before, after))
    return replace(window, pads=tuple(pads))

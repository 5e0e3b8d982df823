"""Sizes and lays out a picture for a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from armpy_core._limits import limits
from armpy_core.errors import InputError
from armpy_core.graph import Array, TensorInfo
from armpy_core.quantization import quantize

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class Normalization:
    """value = (pixel - mean) * scale, for pixels of 0 to 255, with one number in all or one per channel."""

    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None
    bgr: bool = False


def read_image(path: Path) -> Image:
    """The picture in RGB as a viewer shows it: upright, and on white where it is transparent."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with path.open("rb") as file:
        try:
            image = ImageOps.exif_transpose(Image.open(file))
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit grey at 255.
                image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        except UnidentifiedImageError:
            raise InputError(f"{path} is not an image, and its name ends in neither .npy nor .npz") from None
        # Each of Pillow's decoders has errors of its own for a damaged file.
        except Exception as error:
            raise InputError(f"cannot read the image {path}: {error}") from None


def image_array(image: Image, name: str, info: TensorInfo, normalization: Normalization) -> Array:
    """Stretch `image` to the input's height and width. Where those are symbolic, it keeps its own."""
    from PIL.Image import Resampling

    layout = _layout(name, info)
    sizes = {"N": 1, "H": image.height, "W": image.width, "C": 1}
    sizes |= {axis: size for axis, size in zip(layout, info.shape, strict=True) if isinstance(size, int)}
    filled = TensorInfo(sizes.values(), np.float32)
    if not 0 < filled.nbytes <= limits.tensor_bytes:
        raise InputError(f"input {name!r} is {info}, which is empty or beyond armpy.limits.tensor_bytes")
    resized = image.convert(_MODES[sizes["C"]]).resize((sizes["W"], sizes["H"]), Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(resized))
    values = _normalized(pixels[..., ::-1] if normalization.bgr else pixels, info, normalization)
    present = [axis for axis in "NHWC" if axis in layout]
    batch = np.broadcast_to(values, filled.shape).reshape([sizes[axis] for axis in present])
    return np.ascontiguousarray(batch.transpose([present.index(axis) for axis in layout]))


def _layout(name: str, info: TensorInfo) -> str:
    shape = info.shape
    if len(shape) in (3, 4):
        # Three channels are surer evidence than one, which in rank 3 is likelier the batch.
        for channels in (3, 1):
            if shape[-1] == channels:
                return "NHWC"[-len(shape) :]
            if shape[-3] == channels:
                return "NCHW"[-len(shape) :]
    raise InputError(f"input {name!r} is {info}, which is no image of 1 or 3 channels: give a .npy file")


def _normalized(pixels: Array, info: TensorInfo, normalization: Normalization) -> Array:
    mean, scale = normalization.mean, normalization.scale
    if mean is None and scale is None:
        if info.dtype == np.int8:
            return (pixels.astype(np.int16) - 128).astype(np.int8)
        if info.dtype.kind != "f":
            return pixels.astype(info.dtype)
        scale = (1 / 255,)
    for option, numbers in (("--mean", mean), ("--scale", scale)):
        if numbers and len(numbers) not in (1, pixels.shape[-1]):
            raise InputError(f"{option} has {len(numbers)} numbers for {pixels.shape[-1]} channel(s)")
    return quantize((pixels - np.array(mean or 0.0)) * np.array(scale or 1.0), info)

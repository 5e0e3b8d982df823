"""Makes up inputs for a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from armpy_core._limits import limits
from armpy_core.errors import InputError
from armpy_core.graph import Array, Shape, TensorInfo
from armpy_core.runtime.arrays import fits
from armpy_core.runtime.network import Network, unranked_names

Shapes: TypeAlias = Mapping[str, int | Sequence[int]]


def random_inputs(
    network: Network, shapes: Shapes | None = None, given: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """The arrays in `given`, and for every other input seeded random values.

    `shapes` has an input's shape under its name, or a symbolic size under that name. Other symbolic sizes
    follow `given`, and a leading one is 1 by default. Floats lie in [0, 1) and 8-bit integers span their
    range. Wider integers are 0 or 1, since they are mostly indices and masks.
    """
    arrays = dict(given or {})
    known = fix_shapes(network, shapes or {}, arrays)
    generator = np.random.default_rng(0)
    for name, info in network.inputs.items():
        if name in arrays:
            continue
        if name not in known:
            raise InputError(f"the model does not give the shape of {name!r}: use --shape or shapes=")
        shape = [1 if axis == 0 and isinstance(size, str) else size for axis, size in enumerate(known[name])]
        if any(isinstance(size, str) for size in shape):
            example = "x".join("N" if isinstance(size, str) else str(size) for size in shape)
            raise InputError(f"input {name!r} is {info}: give its sizes, as in --shape {name}={example}")
        arrays[name] = _random(TensorInfo(shape, info.dtype), generator)
    return arrays


def fix_shapes(
    network: Network, shapes: Shapes, given: Mapping[str, Array]
) -> dict[str, tuple[int | str, ...]]:
    """The shape of each input of known rank, with all the symbolic sizes that `shapes` and `given` fix."""
    inputs, unranked = network.inputs, unranked_names(network)
    symbols = {size: None for info in inputs.values() for size in info.shape if isinstance(size, str)}
    whole: dict[str, Shape] = {}
    sizes: dict[str, int] = {}
    for name, value in shapes.items():
        shape = tuple(np.atleast_1d(value).tolist())
        if not all(isinstance(size, int) and size >= 0 for size in shape):
            raise InputError(f"the sizes for {name!r} must be whole numbers, not {value!r}")
        if name in inputs and (name in unranked or fits(shape, inputs[name].shape)):
            whole[name] = shape
        elif name in symbols and len(shape) == 1:
            sizes[name] = shape[0]
        elif name in inputs or name in symbols:
            what = inputs.get(name) or "one size"
            raise InputError(f"{name!r} is {what}, which the shape {list(shape)} does not fit")
        else:
            names = ", ".join(map(repr, [*inputs, *symbols]))
            raise InputError(f"the model has no input or symbolic size {name!r}, only {names}")
    whole |= {name: np.shape(array) for name, array in given.items() if name in inputs}
    for name, shape in whole.items():
        for declared, size in zip(inputs[name].shape, shape, strict=False):
            if isinstance(declared, str):
                sizes.setdefault(declared, size)
    return {
        name: whole[name] if name in whole else tuple(sizes.get(size, size) for size in info.shape)
        for name, info in inputs.items()
        if name in whole or name not in unranked
    }


def _random(info: TensorInfo, generator: np.random.Generator) -> Array:
    if info.nbytes > limits.tensor_bytes:
        raise InputError(f"a tensor {info} is larger than armpy.limits.tensor_bytes")
    if info.dtype.kind == "f":
        return np.asarray(generator.random(info.shape, np.float32), info.dtype)
    if info.dtype.kind in "iu" and info.dtype.itemsize == 1:
        bounds = np.iinfo(info.dtype)
        return np.asarray(generator.integers(bounds.min, bounds.max + 1, info.shape, info.dtype))
    return np.asarray(generator.integers(0, 2, info.shape, np.int8), info.dtype)

"""Checks of the sizes that a file chooses, made before anything is allocated for them."""

import math
from collections.abc import Sequence

from armpy_core._limits import limits
from armpy_core.errors import UnsupportedError
from armpy_core.ops.registry import none_negative, require

MOST_AXES = 32


def require_size(shape: Sequence[int], itemsize: int = 8) -> None:
    """Call this before making an array whose size the model chooses."""
    require(none_negative(shape), f"the shape {list(shape)} has a negative size")
    # Even an empty tensor's other sizes decide how long tables of positions are.
    if math.prod(size or 1 for size in shape) * itemsize > limits.tensor_bytes:
        raise UnsupportedError(f"a tensor of shape {list(shape)} is larger than armpy.limits.tensor_bytes")


def require_steps(count: int, nodes_each: int) -> None:
    """Call this before unrolling a loop whose length the model chooses."""
    if count * nodes_each > limits.nodes:
        raise UnsupportedError(f"{count} steps need more nodes than armpy.limits.nodes")

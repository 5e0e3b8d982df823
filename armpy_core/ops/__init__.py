"""The operator set: each operator's shape rule beside its meaning, and the builder that applies them."""

from armpy_core.ops import (
    blocks,
    composites,
    elementwise,
    heavy,
    movement,
    quantized,
    recurrent,
    reductions,
    selection,
)
from armpy_core.ops.builder import GraphBuilder
from armpy_core.ops.registry import OPS, Op

__all__ = [
    "OPS",
    "GraphBuilder",
    "Op",
    "blocks",
    "composites",
    "elementwise",
    "heavy",
    "movement",
    "quantized",
    "recurrent",
    "reductions",
    "selection",
]

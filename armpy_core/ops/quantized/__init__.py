"""Quantized layers, and the integer arithmetic that they stand for.

`layers` has what all layers share, and each family has a module. The steps in fixed point also serve
TFLite's 16-bit operators, which are never offered whole.
"""

from armpy_core.ops.quantized import activations, arithmetic, pooling, products, softmax
from armpy_core.ops.quantized.layers import LAYERS

__all__ = ["LAYERS", "activations", "arithmetic", "pooling", "products", "softmax"]

"""The data that every later stage works on: tensor types, tensors, nodes and graphs."""

from armpy_core.graph.graph import Graph
from armpy_core.graph.node import Node
from armpy_core.graph.size import Size, Sizes, derived_size, is_symbolic, same_size, typical_size
from armpy_core.graph.tensor import Tensor
from armpy_core.graph.types import Array, Quantization, Shape, TensorInfo, is_float

__all__ = [
    "Array",
    "Graph",
    "Node",
    "Quantization",
    "Shape",
    "Size",
    "Sizes",
    "Tensor",
    "TensorInfo",
    "derived_size",
    "is_float",
    "is_symbolic",
    "same_size",
    "typical_size",
]

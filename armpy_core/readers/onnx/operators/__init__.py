"""ONNX's operators as lowerings, one family a file. Importing a family registers it."""

from armpy_core.readers.onnx.operators import (  # noqa: F401
    activations,
    attention,
    convolution,
    detection,
    einsum,
    elementwise,
    generators,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    signal,
)

"""The operators that ONNX Runtime's optimizers, quantizers and model builder write.

They are taken apart into what the plain model would have had, so that the same passes and kernels serve
both. Their schemas are in ONNX Runtime's docs/ContribOperators.md.
"""

from armpy_core.readers.onnx.operators.microsoft import (  # noqa: F401
    attention,
    blocks,
    fused,
    grouped_attention,
    normalization,
    quantized,
    rotary,
)

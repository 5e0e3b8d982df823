"""What the hardware can do with one layer."""

import math

from armpy_core.backend import Node
from armpy_npu.compiler import LOWERINGS

_MOST_AXES = 4
_WORD = 4  # Bytes: a concatenation copies whole words.


def obstacle(node: Node, layer_bytes: int) -> str | None:
    """Why the accelerator cannot run `node`, or None if it can."""
    if node.op not in LOWERINGS and node.op != "reshape":
        return f"it has no instruction for {node.op}"
    has_parameters = node.op in ("quantized_conv2d", "quantized_matmul", "gather")
    streamed = [*(node.inputs[:1] if has_parameters else node.inputs), node.output]
    if other := next((x for x in streamed if x.dtype.name not in ("int8", "uint8")), None):
        return f"it works on 8-bit integers, not on {other.dtype}"
    if node.op.startswith("quantized_") and any(x.ndim > _MOST_AXES for x in streamed):
        return f"its layers have at most {_MOST_AXES} axes"
    if has_parameters and not all(x.is_constant for x in node.inputs[1:]):
        return "weights, biases and indices must be constants, which are part of its program"
    if node.op == "quantized_matmul" and node.inputs[1].ndim > 2:
        return "its weights must be one matrix"
    if node.op in ("quantized_concat", "concat"):
        rows = [math.prod(x.shape[node.attrs["axis"] :]) for x in node.inputs[:-1]]
        if any(row % _WORD for row in rows):
            return f"each part of a concatenation must start at a multiple of {_WORD} bytes"
    if (needed := sum(x.info.nbytes for x in (*node.inputs, node.output))) > layer_bytes:
        return f"the layer has {needed} bytes of tensors, and its limit is {layer_bytes}"
    return None

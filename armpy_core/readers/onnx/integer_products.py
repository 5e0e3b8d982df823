"""Finds products of dequantized tensors, which then run on the integers themselves."""

from collections.abc import Callable, Mapping

from armpy_core.graph import Tensor
from armpy_core.readers.model import Call, Lowered, Lowering
from armpy_core.readers.onnx.operators.quantization import Dequantized
from armpy_core.readers.onnx.operators.quantized_products import PRODUCTS_OF_INTEGERS
from armpy_core.readers.onnx.scope import ScopedNode


def on_integers(
    node: ScopedNode, on_floats: Callable[..., Lowered], dequantizers: Mapping[str, ScopedNode]
) -> Call | None:
    """A call that also reads what the node's operands were dequantized from, if both were."""
    if node.op_type not in PRODUCTS_OF_INTEGERS or not all(name in dequantizers for name in node.inputs[:2]):
        return None
    sources = [dequantizers[name] for name in node.inputs[:2]]
    axes = [(source.attributes.get("axis", 1), source.attributes.get("block_size", 0)) for source in sources]

    def lower(
        b: Lowering,
        x_stored: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        w_stored: Tensor,
        w_scale: Tensor,
        w_zero: Tensor | None,
        *floats: Tensor,
    ) -> Lowered:
        x, w = (
            Dequantized(x_stored, x_scale, x_zero, *axes[0]),
            Dequantized(w_stored, w_scale, w_zero, *axes[1]),
        )
        product = PRODUCTS_OF_INTEGERS[node.op_type]
        y = product(b, x, w, *floats[2:], **node.attributes) if x.varies_only_along(None) else None
        return on_floats(b, *floats) if y is None else b.cast(y, dtype=floats[0].dtype)

    stored = [name for source in sources for name in (*source.inputs, "")[:3]]
    return Call(node.name, (*stored, *node.inputs), node.outputs, lower)

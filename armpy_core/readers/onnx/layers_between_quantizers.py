"""Finds DequantizeLinear, an operator, perhaps a Relu or Clip, and QuantizeLinear: one quantized layer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from armpy_core.graph import Tensor, TensorInfo
from armpy_core.quantization import quantize
from armpy_core.readers.model import Call, Lowered, Lowering
from armpy_core.readers.onnx.operators.quantization import Dequantized
from armpy_core.readers.onnx.operators.quantized_layers import LAYERS, Target, as_layer
from armpy_core.readers.onnx.scope import ScopedNode

_CLAMPS = ("Relu", "Clip")
_NOTED = frozenset({"DequantizeLinear", "QuantizeLinear", *_CLAMPS, *LAYERS})


class _Noted(NamedTuple):
    node: ScopedNode
    opset: int


class LayerFinder:
    """Is told of the nodes as they are translated, and then has each layer computed by its QuantizeLinear.

    The calls before that one stay. Nothing needs their results, unless the layer proves to have no such form.
    """

    def __init__(self) -> None:
        self._makers: dict[str, _Noted] = {}

    def note(self, node: ScopedNode, opset: int) -> None:
        if node.op_type in _NOTED:
            self._makers[node.outputs[0]] = _Noted(node, opset)

    def with_layers(self, calls: Sequence[Call], results: Iterable[str] = ()) -> list[Call]:
        """`results` are read from outside `calls`."""
        readers: dict[str, set[str]] = defaultdict(set, {name: {""} for name in results})
        for call in calls:
            for name in call.inputs:
                readers[name].add(call.outputs[0] if call.outputs else "")
        return [self._layer(call, readers) or call for call in calls]

    def _made_by(self, name: str, *op_types: str) -> ScopedNode | None:
        noted = self._makers.get(name)
        return noted.node if noted and noted.node.op_type in op_types else None

    def _layer(self, call: Call, readers: dict[str, set[str]]) -> Call | None:
        if not (call.outputs and (quantizer := self._made_by(call.outputs[0], "QuantizeLinear"))):
            return None
        real = quantizer.inputs[0]
        # A result that is needed in floats too would be computed twice.
        is_private = all(self._made_by(reader, "QuantizeLinear") for reader in readers[real])
        if clamp := self._made_by(real, *_CLAMPS):
            real = clamp.inputs[0]
            is_private = is_private and len(readers[real]) == 1
        if self._made_by(real, "DequantizeLinear"):
            node, opset = ScopedNode(call.name, "Identity", (real,), (), {}), self._makers[real].opset
        elif is_private and self._made_by(real, *LAYERS):
            node, opset = self._makers[real]
        else:
            return None
        operands = node.inputs[: LAYERS[node.op_type][0]]
        sources = [source for name in operands if (source := self._made_by(name, "DequantizeLinear"))]
        if len(sources) < len(operands):
            return None
        read = [*call.inputs, *(name for each in (*sources, node, clamp) if each for name in each.inputs)]
        inputs = tuple(dict.fromkeys(read))
        return replace(
            call, inputs=inputs, lower=_Layer(call, inputs, sources, node, opset, clamp, quantizer)
        )


@dataclass(frozen=True)
class _Layer:
    in_floats: Call
    inputs: Sequence[str]
    sources: Sequence[ScopedNode]
    node: ScopedNode
    opset: int
    clamp: ScopedNode | None
    quantizer: ScopedNode

    def __call__(self, b: Lowering, *inputs: Tensor) -> Lowered:
        tensors = dict(zip(self.inputs, inputs, strict=True))
        y = self.in_floats.lower(b, *(tensors[name] for name in self.in_floats.inputs))
        # A QuantizeLinear labels its result only if it divides float32 by a constant scale.
        if not isinstance(y, Tensor) or tensors[self.quantizer.inputs[0]].dtype != np.float32:
            return y
        target = self._target(y, tensors)
        operands = [_operand(source, tensors) for source in self.sources]
        if self.node.op_type == "Identity" and target and not target.bounds:
            (x,) = operands
            if (x.stored.dtype, x.quantization) == (target.dtype, target.quantization):
                return y  # The passes drop it.
        others = [tensors[name] for name in self.node.inputs[len(operands) :]]
        b._node_name = self.node.name
        layer = as_layer(
            b, self.node.op_type, target, operands, *others, opset=self.opset, **self.node.attributes
        )
        return layer or y

    def _target(self, y: Tensor, tensors: dict[str, Tensor]) -> Target | None:
        scale, *zero = (tensors[name] for name in self.quantizer.inputs[1:])
        target = Target.of(scale, zero[0] if zero else None, y.dtype)
        if not target or target.quantization != y.info.quantization:
            return None
        if not self.clamp:
            return target
        given = [*(tensors[name] for name in self.clamp.inputs[1:]), None, None][:2]
        if not all(x is None or x.is_constant for x in given):
            return None
        attributes = self.clamp.attributes
        defaults = (
            0 if self.clamp.op_type == "Relu" else attributes.get("min", -np.inf),
            attributes.get("max", np.inf),
        )
        low, high = (x.value.item() if x else default for x, default in zip(given, defaults, strict=True))
        # Quantizing keeps the order of values, so it may come before the clamp.
        bounds = quantize([low, high], TensorInfo((2,), target.dtype, target.quantization)).tolist()
        return target._replace(bounds=bounds) if low <= high else None


def _operand(source: ScopedNode, tensors: dict[str, Tensor]) -> Dequantized:
    stored, scale, *zero = (tensors[name] for name in source.inputs)
    axis, block_size = source.attributes.get("axis", 1), source.attributes.get("block_size", 0)
    return Dequantized(stored, scale, zero[0] if zero else None, axis, block_size)

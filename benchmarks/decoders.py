"""Llama-shaped ONNX models with random 4-bit weights, in the operators of onnxruntime-genai's builder."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32


class Shape(NamedTuple):
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int
    positions: int = 8192


SHAPES = {"135m": Shape(576, 1536, 30, 9, 3, 49152), "1b": Shape(2048, 8192, 16, 32, 8, 128256)}


class _Writer:
    def __init__(self, accuracy_level: int) -> None:
        self.random, self.nodes, self.constants = np.random.default_rng(0), [], []
        self._accuracy_level = accuracy_level

    def op(self, kind: str, *inputs: Any, outputs: list[str] | None = None, **attributes: Any) -> str:
        """An input that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        domain, _, kind = kind.rpartition(".")
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return outputs[0]

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def blocks(self, rows: int, width: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Steps from 1 to 15, whose mean is the zero point."""
        low, high = self.random.integers(1, 16, (2, rows, width // BLOCK, BLOCK // 2), np.uint8)
        return low | high << 4, self.random.uniform(scale, 3 * scale, low.shape[:2]).astype(np.float32)

    def product(self, x: str, inner: int, columns: int, outputs: list[str] | None = None) -> str:
        weights = self.blocks(columns, inner, 0.1 / inner**0.5)
        form = {"bits": 4, "block_size": BLOCK, "accuracy_level": self._accuracy_level}
        return self.op("com.microsoft.MatMulNBits", x, *weights, outputs=outputs, K=inner, N=columns, **form)

    def add_and_normalize(self, x: str, y: str, width: int) -> tuple[str, str]:
        normal, total = f"normal{len(self.nodes)}", f"sum{len(self.nodes)}"
        gain, outputs = self.random.uniform(0.5, 1.5, width).astype(np.float32), [normal, "", "", total]
        self.op("com.microsoft.SkipSimplifiedLayerNormalization", x, y, gain, outputs=outputs, epsilon=1e-5)
        return normal, total


def feedback(shape: Shape) -> dict[str, str]:
    """Each cache's input, and the output that feeds it."""
    return {f"past.{i}.{x}": f"present.{i}.{x}" for i in range(shape.layers) for x in ("key", "value")}


def decoder(shape: Shape, accuracy_level: int = 4, **attention: Any) -> onnx.ModelProto:
    """It gives the logits of the last position alone. `attention` has attributes of GroupQueryAttention."""
    w, (width, hidden, layers, heads, kv_heads, vocabulary, positions) = _Writer(accuracy_level), shape
    depth, caches = width // heads, feedback(shape)
    angles = np.outer(np.arange(positions), 1e4 ** -np.arange(0, 1, 2 / depth))
    tables = [w.constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]
    last = w.op("Cast", w.op("Sub", w.op("ReduceSum", "attention_mask", [1]), [1]), to=TensorProto.INT32)
    total = w.op("Cast", w.op("Gather", w.op("Shape", "attention_mask"), 1), to=TensorProto.INT32)
    attention = {"num_heads": heads, "kv_num_heads": kv_heads, "do_rotary": 1, **attention}

    steps, scales = w.blocks(vocabulary, width, 0.1)
    table = steps.reshape(vocabulary, -1)
    x = w.op("com.microsoft.GatherBlockQuantized", table, "input_ids", scales, bits=4, block_size=BLOCK)
    normal = w.op("SimplifiedLayerNormalization", x, np.ones(width, np.float32), axis=-1, epsilon=1e-5)
    for i in range(layers):
        pasts = [f"past.{i}.key", f"past.{i}.value"]
        inputs = [
            w.product(normal, width, width + 2 * kv_heads * depth),
            "",
            "",
            *pasts,
            last,
            total,
            *tables,
        ]
        outputs = [f"mixed{i}", *map(caches.get, pasts)]
        mixed = w.op("com.microsoft.GroupQueryAttention", *inputs, outputs=outputs, **attention)
        normal, x = w.add_and_normalize(x, w.product(mixed, width, width), width)
        gate = w.product(normal, width, hidden)
        gated = w.op("Mul", w.op("Mul", gate, w.op("Sigmoid", gate)), w.product(normal, width, hidden))
        normal, x = w.add_and_normalize(x, w.product(gated, hidden, width), width)
    w.product(w.op("Gather", normal, [-1], axis=1), width, vocabulary, ["logits"])

    def declared(name: str, *sizes: int | str) -> onnx.ValueInfoProto:
        kind = TensorProto.INT64 if len(sizes) == 1 else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, ["batch", *sizes])

    inputs = [declared("input_ids", "new"), declared("attention_mask", "total")]
    inputs += [declared(name, kv_heads, "past", depth) for name in caches]
    outputs = [declared(name, kv_heads, "total", depth) for name in caches.values()]
    graph = helper.make_graph(
        w.nodes, "decoder", inputs, [declared("logits", 1, vocabulary), *outputs], w.constants
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)

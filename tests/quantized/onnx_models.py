"""Small models in ONNX's two quantized forms."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_reader.oracle import model_of, noise, parsed
from onnxruntime import quantization

FEEDS = {"x": noise(2, 3, 16, 16)}
FORMS = {
    "QDQ": {"quant_format": quantization.QuantFormat.QDQ, "per_channel": True},
    "QDQ, symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "QLinear": {
        "quant_format": quantization.QuantFormat.QOperator,
        "activation_type": quantization.QuantType.QUInt8,
        "per_channel": True,
    },
}
_WEIGHTS = {
    "w1": (8, 3, 3, 3),
    "b1": (8,),
    "w2": (8, 1, 3, 3),
    "w3": (8, 8, 1, 1),
    "w4": (12, 16),
    "b4": (12,),
}
_CLASSIFIER = """classifier (float[batch, 3, height, width] x) => (float[batch, 12] y) {
    wide = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    positive = Relu(wide)
    a = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(positive)
    deep = Conv<pads = [1, 1, 1, 1], group = 8>(a, w2)
    leaky = LeakyRelu<alpha = 0.1>(deep)
    squeezed = GlobalAveragePool(leaky)
    excited = Conv(squeezed, w3)
    gate = Sigmoid(excited)
    gated = Mul(gate, leaky)
    sum = Add(gated, a)
    both = Concat<axis = 1>(sum, leaky)
    pooled = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(both)
    mean = GlobalAveragePool(pooled)
    flat = Flatten(mean)
    y = Gemm<transB = 1>(flat, w4, b4)
}"""


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._batches = [feeds]

    def get_next(self):
        return self._batches.pop() if self._batches else None


def classifier(folder, form):
    """The path of a network with a layer of nearly every kind, as ONNX Runtime's quantizer writes it."""
    model = parsed(_CLASSIFIER)
    model.graph.initializer.extend(numpy_helper.from_array(noise(*s) / 3, n) for n, s in _WEIGHTS.items())
    del model.opset_import[1:]
    onnx.save(model, folder / "float.onnx")
    # Without VNNI, ONNX Runtime's sums of full-range products saturate.
    path = folder / "quantized.onnx"
    quantization.quantize_static(
        folder / "float.onnx", path, Calibration(FEEDS), reduce_range=True, **FORMS[form]
    )
    return path


def between_quantizers(
    op_type, shapes, seed, clamp=None, weights_axis=None, others=(), opset=21, **attributes
):
    """A model of one operator whose first inputs have `shapes`, and its feeds. It gives "y" from "real".

    With `weights_axis` the second input is a constant with a scale for each index of that axis.
    """
    random = np.random.default_rng(seed)
    dtype = random.choice([np.int8, np.uint8])
    lowest = np.iinfo(dtype).min
    nodes, feeds, constants = [], {}, {}
    for i, shape in enumerate(shapes):
        is_weights = i == 1 and weights_axis is not None
        count = shape[weights_axis] if is_weights else ()
        (constants if is_weights else feeds)[f"x{i}"] = random.integers(lowest, lowest + 256, shape, dtype)
        constants[f"s{i}"] = np.float32(random.uniform(0.01, 0.03, count) / (4 if is_weights else 1))
        constants[f"z{i}"] = random.integers(lowest + 100, lowest + 156, count, dtype)
        axis = {"axis": weights_axis} if is_weights else {}
        nodes.append(helper.make_node("DequantizeLinear", [f"x{i}", f"s{i}", f"z{i}"], [f"r{i}"], **axis))
    constants |= {f"c{i}": value for i, value in enumerate(others)}
    operands = [*(f"r{i}" for i in range(len(shapes))), *(f"c{i}" for i in range(len(others)))]
    nodes.append(helper.make_node(op_type, operands, ["open" if clamp else "real"], **attributes))
    if clamp:
        constants |= {"low": np.float32(-0.31), "high": np.float32(0.77)} if clamp == "Clip" else {}
        nodes.append(
            helper.make_node(clamp, ["open", "low", "high"][: 3 if clamp == "Clip" else 1], ["real"])
        )
    constants |= {"s": np.float32(random.uniform(0.005, 0.02)), "z": dtype(lowest + random.integers(90, 140))}
    nodes.append(helper.make_node("QuantizeLinear", ["real", "s", "z"], ["y"]))
    return model_of(nodes, feeds, ["y"], constants, opset), feeds

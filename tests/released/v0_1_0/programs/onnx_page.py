import numpy as np
import onnx

import armpy_core as armpy

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    probabilities (float[batch, 3] x) => (float[batch, 3] y) { y = Softmax(x) }
""")
net = armpy.load(model)
y = net.run({"x": np.zeros((2, 3), np.float32)})["y"]

from armpy_core.compat import onnx as backend

(y,) = backend.prepare(model, backends=["ref"]).run([np.zeros((2, 3), np.float32)])

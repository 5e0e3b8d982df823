import numpy as np

import armpy_core as armpy

net = armpy.load("mobilenet_v2_1.0_224_quant.tflite")
((name, source),) = net.inputs.items()
(target,) = net.outputs.values()

image = np.zeros(source.shape)  # Real values: this model expects -1 to 1.
(stored,) = net.run({name: armpy.quantize(image, source)}).values()
probabilities = armpy.dequantize(stored, target)

import numpy as np

import armpy_core as armpy

with armpy.load("vww_96_int8.tflite", backends=["ref"]) as net:  # ["cl", "ref"] for OpenCL first
    ((name, info),) = net.inputs.items()
    image = np.zeros((1, 96, 96, 3), np.float32)
    outputs = net.run({name: armpy.quantize(image, info)})
    scores = [armpy.dequantize(y, net.outputs[key]) for key, y in outputs.items()]

import numpy as np
import armpy_core as armpy

net = armpy.load("mnist.onnx")  # or a .tflite file
print(net.inputs, net.backends)
out = net.run({"Input3": np.zeros((1, 1, 28, 28), np.float32)})

x, y = net.empty("Input3"), net.empty("Plus214_Output_0")
with net.bind({"Input3": x}, {"Plus214_Output_0": y}) as io:  # no copies from here on
    x[...] = 1
    io.run()  # reads x, fills y

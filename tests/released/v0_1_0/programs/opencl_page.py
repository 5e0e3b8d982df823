import armpy_core as armpy

net = armpy.load("mnist.onnx", precision="float16")

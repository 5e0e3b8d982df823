import armpy_core as armpy

with armpy.load("mnist.onnx") as net:
    print(net.stand_in)  # "ref" while it serves runs, and then None

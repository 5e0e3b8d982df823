import numpy as np

import armpy_core as armpy
from armpy_core import tools

net = armpy.load("yunet_n_dynamic.onnx")
tools.prepare(net, {"input": [1, 3, 64, range(32, 97, 32)]})  # or just run it on real inputs
net.save("yunet.armpy")

net = armpy.load("yunet.armpy")  # backends and options as for any model
net.run({"input": np.zeros((1, 3, 64, 64), np.float32)})

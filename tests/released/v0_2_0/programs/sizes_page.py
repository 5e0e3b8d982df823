import numpy as np

import armpy_core as armpy
from armpy_core import tools

net = armpy.load("yunet_n_dynamic.onnx")
for height in (64, 96, 128):  # planned once
    net.run(feeds := {"input": np.zeros((1, 3, height, 64), np.float32)})
print(tools.inspect(net, feeds).ranges)  # for each stage, the sizes that its plan serves

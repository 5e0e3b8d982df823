import numpy as np

import armpy_core as armpy

b = armpy.GraphBuilder()
x = b.input("x", (1, 4))
graph = b.build({"y": b.softmax(b.matmul(x, np.eye(4, dtype=np.float32)))})
assert armpy.load(graph, ["ref"]).run({"x": [[0, 0, 0, 0]]})["y"].tolist() == [[0.25] * 4]

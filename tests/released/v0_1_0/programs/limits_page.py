import numpy as np

import armpy_core as armpy

b = armpy.GraphBuilder()
graph = b.build({"y": b.neg(b.input("x", (1, 8, 8, 3)))})
try:
    armpy.load(graph, ["ref"]).run({"x": np.zeros((1, 3, 8, 8))})
except armpy.InputError as error:
    print(error)

armpy.limits.loop_iterations = 10_000_000

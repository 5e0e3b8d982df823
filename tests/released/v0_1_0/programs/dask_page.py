import pickle

import armpy_core as armpy

b = armpy.GraphBuilder()
net = armpy.load(b.build({"y": b.add(b.input("x", [1024]), 1)}))
copy = pickle.loads(pickle.dumps(net))
assert copy.run({"x": [1] * 1024})["y"][0] == 2

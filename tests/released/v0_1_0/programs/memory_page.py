import numpy as np

import armpy_core as armpy

b = armpy.GraphBuilder()
graph = b.build({"y": b.add(b.input("x", [1024]), 1)})
net = armpy.load(graph)

x, y = net.empty("x"), net.empty("y")  # memory that imports best; shape= fixes symbolic sizes
io = net.bind({"x": x}, {"y": y}, copy="never")
x[...] = 5
io.run()  # reads x as it is now, and fills y
assert y[0] == 6

with net.bind({"x": x[::-1]}) as backwards:
    assert backwards.modes["x"] == "copied"
    print(backwards.reasons["x"])  # ... the array is not C-contiguous

io.replace({"x": y}, {"y": x})  # the output becomes the next input
io.run()
assert x[0] == 7

try:
    io.replace({"x": net.empty("x")}, {"y": np.zeros(3, np.float32)})
except armpy.BindError as error:
    print(error)  # output 'y' is float32[3], but this binding needs float32[1024]
assert io.run()["y"] is x

future = io.submit()
assert future.result()["y"][0] == 7

import pyopencl as cl
import pyopencl.array

device = next(device for platform in cl.get_platforms() for device in platform.get_devices())
context = cl.Context([device])
between = cl.array.zeros(cl.CommandQueue(context), 1024, np.float32)

first, second = (armpy.load(graph, ["cl"], {"cl": {"context": context}}) for _ in range(2))
with first.bind({"x": x}, {"y": between}) as head, second.bind({"x": between}) as tail:
    head.run()
    assert tail.run()["y"][0] == x[0] + 2

import armpy_core as armpy
from armpy_core import tools

net = armpy.load("mnist.onnx")
inputs = tools.random_inputs(net)

for node in tools.inspect(net, inputs).nodes:
    print(node.name, node.fate, node.backends, node.declined)

slowest = max(tools.profile(net, inputs).workloads, key=lambda entry: entry.seconds)
print(slowest.nodes, tools.bench("mnist.onnx", ["ref"]).median)
assert tools.compare(net, armpy.load("mnist.onnx", ["ref"]), inputs).agree

inner = armpy.load("mnist.onnx", ["ref"], outputs=["ReLU32_Output_0"]).run(inputs)
assert inner["ReLU32_Output_0"].shape == (1, 8, 28, 28)

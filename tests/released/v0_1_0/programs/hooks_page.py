import numpy as np
from armpy_core import GraphBuilder
from armpy_core.backend import BoundWorkload, open_backend

b = GraphBuilder()
(node,) = b.build({"y": b.neg(b.input("x", [4]))}).nodes
backend = open_backend("ref")
allocator = backend.allocator()
blocks = [allocator.allocate(16) for _ in range(3)]
x, first, second = (allocator.view(block, node.output.info) for block in blocks)

workload = BoundWorkload(backend, allocator, node, [x], [first])
workload.replace_output(0, second)
allocator.write(x, np.ones(4, np.float32))
workload.run()
assert second.tolist() == [-1] * 4  # a handle of ref is a NumPy array

workload.close()
for block in blocks:
    allocator.release(block)
allocator.close()
backend.close()

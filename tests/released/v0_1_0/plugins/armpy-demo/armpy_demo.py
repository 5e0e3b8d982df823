"""The armpy backend `demo`. It computes in host memory, where a handle is a NumPy array."""

import numpy as np
from armpy_core.backend import BackendInfo, HostWorkload, hookimpl


def matmul(node):
    return np.matmul


# For each operator, a function that looks at a node once and returns its kernel: a function from the
# input arrays to the output. Other backends run the operators that are not here.
KERNELS = {"matmul": matmul}


@hookimpl
def armpy_backend():
    return BackendInfo("demo", api_version=1)


@hookimpl
def armpy_supports(node):
    """True, or the reason why not."""
    if node.op not in KERNELS:
        return f"it has no kernel for {node.op}"
    if any(x.dtype != np.float32 for x in node.inputs):
        return "it computes in float32 alone"
    return True


@hookimpl
def armpy_create_workload(device, node, inputs, outputs):
    return HostWorkload(device, node, KERNELS[node.op](node), inputs, outputs)


@hookimpl
def armpy_reconfigure(workload, inputs, outputs):
    """With this hook, kernels work in the caller's own arrays. Without it, those are copied."""
    return workload.reconfigured(inputs, outputs)


def softmax(node):
    axis = node.attrs["axis"]
    return lambda x: np.exp(x) / np.exp(x).sum(axis, keepdims=True)


KERNELS["softmax"] = softmax


def stable_softmax(node):
    axis = node.attrs["axis"]

    def kernel(x):
        powers = np.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    return kernel


KERNELS["softmax"] = stable_softmax


from armpy_core.backend import fuse

KERNELS["add"] = lambda node: np.add
KERNELS["dense"] = lambda node: lambda x, weights, bias: x @ weights + bias


@hookimpl
def armpy_rewrite(graph):
    fused = []
    for node in graph.nodes:
        # None if anything else needs the product too.
        add = graph.sole_consumer(node.output)
        if node.op == "matmul" and add and add.op == "add":
            for bias in (x for x in add.inputs if x.is_constant):
                fused.append(fuse("dense", [node, add], inputs=[*node.inputs, bias]))
    return graph.replace(fused)

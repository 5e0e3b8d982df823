"""The armpy backend `kernels`. It computes in host memory, where a handle is a NumPy array."""

import numpy as np
from armpy_core.backend import BackendInfo, HostWorkload, hookimpl


def matmul(node):
    return np.matmul


# For each operator, a function that looks at a node once and returns its kernel: a function from the
# input arrays to the output. Other backends run the operators that are not here.
KERNELS = {"matmul": matmul}


@hookimpl
def armpy_backend():
    return BackendInfo("kernels", api_version=2)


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

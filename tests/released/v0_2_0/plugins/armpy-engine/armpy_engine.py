"""The armpy backend `engine`: an engine, which compiles whole subgraphs and runs them in host memory."""

import onnx
from armpy_core.backend import (
    BackendInfo,
    Device,
    HostWorkload,
    hookimpl,
    partition,
    to_onnx,
)
from onnx.reference import ReferenceEvaluator

# Other backends run the operators that are not here. A reshape that is declined cuts its group in two.
OPERATORS = {"matmul", "add", "maximum", "reshape"}


@hookimpl
def armpy_backend():
    return BackendInfo("engine", api_version=2)


@hookimpl
def armpy_open():
    """Compiled bytes are stored under the device's name and `driver`, the version of your compiler."""
    return Device("ONNX's reference evaluator", driver=onnx.__version__)


@hookimpl
def armpy_supports(node):
    """True, or the reason why not."""
    if node.op not in OPERATORS:
        return f"its compiler has no {node.op}"
    return all(x.dtype == "float32" for x in node.inputs) or "it computes in float32 alone"


@hookimpl
def armpy_claim(graph, nodes):
    """Every connected run of the supported nodes, if it is worth the copy."""
    return partition(graph, nodes, work_per_byte=0.5)


@hookimpl
def armpy_compile(graph):
    """Call your compiler here, and return its bytes. To give the group back, return the reason as a str."""
    return to_onnx(graph)


@hookimpl
def armpy_load(graph, compiled):
    """Hand the bytes to your runtime here. The result is the `program` of each workload of the group."""
    evaluator, names = ReferenceEvaluator(compiled), list(graph.inputs)

    def program(*arrays):
        return evaluator.run(None, dict(zip(names, arrays, strict=True)))

    return program


@hookimpl
def armpy_create_workload(device, node, inputs, outputs, program):
    return HostWorkload(device, node, program, inputs, outputs)


@hookimpl
def armpy_reconfigure(workload, inputs, outputs):
    """With this hook, the program reads the caller's own arrays. Without it, those are copied."""
    return workload.reconfigured(inputs, outputs)

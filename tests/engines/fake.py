"""An engine that counts what it is asked. Its bytes are a fingerprint, and its program is the interpreter."""

import numpy as np
from armpy_ref import plugin as ref
from passes.interpreter import interpret

import armpy_core as armpy
from armpy_core.backend import BackendInfo, Device, HostWorkload, fingerprint, hookimpl


class Engine:
    def __init__(self, ops=None, name="engine", refuse=lambda graph: None, device="fake", driver="1"):
        self.ops, self.name, self.refuse, self.device, self.driver = ops, name, refuse, device, driver
        self.compiled, self.loaded = [], 0

    @hookimpl
    def armpy_backend(self):
        return BackendInfo(self.name, 2)

    @hookimpl
    def armpy_open(self):
        return Device(self.device, driver=self.driver)

    @hookimpl
    def armpy_supports(self, node):
        return ref.armpy_supports(node) if not self.ops or node.op in self.ops else f"it has no {node.op}"

    @hookimpl
    def armpy_compile(self, graph):
        self.compiled.append([node.op for node in graph.nodes])
        return self.refuse(graph) or fingerprint(graph).encode()

    @hookimpl
    def armpy_load(self, graph, compiled):
        assert compiled == fingerprint(graph).encode()
        self.loaded += 1

        def program(*arrays):
            with np.errstate(all="ignore"):
                results = list(interpret(graph, dict(zip(graph.inputs, arrays, strict=True))).values())
            return results if len(results) > 1 else results[0]

        return program

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs, program):
        return HostWorkload(device, node, program, inputs, outputs)

    @hookimpl
    def armpy_reconfigure(self, workload, inputs, outputs):
        return workload.reconfigured(inputs, outputs)


class Claiming(Engine):
    def __init__(self, claim, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.claim = claim

    @hookimpl
    def armpy_claim(self, graph, nodes):
        return self.claim(graph, nodes)


def dense(rows=2, weight=1.0, name="x"):
    """Its weights are too large to be shared by value."""
    b = armpy.GraphBuilder()
    weights = np.eye(80, dtype=np.float32)
    weights[40, 40] = weight
    return b.build({"y": b.exp(b.matmul(b.input(name, [rows, 80]), weights))})

"""Backends that compute as ref does, and remember the nodes that they are given."""

from armpy_ref import plugin as ref

import armpy_core as armpy
from armpy_core.backend import BackendInfo, hookimpl


class TakesAll:
    """With hook API 1 it is never offered a layer."""

    def __init__(self, api_version=2, name="all"):
        self.info, self.nodes = BackendInfo(name, api_version), {}

    @property
    def ops(self):
        return [node.op for node in self.nodes if node.op != "reshape"]

    @hookimpl
    def armpy_backend(self):
        return self.info

    @hookimpl
    def armpy_supports(self, node):
        return True

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        self.nodes[node] = None
        return ref.armpy_create_workload(device, node, inputs, outputs)


class Resizes(TakesAll):
    """Takes what ref takes, for a range of sizes. `questions` grows with each plan."""

    def __init__(self):
        super().__init__()
        self.info, self.questions = BackendInfo("resizes", 2, resizes=True), 0

    @hookimpl
    def armpy_supports(self, node):
        self.questions += 1
        return ref.armpy_supports(node)


def run_whole(model, feeds):
    """The results with every layer run whole, and the operators that gave them."""
    backend = TakesAll()
    with armpy.load(model, [backend]) as net:
        feeds = feeds if isinstance(feeds, dict) else dict(zip(net.inputs, feeds, strict=True))
        return list(net.run(feeds).values()), backend.ops

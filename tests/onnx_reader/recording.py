"""A backend that declines every node and remembers it. Put first, it shows what the next one is given."""

from armpy_core.backend import BackendInfo, hookimpl


class Recorder:
    def __init__(self):
        self.nodes = []

    def products(self):
        return [node for node in dict.fromkeys(self.nodes) if node.op in ("conv2d", "matmul")]

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("recorder", api_version=1)

    @hookimpl
    def armpy_supports(self, node):
        self.nodes.append(node)
        return "it only records"

    @hookimpl
    def armpy_create_workload(self):
        raise AssertionError("it supports nothing")

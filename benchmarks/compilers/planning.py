"""The kernels that `cl` would choose for a model on a GPU that is not there."""

from armpy_cl import fusion
from armpy_cl.kernels import ANCHORS, EXPRESSION_OPS, launches_of

import armpy_core as armpy
from armpy_core import tools
from armpy_core.backend import BackendInfo, Workload, hookimpl


class _Idle(Workload):
    def run(self):
        pass


class _Planner:
    """A backend that plans as `cl` does, and builds nothing."""

    def __init__(self, target):
        self.target, self.launches = target, []

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("planner", api_version=2)

    @hookimpl
    def armpy_supports(self, node):
        return node.op in EXPRESSION_OPS or node.op in ANCHORS or "cl has no kernel for it as a whole"

    @hookimpl
    def armpy_rewrite(self, graph):
        return fusion.rewrite(graph, self.target)

    @hookimpl
    def armpy_create_workload(self, node):
        self.launches += launches_of(node, self.target)
        return _Idle()


def launches_for(model, target):
    planner = _Planner(target)
    with armpy.load(model, [planner]) as network:
        network.run(tools.random_inputs(network))
    return planner.launches

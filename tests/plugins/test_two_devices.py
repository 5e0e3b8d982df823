"""Two OpenCL devices can be open at once, even in one network."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np
import armpy_core as armpy
from armpy_core.tools import inspect

b = armpy.GraphBuilder()
graph = b.build({"y": b.neg(b.abs(b.input("x", [5])))})
x = np.arange(-2, 3, dtype=np.float32)
options = {"cl:a": {"device": "pthread", "decline": ["neg"]}, "cl:b": {"device": "basic"}}
with (
    armpy.load(graph, ["cl:a", "cl:b"], options) as both,
    armpy.load(graph, ["cl"], {"cl": {"device": "basic"}}) as one,
):
    assert both.backends["cl:a"] != both.backends["cl:b"] == one.backends["cl"]
    assert [workload.backend for workload in inspect(both).workloads] == ["cl:a", "cl:b"]
    for net in (both, one, both):
        np.testing.assert_array_equal(net.run({"x": x})["y"], -abs(x))
"""


def test_two_of_pocls_devices_share_a_network():
    environment = os.environ | {"POCL_DEVICES": "pthread basic"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

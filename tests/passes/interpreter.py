"""Runs a graph exactly as it stands, with no pass and no plan."""

import numpy as np
from armpy_ref import plugin as ref

from armpy_core.backend import Device


def interpret(graph, feeds):
    values, device = {x: feeds[name] for name, x in graph.inputs.items()}, Device()
    for node in graph.nodes:
        values[node.output] = np.empty(node.output.shape, node.output.dtype)
        ref.armpy_create_workload(
            device, node, [values.get(x) for x in node.inputs], [values[node.output]]
        ).run()
    return {name: y.value if y.is_constant else values[y] for name, y in graph.outputs.items()}


def random_feeds(graph, random):
    return {name: random.standard_normal(x.shape).astype(x.dtype) for name, x in graph.inputs.items()}


def assert_same_results(actual, expected, tolerance):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        np.testing.assert_allclose(actual[name], wanted, tolerance, tolerance, err_msg=name, strict=True)

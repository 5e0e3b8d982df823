"""Writes small ONNX models, and compares armpy's results with ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import armpy_core as armpy


def noise(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def declared(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model_of(nodes, feeds, outputs, constants=None, opset=21):
    graph = helper.make_graph(
        nodes,
        "test",
        [declared(name, array) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def one_node(op_type, x, *constants, opset=21, outputs=1, **attributes):
    """A model and its feeds. The first input is fed, and the others are constants, or None if omitted."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, ["x", *names], results, **attributes)
    given = {name: value for name, value in zip(names, constants, strict=True) if name}
    return model_of([node], {"x": x}, results, given, opset), {"x": x}


def parsed(text, opset=21):
    """A model from ONNX's text syntax, which may go on to define functions of the domain `local`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')


def session(model, optimize=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def run(model, feeds, backend="ref"):
    with armpy.load(model, backends=[backend]) as net:
        return list(net.run(feeds).values())


def largest(array):
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def assert_close(actual, expected, tolerance=1e-5, residue=0):
    """Floats may differ by `tolerance` times the largest expected value.

    Where terms cancel, their rounding errors stay: `residue` allows for that much more.
    """
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind == "f":
            allowed = tolerance * largest(theirs) + residue
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_agrees(model, feeds, backend="ref", tolerance=1e-5):
    assert_close(run(model, feeds, backend), session(model).run(None, feeds), tolerance)

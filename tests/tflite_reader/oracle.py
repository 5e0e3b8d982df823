"""Runs a file on LiteRT and on armpy, and says whether results agree."""

import numpy as np
import pytest

import armpy_core as armpy

FLOAT_ERROR, DYNAMIC_RANGE_ERROR = 1e-4, 1e-2


def interpreter(model, kernels="BUILTIN_REF"):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = getattr(litert.OpResolverType, kernels)
    return litert.Interpreter(model_content=model, experimental_op_resolver_type=resolver)


def invoke(running, inputs):
    for detail, value in zip(running.get_input_details(), inputs, strict=True):
        running.set_tensor(detail["index"], value)
    running.invoke()
    return [running.get_tensor(detail["index"]) for detail in running.get_output_details()]


def run_litert(model, inputs, kernels="BUILTIN_REF"):
    running = interpreter(model, kernels)
    for detail, value in zip(running.get_input_details(), inputs, strict=True):
        if tuple(detail["shape"]) != value.shape:
            running.resize_tensor_input(detail["index"], value.shape)
    running.allocate_tensors()
    return invoke(running, inputs)


def run_armpy(model, inputs, backend):
    with armpy.load(model, backends=[backend]) as net:
        return list(net.run(dict(zip(net.inputs, inputs, strict=True))).values())


def assert_agree(results, expected, error=FLOAT_ERROR):
    """Integers are identical. Floats differ by at most `error` times the largest magnitude expected."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=error * largest)
        else:
            np.testing.assert_array_equal(result, wanted)

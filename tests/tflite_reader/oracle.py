"""Runs a file on LiteRT and on armpy, and says whether results agree."""

import numpy as np
import pytest

import armpy_core as armpy

FLOAT_ERROR, DYNAMIC_RANGE_ERROR = 1e-4, 1e-2


def interpreter(model, kernels="BUILTIN_REF", **rest):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = getattr(litert.OpResolverType, kernels)
    return litert.Interpreter(model_content=model, experimental_op_resolver_type=resolver, **rest)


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
        if wanted.dtype.kind in "fc":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=error * largest)
        else:
            np.testing.assert_array_equal(result, wanted)


def assert_same_runs(model, runs, backend, has_state=True, error=FLOAT_ERROR):
    """Each run is a list of inputs. With `keep_state` armpy follows LiteRT through them all, and again after
    `reset_state`. Without it, every run is the first.
    """
    litert = interpreter(model)
    litert.allocate_tensors()
    expected = [invoke(litert, inputs) for inputs in runs]
    fresh = run_litert(model, runs[-1])
    assert has_state != all(map(np.array_equal, fresh, expected[-1]))

    def run(net, inputs):
        return list(net.run(dict(zip(net.inputs, inputs, strict=True))).values())

    with armpy.load(model, backends=[backend], keep_state=True) as net:
        for _ in range(2):
            for inputs, outputs in zip(runs, expected, strict=True):
                assert_agree(run(net, inputs), outputs, error)
            net.reset_state()
    with armpy.load(model, backends=[backend]) as net:
        run(net, runs[0])
        assert_agree(run(net, runs[-1]), fresh, error)

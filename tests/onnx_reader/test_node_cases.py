"""The node cases that come with the onnx package, through the onnx.backend interface."""

import copy
from functools import cache, partial

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_node_cases import judge, node_cases, run_armpy, run_onnxruntime
from onnx_reader.oracle import noise, one_node

import armpy_core as armpy
from armpy_core.compat import onnx as interface

CL_SAMPLE = (
    *("convtranspose_pads", "gemm_all_attributes", "qlinearconv", "scatternd_add", "gather_elements_0"),
    *("argmax_keepdims_example", "resize_upsample_scales_linear", "loop11", "cumsum_2d_axis_1"),
)


@cache
def outcomes(backend):
    return {case.name: judge(partial(run_armpy, backend), case) for case in node_cases()}


def passes(backend):
    return {name for name, (outcome, _) in outcomes(backend).items() if outcome == "passed"}


def faults(backend):
    return {name: said for name, said in outcomes(backend).items() if said[0] in ("wrong", "crashed")}


def test_ref_gets_none_wrong_and_passes_more_than_onnx_runtime():
    assert not faults("ref")
    assert len(passes("ref")) > sum(judge(run_onnxruntime, case)[0] == "passed" for case in node_cases())


@pytest.mark.sweep
@pytest.mark.parametrize("fed", [0, 1])
def test_inputs_may_be_constants(fed):
    """Real models have constants where the cases have inputs, and many lowerings treat the two apart."""

    def run_with_constants(model, inputs):
        model = copy.deepcopy(model)
        for value, array in zip(model.graph.input[fed:], inputs[fed:], strict=True):
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
        return run_armpy("ref", model, inputs[:fed])

    # Constants fold step by step, and an expanded case in float16 then rounds more than its tolerance allows.
    passed = {name for name in passes("ref") if fed or "expanded" not in name}
    results = {case.name: judge(run_with_constants, case) for case in node_cases() if case.name in passed}
    assert not {name: said for name, said in results.items() if said[0] != "passed"}


def test_cl_passes_a_sample():
    sample = [case for case in node_cases() if case.name.removeprefix("test_") in CL_SAMPLE]
    assert len(sample) == len(CL_SAMPLE)
    assert {judge(partial(run_armpy, "cl"), case) for case in sample} == {("passed", "")}


@pytest.mark.sweep
def test_cl_gets_none_wrong_and_passes_most_of_what_ref_does():
    assert not faults("cl")
    assert len(passes("cl") & passes("ref")) >= 0.9 * len(passes("ref"))


def test_inputs_are_an_array_a_list_or_a_dict_and_outputs_have_names():
    x = noise(2, 3)
    prepared = interface.prepare(one_node("Neg", x)[0], backends=["ref"])
    for inputs in (x, [x], {"x": x}):
        result = prepared.run(inputs)
        np.testing.assert_array_equal(result[0], -x)
        assert result["y0"] is result[0]
    with pytest.raises(armpy.InputError, match="but got 2"):
        prepared.run([x, x])


def test_run_node_takes_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((2, 3, 4), np.float32)
    np.testing.assert_allclose(interface.run_node(node, [x], backends=["ref"])[0], 1 / 4)
    np.testing.assert_allclose(interface.run_node(node, [x], backends=["ref"], opset_version=11)[0], 1 / 12)


def test_compatibility():
    assert interface.is_compatible(one_node("Neg", noise(2))[0], backends=["ref"])
    assert not interface.is_compatible(one_node("Unheard", noise(2))[0], backends=["ref"])
    assert not interface.is_compatible(one_node("Neg", noise(2))[0], "CUDA", backends=["ref"])

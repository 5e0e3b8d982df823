"""The node cases that come with the onnx package, through the onnx.backend interface."""

import copy
from functools import partial

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_node_cases import judge, node_cases, read_not_passed, run_armpy
from onnx_reader.oracle import noise, one_node

import armpy_core as armpy
from armpy_core.compat import onnx as interface

CL_SAMPLE = (
    *("convtranspose_pads", "gemm_all_attributes", "qlinearconv", "scatternd_add", "gather_elements_0"),
    *("argmax_keepdims_example", "resize_upsample_scales_linear", "loop11", "cumsum_2d_axis_1"),
)
PARTS = 48


def assert_as_listed(backend, cases):
    """A disputed case may also pass, by another order of summing or by chance."""
    listed, surprises = read_not_passed(), []
    for case in cases:
        outcome, detail = judge(partial(run_armpy, backend), case)
        expected = listed.get(case.name, "passed")
        if outcome != expected and (expected, outcome) != ("disputed", "passed"):
            surprises.append(f"{case.name} is {outcome}, not {expected}: {detail}")
    assert not surprises, "\n".join([*surprises, "After a gain, run benchmarks/onnx_node_cases.py --write"])


def test_ref_passes_all_but_the_listed_cases():
    assert read_not_passed().keys() <= {case.name for case in node_cases()}
    assert set(read_not_passed().values()) <= {"refused", "disputed"}
    assert_as_listed("ref", node_cases())


@pytest.mark.sweep
@pytest.mark.rotating(16)
@pytest.mark.parametrize("part", range(PARTS))
def test_cl_passes_all_but_the_listed_cases(part):
    assert_as_listed("cl", sorted(node_cases(), key=lambda case: case.name)[part::PARTS])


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
    passed = {case.name for case in node_cases() if fed or "expanded" not in case.name}
    passed -= read_not_passed().keys()
    results = {case.name: judge(run_with_constants, case) for case in node_cases() if case.name in passed}
    assert not {name: said for name, said in results.items() if said[0] != "passed"}


def test_cl_passes_a_sample():
    sample = [case for case in node_cases() if case.name.removeprefix("test_") in CL_SAMPLE]
    assert len(sample) == len(CL_SAMPLE)
    assert {judge(partial(run_armpy, "cl"), case) for case in sample} == {("passed", "")}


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

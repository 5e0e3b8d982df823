"""The cases cover what they claim to, and leave a backend little room."""

import numpy as np
import pytest

import armpy_core as armpy
from armpy_core.ops import OPS
from armpy_core.testing import load_case
from armpy_core.testing.cases import select
from armpy_core.testing.expected import expected


@pytest.fixture(scope="module")
def cases():
    return {name: load_case(name) for name in select()}


def test_every_operator_reaches_the_backend_alone(cases):
    alone = set()
    for name, (graph, _) in cases.items():
        family, ops = name.partition("/")[0], [node.op for node in graph.nodes]
        assert ops == [family] if family in OPS else ops, name
        alone.add(family)
    assert alone == {*OPS, "graph", "empty"}


def test_every_operator_meets_every_kind_of_type_that_it_takes(cases):
    met = {(node.op, node.inputs[-1].dtype.kind) for graph, _ in cases.values() for node in graph.nodes}
    for op in (op for op in OPS.values() if op.elementwise and op.name not in ("where", "cast")):
        for dtype in map(np.dtype, ["bool", "int32", "uint32", "float32"]):
            for arity in (1, 2):
                try:
                    op.infer(*[armpy.TensorInfo((1,), dtype)] * arity)
                except (armpy.ModelError, TypeError):
                    continue
                assert (op.name, dtype.kind) in met


def test_no_case_accepts_just_anything(cases):
    widest = {"float16": 0.05, "float32": 0.005, "float64": 1e-8}
    for name, (graph, inputs) in cases.items():
        given = {x: inputs[key] for key, x in graph.inputs.items()}
        outputs = [y for y in graph.outputs.values() if y.size]
        for y, (low, high) in zip(outputs, expected(graph.nodes, given, outputs, "float32"), strict=True):
            if y.dtype.kind != "f":
                assert np.mean(low != high) < 0.02, name
                continue
            assert not np.any(np.isneginf(low) & np.isposinf(high)), name
            if (usual := np.isfinite(low) & np.isfinite(high) & (low * np.sign(high) > 1e-30)).any():
                assert np.median((high[usual] - low[usual]) / abs(high[usual])) < widest[y.dtype.name], name


def test_a_case_is_the_same_each_time_and_runs_through_the_public_api():
    (graph, inputs), (_, again) = load_case("add/float32/5,5"), load_case("add/float32/5,5")
    with armpy.load(graph, ["ref"]) as net:
        np.testing.assert_array_equal(net.run(inputs)["y0"], again["x0"] + again["x1"])


def test_a_sample_follows_its_seed_and_draws_from_every_family():
    sample = select(sample=40, seed=1)
    assert len(sample) == 40 and sample == select(sample=40, seed=1) != select(sample=40, seed=2)
    assert {"graph", "matmul", "conv2d"} <= {name.partition("/")[0] for name in sample}
    assert select(sample=10**6) == select()


def test_keywords_match_parts_of_names_and_a_whole_name_matches_itself():
    assert select(["add/float32/1,1"]) == ["add/float32/1,1"]
    chosen = select(["conv2d/*depthwise", "cumsum"])
    assert {name.partition("/")[0] for name in chosen} == {"conv2d", "quantized_conv2d", "cumsum"}
    assert all("depthwise" in name or "cumsum" in name for name in chosen)


@pytest.mark.parametrize(
    "call", [lambda: select(["nope"]), lambda: select(sample=0), lambda: load_case("add")]
)
def test_an_empty_choice_is_an_error(call):
    with pytest.raises(armpy.InputError):
        call()


def test_a_tie_may_go_either_way_before_a_product_of_integers():
    b, weights = armpy.GraphBuilder(), np.int32([[5, -7], [-3, -2]])
    rounded = b.cast(b.round(b.div(x := b.input("x", (1, 2)), np.float32(3))), dtype="int32")
    graph = b.build({"y": b.matmul(rounded, weights)})
    (allowed,) = expected(graph.nodes, {x: np.float32([[1.5, 7.5]])}, [graph.outputs["y"]], "float32")
    possible = np.array([[0, 2], [0, 3], [1, 2], [1, 3]]) @ weights
    np.testing.assert_array_equal(allowed, [[possible.min(0)], [possible.max(0)]])

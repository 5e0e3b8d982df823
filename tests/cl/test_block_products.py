"""Products with packed weights: their variants, and what is fused into them."""

import numpy as np
import pytest
from armpy_cl.device.network import ClDevice
from armpy_cl.target import Target
from onnx_reader.oracle import one_node, run, session

import armpy_core as armpy
from armpy_core.testing import check


def weights(columns, inner, seed=0):
    random = np.random.default_rng(seed)
    steps = random.integers(0, 256, (columns, inner // 32, 16), np.uint8)
    return steps, random.uniform(0.01, 0.03, steps.shape[:2]).astype(np.float32)


def gated(rows):
    """Half a layer of a language model."""
    b = armpy.GraphBuilder()
    x, form = b.input("x", (1, rows, 96)), {"bits": 4}
    root = b.rsqrt(b.add(b.reduce_mean(b.mul(x, x), axes=(2,)), 1e-5))
    normal = b.mul(b.mul(x, root), np.linspace(0.5, 1.5, 96, dtype=np.float32))
    gate, up = (b.block_matmul(normal, *weights(160, 96, seed), **form) for seed in (1, 2))
    down = b.block_matmul(b.mul(b.mul(gate, b.sigmoid(gate)), up), *weights(96, 160), **form)
    return b.build({"y": b.add(x, down)})


def assert_as_ref(graph, x, schedule):
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule}}) as net, armpy.load(graph, ["ref"]) as ref:
        actual, expected = net.run({"x": x})["y"], ref.run({"x": x})["y"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.sweep
@pytest.mark.rotating(3)
@pytest.mark.parametrize("seed", range(3))
def test_a_sample_of_the_kit(schedule, seed):
    report = check("cl", {"schedule": schedule}, keywords=["block_matmul/"], sample=4, seed=seed)
    assert report.ok, str(report)


def test_one_row_takes_a_launch_for_the_gate_and_one_for_the_rest(schedule, normal, sources_used):
    assert_as_ref(gated(1), normal(1, 1, 96), schedule)
    assert len(sources_used) == 2


@pytest.mark.parametrize("rows", [3, pytest.param(37, marks=pytest.mark.sweep)])
def test_several_rows(rows, schedule, normal):
    assert_as_ref(gated(rows), normal(1, rows, 96), schedule)


@pytest.mark.parametrize(
    "case",
    ["2x35x45,", *(pytest.param(x, marks=pytest.mark.sweep) for x in ["2x35x96,", "2x35x64,", "2x35x256,"])],
)
@pytest.mark.rotating(3)
def test_a_profile_that_shuns_local_memory(case, sources_used):
    report = check("cl", {"profile": "adreno"}, keywords=[f"block_matmul/*/{case}"])
    assert report.ok, str(report)
    assert "blocks_registers" in [source.template for source in sources_used]


@pytest.mark.sweep
@pytest.mark.rotating(6)
@pytest.mark.parametrize("rank", [1, 2, 5])
@pytest.mark.parametrize("rows", [1, 37])
def test_other_tilings(rank, rows, schedule, normal, monkeypatch):
    monkeypatch.setattr(Target, "choose", lambda _, problem, candidates: candidates[rank % len(candidates)])
    assert_as_ref(gated(rows), normal(1, rows, 96), schedule)


@pytest.mark.parametrize("rows", [1, pytest.param(21, marks=pytest.mark.sweep)])
def test_rounding_to_eight_bits_costs_no_more_than_in_onnx_runtime(rows, normal):
    def at_level(level):
        form = {"K": 256, "N": 70, "block_size": 32, "accuracy_level": level, "domain": "com.microsoft"}
        model, feeds = one_node("MatMulNBits", x, *weights(70, 256), **form)
        model.opset_import.add(domain="com.microsoft", version=1)
        return model, feeds

    x = normal(rows, 256)
    exact, theirs = (session(model).run(None, feeds)[0] for model, feeds in map(at_level, (0, 4)))
    (ours,) = run(*at_level(4), "cl")
    assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)


@pytest.mark.sweep
def test_one_row_and_many_share_one_packing(schedule, normal, monkeypatch):
    forms, constant = set(), ClDevice.constant
    monkeypatch.setattr(ClDevice, "constant", lambda self, x: forms.add(x.form) or constant(self, x))
    for rows in (1, 37):
        b = armpy.GraphBuilder()
        graph = b.build({"y": b.block_matmul(b.input("x", (rows, 64)), *weights(40, 64), bits=4)})
        assert_as_ref(graph, normal(rows, 64), schedule)
    assert len(forms) == 2, "one for the steps, and one for the scales"

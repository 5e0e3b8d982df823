"""The kernels for Hopper's own matrix units. Under Oclgrind the instructions are done in software."""

import numpy as np
import pytest
from armpy_cl.device import nvidia, sources
from armpy_cl.device.network import ClDevice
from armpy_cl.kernels import product_gpu
from armpy_cl.kernels.gpu_tiles import Method
from armpy_cl.target import Target
from cl.test_matrix_units import assert_as_ref, choose

import armpy_core as armpy

RANKS = [0, *(pytest.param(i, marks=pytest.mark.sweep) for i in range(1, 28, 2))]


@pytest.fixture
def always_warpgroups(warpgroups, monkeypatch):
    monkeypatch.setattr(product_gpu, "_least_cycles", lambda _, x: x.method is not Method.WARPGROUPS)


def stored(b, name, shape):
    """In float16, as a layer before would leave it."""
    return b.max_pool2d(b.input(name, shape), window=(1, 1))


@pytest.mark.usefixtures("always_warpgroups")
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(
    ("channels", "outputs"),
    [(24, 40), *(pytest.param(*x, marks=pytest.mark.sweep) for x in [(40, 200), (8, 30)])],
)
def test_convolutions_on_matrix_units(rank, channels, outputs, normal, monkeypatch, sources_used):
    choose(monkeypatch, rank)
    b, shape = armpy.GraphBuilder(), (1, 5, 14, channels)
    y = b.conv2d(
        stored(b, "x", shape), normal(outputs, 3, 3, channels), normal(outputs), pads=((1, 1), (1, 1))
    )
    assert_as_ref(b, y, {"x": normal(*shape)}, 2e-3)
    assert sources_used[-1].template == "product_warpgroups"


@pytest.mark.usefixtures("always_warpgroups")
@pytest.mark.parametrize("inner", [24, pytest.param(128, marks=pytest.mark.sweep)])
def test_short_sums_on_matrix_units(inner, normal, sources_used):
    b, shape = armpy.GraphBuilder(), (1, 1, 67, inner)
    y = b.matmul(stored(b, "x", shape), normal(inner, 64))
    assert_as_ref(b, b.max_pool2d(y, window=(1, 1)), {"x": normal(*shape)}, 2e-3)
    assert "product_warpgroups" in [source.template for source in sources_used]


@pytest.mark.usefixtures("warpgroups")
def test_both_kinds_of_matrix_units_read_one_packing(normal, monkeypatch, sources_used):
    def cycles(_, problem):
        return (problem.method is Method.WARPGROUPS) == (problem.rows < 32)

    def with_slices(_, problem, candidates):
        return next(
            (x for x in candidates if getattr(x, "slices", 1) > 1 and x.tile_cols == 64), candidates[0]
        )

    packings, constant = set(), ClDevice.constant
    monkeypatch.setattr(ClDevice, "constant", lambda self, x: packings.add(x[2]) or constant(self, x))
    monkeypatch.setattr(product_gpu, "_least_cycles", cycles)
    monkeypatch.setattr(Target, "choose", with_slices)
    b = armpy.GraphBuilder()
    weights, shapes = b.constant(normal(64, 64)), {"few": (1, 1, 3, 64), "many": (1, 1, 64, 64)}
    y = b.concat(*(b.matmul(stored(b, name, shape), weights) for name, shape in shapes.items()), axis=2)
    assert_as_ref(b, y, {name: normal(*shape) for name, shape in shapes.items()}, 2e-3)
    assert {"product_mma", "product_warpgroups"} <= {source.template for source in sources_used}
    assert len(packings) == 1


@pytest.mark.usefixtures("warpgroups")
@pytest.mark.parametrize("rank", RANKS[:8])
@pytest.mark.parametrize(
    ("depths", "is_masked"), [((16, 16), False), pytest.param((80, 96), True, marks=pytest.mark.sweep)]
)
def test_attention_on_matrix_units(rank, depths, is_masked, normal, monkeypatch, sources_used):
    choose(monkeypatch, rank)
    b = armpy.GraphBuilder()
    feeds = {
        "q": normal(1, 1, 67, depths[0]),
        "k": normal(1, 1, 141, depths[0]),
        "v": normal(1, 1, 141, depths[1]),
    }
    q, k, v = b.input("q", feeds["q"].shape), *(stored(b, name, feeds[name].shape) for name in "kv")
    masks = [b.constant(np.where(normal(67, 141) < 1, 0, -np.inf), np.float32)] * is_masked
    assert_as_ref(b, b.attention(q, k, v, *masks, scale=0.25), feeds, 3e-3)
    assert {("warpgroups", True), ("copied", ("key", "value_at"))} <= set(sources_used[-1].settings)


def test_the_instructions_are_opened_for_their_own_target():
    ptx = b".target sm_90, texmode_independent\n\t// inline asm\n\ttrap; // on Hopper: wgmma.fence;\n"
    assert nvidia.for_hopper(ptx) == b".target sm_90a, texmode_independent\n\t// inline asm\n\twgmma.fence;\n"


def test_the_template_has_the_comment_that_is_opened():
    text = sources._environment().get_template("warpgroups.cl.j2").module.common()
    assert f'#define HOPPER "{nvidia.ON_HOPPER}"' in text

"""Each variant's results, and how a profile, an option or a tuning file picks among them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from armpy_cl.device import features, sources
from armpy_cl.device.hardware import open_hardware
from armpy_cl.device.network import ClDevice
from armpy_cl.fusion import rewrite
from armpy_cl.kernels import launches_of, winograd
from armpy_cl.profiles import PROFILES, profile_of
from armpy_cl.target import Target

import armpy_core as armpy
from armpy_core.testing import check

# Written from each extension's text. No driver at hand has these three.
STAND_INS = """
#ifndef STAND_INS
#define STAND_INS
#define DOT_OF(a, b) ((a).x * (b).x + (a).y * (b).y + (a).z * (b).z + (a).w * (b).w)
#define arm_dot_acc(a, b, sum) ((sum) + DOT_OF(a, b))
#define qcom_dot8_acc(signed4, unsigned4, sum) add_sat(sum, DOT_OF(as_char4(signed4), as_uchar4(unsigned4)))
#define __builtin_amdgcn_sdot4(a, b, sum, clamps) ((sum) + DOT_OF(as_char4(a), as_char4(b)))
#endif
""".replace("#define", "# define")  # So that a batch does not undefine them.
STOOD_IN = ("dot_arm", "dot_qcom", "dot_amd")
NEEDS = {"halves_in_images": ("halves", "images")}
PADS = ((1, 2), (2, 0))
GPU = Target(False, 16, 16, compute_units=4, largest_group=256, local_bytes=32 << 10, largest_image=8192)


@pytest.fixture
def pretend(monkeypatch):
    """Gives the device a feature's extensions, and puts `text` before each program."""
    hardware = open_hardware(None, None)

    def give(feature, text):
        render, name_of = sources.render, sources.name_of
        monkeypatch.setattr(hardware, "extensions", [*hardware.extensions, *features.EXTENSIONS[feature]])
        monkeypatch.setattr(hardware, "probed", {})
        monkeypatch.setattr(sources, "render", lambda *a, **k: text + render(*a, **k))
        monkeypatch.setattr(sources, "name_of", lambda label, *a: name_of(label, *a, *([text] if a else [])))

    return give


@pytest.fixture
def launched(monkeypatch):
    used, program = [], ClDevice.program
    monkeypatch.setattr(ClDevice, "program", lambda self, each: used.append(each) or program(self, each))
    return used


@pytest.fixture
def run_as(monkeypatch, pretend, launched):
    """Compares with ref what a variant gives, with the parameters that `wanted` accepts."""

    def run(variant, graph, *feeds, wanted=lambda _: True):
        hardware = open_hardware(None, None)
        for feature in NEEDS.get(variant, (variant,)):
            if feature in STOOD_IN:
                pretend(feature, STAND_INS)
            if not set(features.EXTENSIONS.get(feature, ())) <= set(hardware.extensions):
                pytest.skip("needs extensions that Intel's CPU runtime has")
        preferred = dict.fromkeys(("product", "window", "attention"), (variant,))
        monkeypatch.setitem(PROFILES, "generic", PROFILES["generic"]._replace(variants=preferred))
        monkeypatch.setattr(Target, "choose", lambda _, __, candidates: next(filter(wanted, candidates)))
        precision, tolerance = ("float16", 4e-3) if "halves" in variant else ("float32", 1e-5)
        options = {"cl": {"profile": "generic", "tuning": False, "half_arithmetic": "halves" in variant}}
        with armpy.load(graph, ["cl"], options, precision) as net, armpy.load(graph, ["ref"]) as ref:
            for feed in feeds:
                actual, expected = net.run(feed)["y"], ref.run(feed)["y"]
                error = tolerance * np.abs(expected).max() * (expected.dtype.kind == "f")
                np.testing.assert_allclose(actual, expected, rtol=0, atol=error)
        assert {launch.variant for launch in launched} - {""} == {variant}

    return run


def operands(variant, *shapes):
    random = np.random.default_rng(0)
    if variant.startswith("dot_"):
        kinds = [(0, 256, np.uint8), (-128, 128, np.int8)]
        return [random.integers(a, b, shape, t) for shape, (a, b, t) in zip(shapes, kinds, strict=True)]
    return [random.standard_normal(shape, np.float32) for shape in shapes]


PRODUCTS = ["registers", "images", "subgroups", "halves", "halves_in_images", "dot_khr", *STOOD_IN]


@pytest.mark.parametrize("variant", PRODUCTS)
def test_a_grouped_convolution_with_ragged_edges(variant, run_as):
    x, weights = operands(variant, (2, 9, 7, 24), (38, 3, 2, 12))
    b = armpy.GraphBuilder()
    y = b.conv2d(b.input("x", x.shape, x.dtype), weights, strides=(2, 1), pads=PADS, groups=2)
    run_as(variant, b.build({"y": y}), {"x": x}, wanted=lambda tile: tile.item_rows > 1 and tile.slices == 1)


@pytest.mark.parametrize("variant", PRODUCTS)
def test_a_product_in_slices(variant, run_as):
    x, weights = operands(variant, (37, 80), (80, 44))
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.matmul(b.input("x", x.shape, x.dtype), weights)})
    run_as(variant, graph, {"x": x}, wanted=lambda tile: tile.slices > 1 or variant == "subgroups")


@pytest.mark.parametrize("variant", ["lines", "images"])
@pytest.mark.parametrize("pixels", [4, pytest.param(1, marks=pytest.mark.sweep)])
def test_a_depthwise_convolution(variant, pixels, run_as):
    x, weights = operands(variant, (2, 9, 14, 12), (12, 3, 4, 1))
    b = armpy.GraphBuilder()
    y = b.conv2d(b.input("x", x.shape), weights, strides=(1, 2), dilations=(2, 1), pads=PADS, groups=12)
    run_as(variant, b.build({"y": y}), {"x": x}, wanted=lambda step: step.pixels == pixels)


@pytest.mark.parametrize(("depth", "value_depth"), [(12, 20), pytest.param(5, 19, marks=pytest.mark.sweep)])
def test_attention(depth, value_depth, run_as, normal):
    mask = np.where(normal(2, 1, 11, 13) > 0, 0, -np.inf).astype(np.float32)
    mask[..., :9], mask[..., -1] = -np.inf, 0
    feed = {"q": normal(2, 3, 11, depth), "k": normal(2, 3, 13, depth), "v": normal(2, 3, 13, value_depth)}
    feed["mask"], b = mask, armpy.GraphBuilder()
    y = b.attention(*(b.input(name, x.shape) for name, x in feed.items()), scale=0.3)
    run_as("registers", b.build({"y": y}), feed, wanted=lambda piece: piece.item_depth == 8)


def test_winograd_in_single_lanes_where_registers_are_few(launched, normal, monkeypatch):
    monkeypatch.setattr(winograd, "tile_size", lambda *_: 4)
    feed, b = {"x": normal(1, 7, 6, 4)}, armpy.GraphBuilder()
    graph = b.build({"y": b.conv2d(b.input("x", (1, 7, 6, 4)), normal(6, 3, 3, 4), pads=((1, 1), (1, 1)))})
    with armpy.load(graph, ["cl"], {"cl": {"profile": "mali"}}) as net, armpy.load(graph, ["ref"]) as ref:
        np.testing.assert_allclose(net.run(feed)["y"], ref.run(feed)["y"], rtol=0, atol=2e-4)
    assert [dict(x.source.settings)["t"].lanes for x in launched if x.source.template == "winograd"] == [1, 1]


@pytest.mark.sweep
@pytest.mark.parametrize("profile", PROFILES)
def test_the_kit_under_each_profile(profile):
    families = ["matmul/", "conv2d/", "attention/", "pool2d/", "graph/"]
    report = check(
        "cl", {"profile": profile}, keywords=families, sample=6, seed=list(PROFILES).index(profile)
    )
    assert report.ok, str(report)


@pytest.mark.parametrize(("halves", "tolerance"), [(False, 0), (True, 2e-3)])
def test_only_half_arithmetic_needs_more_error_than_the_kit_allows(halves, tolerance, launched):
    if halves and "cl_khr_fp16" not in open_hardware(None, None).extensions:
        pytest.skip("needs extensions that Intel's CPU runtime has")
    options = {"profile": "mali", "half_arithmetic": halves}
    report = check(
        "cl", options, "float16", keywords=["matmul/float32/128x128,128x128c"], tolerance=tolerance
    )
    assert report.ok, str(report)
    assert any("halves" in launch.variant for launch in launched) == halves


def linear(rows=64):
    b = armpy.GraphBuilder()
    return b.build({"y": b.matmul(b.input("x", (rows, 32)), np.ones((32, 16), np.float32))})


@pytest.mark.parametrize(
    ("definition", "reason"), [("(sum)", "gave a wrong answer"), ("no such thing", "probe failed")]
)
def test_a_feature_that_fails_its_probe_is_not_used(definition, reason, pretend, launched, caplog):
    pretend("dot_arm", f"#undef arm_dot_acc\n# define arm_dot_acc(a, b, sum) {definition}\n")
    x, weights = operands("dot_arm", (8, 16), (16, 8))
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.matmul(b.input("x", x.shape, x.dtype), weights)})
    with caplog.at_level("INFO", "armpy"), armpy.load(graph, ["cl"], {"cl": {"profile": "mali"}}) as net:
        np.testing.assert_array_equal(net.run({"x": x})["y"], x.astype(np.int32) @ weights)
    assert "dot_arm" not in [launch.variant for launch in launched]
    assert reason in caplog.text


def variants_of(graph, profile, **changes):
    target = replace(GPU, profile=PROFILES[profile], passes_probe=lambda name: name != "matrix_units")
    target = replace(target, **changes)
    return [each.variant for node in rewrite(graph, target).nodes for each in launches_of(node, target)]


def test_profiles_prefer_and_pass_over_what_is_missing():
    chosen = {name: variants_of(linear(), name)[0] for name in PROFILES}
    assert list(chosen.values()) == ["images", "images", "subgroups", "registers", "tiles", "registers"]
    assert variants_of(linear(), "mali", half_storage=True) == ["images"]
    halves = {"half_storage": True, "half_arithmetic": True}
    assert variants_of(linear(), "mali", **halves) == ["halves_in_images"]
    assert variants_of(linear(), "mali", **halves, without={"images"}) == ["halves"]
    assert variants_of(linear(), "mali", largest_image=16) == ["registers"]
    assert variants_of(linear(rows=3), "intel") == ["registers"]


def test_a_fit_without_half_arithmetic_does_not_turn_it_off():
    fitted = {"profile mali: product of float16": {"registers": 500, "images": 1000}}
    assert variants_of(linear(), "mali", half_storage=True, tuned=fitted) == ["registers"]
    halves = {"half_storage": True, "half_arithmetic": True}
    assert variants_of(linear(), "mali", **halves, tuned=fitted) == ["halves_in_images"]
    fitted["profile mali: product of float16 with half arithmetic"] = {"images": 500, "halves": 1000}
    assert variants_of(linear(), "mali", **halves, tuned=fitted) == ["images"]


@pytest.mark.parametrize(
    ("gpu", "profile"),
    [
        ("ARM Mali-G610 r0p0", "mali"),
        ("Arm Mali-G610 (Panfrost)", "mali"),
        ("QUALCOMM QUALCOMM Adreno(TM) 740", "adreno"),
        ("Intel(R) Corporation Intel(R) Iris(R) Xe Graphics", "intel"),
        ("Advanced Micro Devices, Inc. gfx1030", "amd"),
        ("NVIDIA Corporation NVIDIA H100", "nvidia"),
        ("Apple Apple M2", "generic"),
    ],
)
def test_a_profile_follows_from_the_vendor(gpu, profile):
    assert profile_of(gpu).name == profile


def test_an_entry_for_tiles_selects_them_unless_a_variant_is_named():
    posed = {}
    variants_of(linear(), "nvidia", posed=posed)
    (variant, _), (problem, tiles) = posed.items()
    assert problem == "product float32 1x64x16 over 1x32 in tiles"
    tuned = {problem: tiles[3]._asdict()}
    assert variants_of(linear(), "mali", tuned=tuned) == ["tiles"]
    assert variants_of(linear(), "mali", tuned=tuned | {variant: {"variant": "registers"}}) == ["registers"]
    assert variants_of(linear(), "mali", tuned={problem: {"tile_rows": 3}, variant: "tiles"}) == ["images"]


@pytest.mark.parametrize("profile", PROFILES)
def test_an_entry_of_release_0_1_0_selects_the_same_kernel(profile):
    file = Path(__file__).parents[1] / "released/v0_1_0/stored/tuning.json"
    (tuned,) = json.loads(file.read_text())["devices"].values()
    b = armpy.GraphBuilder()
    (node,) = b.build({"y": b.matmul(b.input("x", (96, 64)), np.ones((64, 48), np.float32))}).nodes
    (launch,) = launches_of(node, replace(GPU, profile=PROFILES[profile]).with_tuned(tuned))
    assert launch.source.template == "product_gpu"
    assert tuned["product float32 1x128x48 over 1x64 in tiles"].items() <= set(launch.source.settings)


@pytest.mark.parametrize(
    "options",
    [
        {"profile": "Mali"},
        {"profile": []},
        {"profile": "mali", "schedule": "cpu"},
        {"without": ["image"]},
        {"half_arithmetic": True},
        {"half_arithmetic": 1},
    ],
    ids=json.dumps,
)
def test_bad_options_are_named(options):
    with pytest.raises(armpy.ArmpyError, match=next(iter(options))):
        armpy.load(linear(), ["cl"], {"cl": options})

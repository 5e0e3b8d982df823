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
from onnx import numpy_helper
from onnx_reader.oracle import parsed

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


def depthwise(variant, shape=(2, 9, 14, 12), window=(3, 4), **attrs):
    """A graph, and its input."""
    channels, b = shape[3], armpy.GraphBuilder()
    x, weights = operands(variant, shape, (channels, *window, 1))
    return b.build({"y": b.conv2d(b.input("x", shape, x.dtype), weights, groups=channels, **attrs)}), x


DEPTHWISE = ["lines", *PRODUCTS[1:]]


@pytest.mark.parametrize("variant", DEPTHWISE)
@pytest.mark.parametrize("pixels", [4, pytest.param(1, marks=pytest.mark.sweep)])
def test_a_depthwise_convolution(variant, pixels, run_as):
    graph, x = depthwise(variant, strides=(1, 2), dilations=(2, 1), pads=PADS)
    run_as(variant, graph, {"x": x}, wanted=lambda step: step.pixels == pixels)


@pytest.mark.parametrize("variant", [each for each in DEPTHWISE if "images" not in each])
@pytest.mark.parametrize(("channels", "window"), [(7, (3, 3)), (8, (2, 9))])
def test_depthwise_with_odd_channels_or_lines_of_several_runs(variant, channels, window, run_as):
    graph, x = depthwise(variant, (1, 11, 23, channels), window, strides=(2, 1), dilations=(1, 2), pads=PADS)
    run_as(variant, graph, {"x": x}, wanted=lambda step: step.pixels == 2)


@pytest.mark.parametrize("variant", ["subgroups", "halves_in_images", "dot_khr", "dot_arm"])
def test_depthwise_of_symbolic_sizes(variant, run_as, launched):
    x, weights = operands(variant, (2, 9, 14, 8), (8, 1, 3, 3))
    kind, op = "float", "Conv"
    steps = "u = Transpose <perm = [0, 3, 1, 2]> (x)"
    if variant.startswith("dot_"):
        # As a quantized layer ends, so that it is kept in bytes.
        x, kind, op = x.astype(np.int32), "int32", "ConvInteger"
        steps = "c = Clip(x, low, high) b = Cast <to = 2> (c) u = Transpose <perm = [0, 3, 1, 2]> (b)"
    model = parsed(
        f"g ({kind}[n, h, w, 8] x) => ({kind}[] y) <int32 low = {{0}}, int32 high = {{255}}>"
        f"{{ {steps} y = {op} <group = 8, pads = [1, 2, 2, 0]> (u, k) }}"
    )
    model.graph.initializer.append(numpy_helper.from_array(weights, "k"))
    crops = (x[:, :7, :9], x, x[:, :8, :11], x[:, :5, :13])
    run_as(variant, model, *({"x": crop} for crop in crops))
    assert sum(launch.variant == variant for launch in launched) < len(crops)


def attention(feed, op="attention", **attrs):
    b = armpy.GraphBuilder()
    inputs = [b.input(name, x.shape, x.dtype) for name, x in feed.items()]
    return b.build({"y": b.apply(op, *inputs, scale=0.3, **attrs)})


@pytest.fixture
def heads(normal):
    def make(queries, keys, depth=12, value_depth=20):
        shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, value_depth)}
        return {name: normal(2, 3, *shape) for name, shape in shapes.items()}

    return make


ATTENTIONS = ["registers", "subgroups", "halves"]


@pytest.mark.parametrize(
    ("variant", "depth", "value_depth", "item_depth"),
    [
        *((variant, 12, 20, 8) for variant in ATTENTIONS),
        ("subgroups", 32, 32, 16),
        ("subgroups", 19, 37, 32),
        pytest.param("registers", 5, 19, 8, marks=pytest.mark.sweep),
    ],
)
def test_attention(variant, depth, value_depth, item_depth, run_as, heads, normal):
    mask = np.where(normal(2, 1, 21, 13) > 0, 0, -np.inf).astype(np.float32)
    mask[..., :9], mask[..., -1] = -np.inf, 0
    feed = heads(21, 13, depth, value_depth) | {"mask": mask}
    run_as(variant, attention(feed), feed, wanted=lambda piece: piece.item_depth == item_depth)


@pytest.mark.parametrize("variant", ATTENTIONS)
def test_causal_attention_of_symbolic_lengths(variant, run_as, heads, launched):
    inputs = "float[2, 3, n, 12] q, float[2, 3, n, 12] k, float[2, 3, n, 20] v"
    model = parsed(f"g ({inputs}) => (float[] y) {{ y = Attention <is_causal = 1> (q, k, v) }}", opset=23)
    lengths = (19, 33, 32, 17)
    run_as(variant, model, *(heads(n, n) for n in lengths))
    assert sum(launch.variant == variant for launch in launched) < len(lengths)


@pytest.mark.parametrize("cap", [0, 0.7])
@pytest.mark.parametrize("variant", ATTENTIONS)
def test_attention_that_selects_its_scores(variant, cap, run_as, heads, normal):
    feed = heads(18, 11) | {"keep": normal(18, 11) > 0, "fill": normal(1, 11)}
    run_as(
        variant, attention(feed, "selective_attention", cap=cap), feed, wanted=lambda piece: piece.chunk == 4
    )


@pytest.mark.parametrize("variant", ATTENTIONS)
def test_attention_gives_zeros_for_a_batch_whose_keys_are_all_masked(variant, run_as, heads):
    feed = heads(17, 10) | {"mask": np.zeros((2, 1, 1, 10), np.float32)}
    feed["mask"][0], feed["mask"][1, ..., 7:] = -np.inf, -np.inf
    run_as(variant, attention(feed, nan_as_zero=True), feed)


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


def test_profiles_prefer_for_depthwise_and_attention_what_they_do_for_products(heads):
    def chosen(graph, **changes):
        return [variants_of(graph, name, **changes)[0] for name in ("mali", "adreno", "intel", "amd")]

    floats, of_bytes, attends = depthwise("lines")[0], depthwise("dot_khr")[0], attention(heads(16, 16))
    assert chosen(floats) == chosen(floats, half_storage=True) == ["lines", "images", "subgroups", "lines"]
    assert chosen(of_bytes) == ["dot_arm", "dot_khr", "dot_khr", "dot_amd"]
    assert chosen(of_bytes, without={"dot_khr"}) == ["dot_arm", "dot_qcom", "lines", "dot_amd"]
    assert chosen(attends, half_storage=True) == ["registers", "registers", "subgroups", "registers"]
    halves = {"half_storage": True, "half_arithmetic": True}
    assert chosen(floats, **halves) == ["halves_in_images", "halves_in_images", "subgroups", "lines"]
    assert chosen(attends, **halves) == ["halves", "halves", "subgroups", "registers"]
    for graph, plain in ((floats, "lines"), (of_bytes, "lines"), (attends, "registers")):
        assert chosen(graph, **halves, passes_probe=lambda _: False) == [plain] * 4


def test_what_would_not_fill_a_subgroup_or_a_vector_takes_the_plain_variant(heads):
    halves = {"half_storage": True, "half_arithmetic": True}
    assert variants_of(depthwise("lines", (1, 5, 6, 8))[0], "intel") == ["lines"]
    assert variants_of(depthwise("lines")[0], "intel", largest_group=8) == ["lines"]
    assert variants_of(depthwise("lines", (1, 5, 6, 7))[0], "mali", **halves) == ["halves"]
    assert variants_of(depthwise("dot_arm", window=(3, 1))[0], "mali") == ["lines"]
    assert variants_of(attention(heads(15, 16)), "intel") == ["registers"]
    assert variants_of(attention(heads(16, 16)), "intel", largest_group=8) == ["registers"]
    assert variants_of(attention(heads(16, 16, 6)), "mali", **halves) == ["registers"]


def test_a_layer_keeps_the_variant_that_it_was_tuned_with_when_a_newer_one_is_preferred(heads):
    for graph, older in ((depthwise("lines")[0], "lines"), (attention(heads(16, 16)), "registers")):
        posed = {}
        variants_of(graph, "intel", without={"subgroups"}, posed=posed)
        (variant, _), (problem, candidates) = posed.items()
        tuned = {problem: candidates[1]._asdict()}
        assert variants_of(graph, "intel", tuned=tuned) == [older]
        assert variants_of(graph, "intel", tuned=tuned | {variant: {"variant": "subgroups"}}) == ["subgroups"]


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

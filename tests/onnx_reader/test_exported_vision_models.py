"""What is recovered from timm's and torchvision's models. `.ci/checks/vision-models` runs this."""

import sys
from functools import partial

import pytest
from onnx_reader.oracle import noise

torch = pytest.importorskip("torch")
try:
    torchvision = pytest.importorskip("torchvision", reason="needs the dependency group `vision`")
except RuntimeError:
    # Its compiled operators do not load beside a CPU build of PyTorch. No model here calls them, but the
    # import needs these two declared.
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor boxes, Tensor scores, float overlap) -> Tensor")
    for name in [name for name in sys.modules if name.startswith("torchvision.")]:
        del sys.modules[name]
    import torchvision
timm = pytest.importorskip("timm", reason="needs the dependency group `vision`")

from onnx_reader.exporting import assert_recovered, checked, export  # noqa: E402

pytestmark = pytest.mark.sweep

IMAGES = {"x": noise(2, 3, 32, 32)}
FLAT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
SWIN = {"img_size": 32, "patch_size": 2, "embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4}
LEVIT = {"img_size": 32, "embed_dim": (16, 32), "key_dim": 8, "depth": (1, 1), "num_heads": (2, 2)}
STAGE = {"depths": (1,), "embed_dims": (16,), "num_heads": (2,)}
CONVNEXT = {"depths": (1, 1, 1, 1), "dims": (8, 16, 16, 16)}


def named(name, **options):
    return partial(timm.create_model, name, num_classes=5, **options)


def maxxvit(block):
    family = timm.models.maxxvit
    windows = family.MaxxVitTransformerCfg(dim_head=16, window_size=(4, 4), grid_size=(4, 4))
    stage = family.MaxxVitCfg((32,), (1,), (block,), stem_width=8, transformer_cfg=windows)
    return family.MaxxVit(stage, img_size=32, num_classes=5)


def on_patches(layer, **options):
    return lambda: torch.nn.Sequential(torch.nn.Conv2d(3, 16, 8, 8), layer(16, **options))


def torchvision_swin(**options):
    return torchvision.models.SwinTransformer([2, 2], 16, [2], [2], [4, 4], num_classes=5, **options)


def torchvision_convnext():
    block = torchvision.models.convnext.CNBlockConfig
    return torchvision.models.ConvNeXt([block(8, 16, 1), block(16, None, 1)], num_classes=5)


# How to make each, and its number of attentions. timm writes these out, or with `fused_attn` calls sdpa.
WRITTEN_TWO_WAYS = {
    "vit": (named("vit_tiny_patch16_224", **FLAT), 1),
    "swin": (named("swin_tiny_patch4_window7_224", **SWIN), 2),
    "beit": (named("beit_base_patch16_224", **FLAT), 1),
    "eva": (named("eva02_tiny_patch14_224", **FLAT), 1),
    "maxvit": (partial(maxxvit, "M"), 2),
    "coatnet": (partial(maxxvit, "T"), 1),
    "pvt": (named("pvt_v2_b0", **STAGE, sr_ratios=(2,), mlp_ratios=(2,)), 1),
    "twins": (
        named("twins_svt_small", **STAGE | {"depths": (2,)}, sr_ratios=(2,), mlp_ratios=(2,), wss=(4,)),
        2,
    ),
    "davit": (named("davit_tiny", **STAGE, window_size=4), 2),
    "xcit": (named("xcit_nano_12_p8_224", **FLAT, cls_attn_layers=1), 2),
    "tinyvit": (
        named("tiny_vit_5m_224", embed_dims=[8, 16], depths=[1, 1], num_heads=[1, 2], window_sizes=[4, 2]),
        1,
    ),
    "multi-query": (on_patches(timm.layers.MultiQueryAttention2d, num_heads=2, key_dim=8, value_dim=8), 1),
    "channels first": (on_patches(timm.layers.Attention2d, num_heads=2), 1),
}
MODELS = WRITTEN_TWO_WAYS | {
    "swinv2": (named("swinv2_tiny_window8_256", **SWIN), 2),
    "swinv2_cr": (named("swinv2_cr_tiny_224", **SWIN), 2),
    "levit": (named("levit_128s", **LEVIT), 3),
    "levit_conv": (named("levit_conv_128s", **LEVIT), 3),
    "convnext": (named("convnext_tiny", **CONVNEXT), 0),
    "convnext of convolutions": (named("convnext_atto", **CONVNEXT), 0),
    "norm of channels": (on_patches(timm.layers.norm.LayerNormExp2d), 0),
    "torchvision vit": (partial(torchvision.models.VisionTransformer, 32, 8, 1, 2, 16, 16, num_classes=5), 1),
    "torchvision swin": (torchvision_swin, 2),
    "torchvision swinv2": (
        partial(torchvision_swin, block=torchvision.models.swin_transformer.SwinTransformerBlockV2),
        2,
    ),
    "torchvision convnext": (torchvision_convnext, 0),
}
# PyTorch cannot export these with sdpa.
NOT_EXPORTABLE = {"torchscript": {"eva"}, "dynamo": {"swin", "beit", "maxvit", "twins"}}


def cases(exporter):
    with_sdpa = [name for name in WRITTEN_TWO_WAYS if name not in NOT_EXPORTABLE[exporter]]
    return [(name, False) for name in MODELS] + [(name, True) for name in with_sdpa]


def made(make, fused_attn=False):
    torch.manual_seed(0)
    model = make()
    for module in model.modules():
        if hasattr(module, "fused_attn"):
            module.fused_attn = fused_attn
    with torch.no_grad():
        # As initialized, biases are zero and some branches count for nothing.
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def assert_composites_are_whole(name, fused_attn, exporter, path):
    make, count = MODELS[name]
    ops = assert_recovered(export(made(make, fused_attn), IMAGES, exporter, path), IMAGES, count)
    pieces = {"erf", "tanh", "rsqrt"} | (set() if "swinv2" in name or name == "xcit" else {"sqrt"})
    assert pieces.isdisjoint(ops), ops


@pytest.mark.parametrize(("name", "fused_attn"), cases("torchscript"))
def test_torchscript(name, fused_attn, tmp_path):
    assert_composites_are_whole(name, fused_attn, "torchscript", tmp_path / "model.onnx")


@pytest.mark.rotating(6)
@pytest.mark.parametrize(("name", "fused_attn"), cases("dynamo"))
def test_dynamo(name, fused_attn, tmp_path):
    assert_composites_are_whole(name, fused_attn, "dynamo", tmp_path / "model.onnx")


def test_heads_that_mix_their_scores_stay_in_pieces(tmp_path):
    model = made(named("cait_xxs24_224", **FLAT, depth_token_only=1))
    assert_recovered(export(model, IMAGES, "torchscript", tmp_path / "model.onnx"), IMAGES, left=1)


@pytest.mark.parametrize("name", ["swin", "swinv2", "torchvision swin"])
def test_the_mask_of_shifted_windows_is_stored_once_for_any_batch(name, tmp_path):
    def weight_bytes(batch):
        feeds = {"x": noise(batch, 3, 32, 32)}
        return checked(
            export(made(MODELS[name][0]), feeds, "torchscript", tmp_path / "model.onnx"), feeds
        ).weight_bytes

    assert weight_bytes(2) == weight_bytes(5)


@pytest.mark.rotating(3)
@pytest.mark.parametrize("name", ["swinv2", "coatnet", "multi-query"])
def test_a_batch_of_any_size_on_cl(name, tmp_path):
    make, count = MODELS[name]
    path = export(made(make), IMAGES, "torchscript", tmp_path / "model.onnx", dynamic_axes={"x": [0]})
    feeds = {"x": noise(3, 3, 32, 32)}
    assert_recovered(path, feeds, count)
    checked(path, feeds, "cl")

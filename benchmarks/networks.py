"""Well-known architectures with random weights, for machines that cannot download any.

python benchmarks/networks.py NAME BATCH FILE.onnx
"""

import sys
from pathlib import Path
from typing import Any

import torch

TOKENS = 128
# Those of the tables, with their titles. Any other of torchvision's classifiers or segmenters works too.
TITLES = {
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3_large": "MobileNetV3",
    "efficientnet_b0": "EfficientNet-B0",
    "regnet_y_800mf": "RegNetY-800MF",
    "densenet121": "DenseNet-121",
    "convnext_tiny": "ConvNeXt-T",
    "deeplabv3_mobilenet_v3_large": "DeepLabV3",
    "vit_b_16": "ViT-B/16",
    "swin_t": "Swin-T",
    "minilm": "MiniLM",
    "whisper": "Whisper-tiny's encoder",
}


class _FirstResult(torch.nn.Module):
    """Of a network that gives a dictionary."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return next(iter(self.network(*inputs).values()))


def inputs(name: str, batch: int) -> dict[str, torch.Tensor]:
    if name != "minilm":
        return {"x": torch.randn(batch, *((80, 3000) if name == "whisper" else (3, 224, 224)))}
    mask = torch.ones(batch, TOKENS, dtype=torch.int64)
    mask[:, -9:] = 0
    return {"ids": torch.randint(1000, 30000, (batch, TOKENS)), "mask": mask}


def module(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    return (_minilm() if name == "minilm" else _whisper() if name == "whisper" else _vision(name)).eval()


def _minilm() -> torch.nn.Module:
    from transformers import BertConfig, BertModel

    config = BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    return _FirstResult(BertModel(config, add_pooling_layer=False))


def _whisper() -> torch.nn.Module:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    return _FirstResult(WhisperEncoder(WhisperConfig()))


def _vision(name: str) -> torch.nn.Module:
    from torchvision import models

    if name in models.list_models(models.segmentation):
        network = _FirstResult(models.get_model(name, weights_backbone=None))
    else:
        network = models.get_model(name)
    # With the default parameters, or unsettled statistics, activations vanish and any answer passes; or a
    # deep network is chaotic, as no trained one is.
    for key, parameter in network.named_parameters():
        if key.endswith("layer_scale"):
            torch.nn.init.uniform_(parameter, 0.2, 0.6)
        elif parameter.ndim > 1 and not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = None
        torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
        torch.nn.init.uniform_(layer.bias, 0.2, 0.6)
    with torch.no_grad():
        for _ in range(2 if norms else 0):
            network(*inputs(name, 4).values())
    return network


@torch.enable_grad()  # Or MultiheadAttention takes a path that cannot be exported.
def export(network: torch.nn.Module, feeds: dict[str, torch.Tensor], path: Path, **more: Any) -> None:
    arguments = tuple(feeds.values())
    torch.onnx.export(
        network, arguments, path, input_names=list(feeds), output_names=["y"], dynamo=False, **more
    )


if __name__ == "__main__":
    _, model, batch, file = sys.argv
    export(module(model), inputs(model, int(batch)), Path(file))

"""Well-known architectures with random weights, for machines that cannot download any.

python benchmarks/networks.py NAME BATCH FILE.onnx
"""

import sys
from pathlib import Path
from typing import Any

import torch

TOKENS = 128


class _Encoder(torch.nn.Module):
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = {
            "hidden_size": 384,
            "num_hidden_layers": 6,
            "num_attention_heads": 12,
            "intermediate_size": 1536,
        }
        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state


def inputs(name: str, batch: int) -> dict[str, torch.Tensor]:
    if name != "minilm":
        return {"x": torch.randn(batch, 3, 224, 224)}
    mask = torch.ones(batch, TOKENS, dtype=torch.int64)
    mask[:, -9:] = 0
    return {"ids": torch.randint(1000, 30000, (batch, TOKENS)), "mask": mask}


def module(name: str) -> torch.nn.Module:
    """ "minilm", or one of torchvision's."""
    torch.manual_seed(0)
    if name == "minilm":
        return _Encoder().eval()
    import torchvision

    network = torchvision.models.get_model(name)
    # With unsettled statistics activations vanish, and then any answer passes.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            # The default parameters make a deep network chaotic, as no trained one is.
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
            torch.nn.init.uniform_(layer.bias, 0.2, 0.6)
    with torch.no_grad():
        for _ in range(2):
            network(*inputs(name, 4).values())
    return network.eval()


def export(network: torch.nn.Module, feeds: dict[str, torch.Tensor], path: Path, **more: Any) -> None:
    arguments = tuple(feeds.values())
    torch.onnx.export(
        network, arguments, path, input_names=list(feeds), output_names=["y"], dynamo=False, **more
    )


if __name__ == "__main__":
    _, model, batch, file = sys.argv
    export(module(model), inputs(model, int(batch)), Path(file))

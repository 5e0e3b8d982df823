"""Attention is recovered from the ways in which people write it, through both of PyTorch's exporters."""

import warnings
from itertools import product

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, noise, session

import armpy_core as armpy
from armpy_core import tools

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
sdpa = torch.nn.functional.scaled_dot_product_attention

BATCH, HEADS, LENGTH, DEPTH = 2, 3, 6, 8
CAUSAL = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
BIAS = torch.from_numpy(noise(HEADS, LENGTH, LENGTH))
LOWEST = torch.finfo(torch.float32).min
EXPORTERS = ["torchscript", pytest.param("dynamo", marks=pytest.mark.sweep)]


def scored(change):
    return lambda q, k, v, keep: change(q @ k.transpose(-1, -2), keep).softmax(-1) @ v


def with_flat_heads(q, k, v, keep):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    scores = torch.bmm(q, k.transpose(1, 2)).view(BATCH, HEADS, LENGTH, LENGTH) + ~keep * LOWEST
    return torch.bmm(scores.flatten(0, 1).softmax(-1), v)


def in_windows(scores, keep):
    shifted = (scores + BIAS).view(1, BATCH, HEADS, LENGTH, LENGTH) + (~keep * -100.0).unsqueeze(0)
    return shifted.view(-1, HEADS, LENGTH, LENGTH)


FORMS = {
    "filled": scored(lambda s, keep: (s / 3).masked_fill(~keep, -1e9)),
    "filled, then scaled": scored(lambda s, keep: s.masked_fill(keep == 0, -50) / 3),
    "where": scored(lambda s, keep: torch.where(keep, s * 0.3, -1e9)),
    "filled twice": scored(lambda s, keep: s.masked_fill(~CAUSAL, -30).masked_fill(~keep, -31)),
    "where, then added": scored(lambda s, keep: torch.where(CAUSAL, s / 3, LOWEST) + ~keep * -1e4),
    "biased, then filled": scored(lambda s, keep: (s + BIAS).masked_fill(~keep, LOWEST)),
    "subtracted": scored(lambda s, keep: s - 20 * (1 - keep.float())),
    "in windows": scored(in_windows),
    "with flat heads": with_flat_heads,
    "sdpa of booleans": lambda q, k, v, keep: sdpa(q, k, v, keep | ~CAUSAL),
    "sdpa with a bias": lambda q, k, v, keep: sdpa(q, k, v, BIAS),
    "causal sdpa": lambda q, k, v, keep: sdpa(q, k, v, is_causal=True),
}


class Calling(torch.nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_recovered(module, feeds, exporter, path, count=1):
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), inputs, path, input_names=[*feeds], dynamo=exporter == "dynamo")
    with armpy.load(path, ["ref"]) as net:
        feeds = {name: feeds[name] for name in net.inputs}
        assert_close(net.run(feeds).values(), session(path).run(None, feeds), 1e-4)
        ops = [workload.op for workload in tools.inspect(net, feeds).workloads]
    assert (sum("attention" in op for op in ops), ops.count("softmax")) == (count, 0), ops


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.rotating(4)
def test_written_out(form, exporter, tmp_path):
    """The second sentence keeps no key."""
    feeds = {name: noise(BATCH, HEADS, LENGTH, DEPTH, seed=i) for i, name in enumerate("qkv")}
    feeds["keep"] = np.arange(LENGTH) < np.array([4, 0]).reshape(BATCH, 1, 1, 1)
    assert_recovered(Calling(FORMS[form]), feeds, exporter, tmp_path / "model.onnx")


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.rotating(2)
def test_torch_nn(need_weights, exporter, tmp_path):
    layer = torch.nn.MultiheadAttention(HEADS * DEPTH, HEADS, batch_first=True)
    module = Calling(lambda x, padding: layer(x, x, x, padding, need_weights, ~CAUSAL)[0], layer)
    feeds = {"x": noise(BATCH, LENGTH, HEADS * DEPTH), "padding": np.arange(LENGTH) > np.array([[3], [5]])}
    assert_recovered(module, feeds, exporter, tmp_path / "model.onnx")


SMALL = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
FAMILIES = {
    "bert": {"intermediate_size": 8},
    "distilbert": {"hidden_dim": 8},
    "gpt2": {},
    "gpt_neo": {"attention_types": [[["local"], 1]], "window_size": 3},
    "llama": {"intermediate_size": 8, "num_key_value_heads": 1},
    "bloom": {},
    "mpnet": {"intermediate_size": 8},
    "t5": {"d_ff": 8, "d_kv": 8},
}


@pytest.mark.sweep
@pytest.mark.rotating(8)
@pytest.mark.parametrize(
    ("family", "implementation", "exporter"),
    [
        case
        for case in product(FAMILIES, ["eager", None], ["torchscript", "dynamo"])
        if case != ("t5", None, "dynamo")  # PyTorch cannot export that.
    ],
)
def test_transformers(family, implementation, exporter, tmp_path):
    config = transformers.AutoConfig.for_model(family, **SMALL, **FAMILIES[family], use_cache=False)
    model = transformers.AutoModel.from_config(config, attn_implementation=implementation)
    model = model.encoder if family == "t5" else model
    module = Calling(lambda ids, mask: model(input_ids=ids, attention_mask=mask)[0], model)
    mask = (np.arange(LENGTH) < np.array([[4], [6]])).astype(np.int64)
    feeds = {"ids": np.arange(2, 2 + mask.size).reshape(mask.shape), "mask": mask}
    assert_recovered(module, feeds, exporter, tmp_path / "model.onnx")

"""Attention is recovered from the ways in which people write it, through both of PyTorch's exporters."""

from itertools import product

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, noise, session

import armpy_core as armpy

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from onnx_reader.exporting import Calling, assert_recovered, export  # noqa: E402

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
    scores = torch.bmm(q, k.transpose(1, 2)).view(-1, HEADS, q.shape[1], q.shape[1]) + ~keep * LOWEST
    return torch.bmm(scores.flatten(0, 1).softmax(-1), v)


def in_windows(scores, keep):
    shifted = (scores + BIAS).view(1, BATCH, HEADS, LENGTH, LENGTH) + (~keep * -100.0).unsqueeze(0)
    return shifted.view(-1, HEADS, LENGTH, LENGTH)


def multiplied(scores, keep):
    visible = CAUSAL.float()[: scores.shape[2], : scores.shape[3]]
    return scores * visible - 1e4 * (1 - visible) + ~keep * LOWEST


def with_channels_first(q, k, v, keep):
    return v.transpose(-1, -2) @ (q @ k.transpose(-1, -2)).masked_fill(~keep, -1e9).softmax(-1).transpose(
        -1, -2
    )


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
    "multiplied": scored(multiplied),
    "multiplied by an input": scored(lambda s, keep: s * keep - 20 * ~keep),
    "clamped": scored(lambda s, keep: torch.max(s + ~keep * LOWEST + ~keep * LOWEST, torch.tensor(LOWEST))),
    "less its maximum": scored(lambda s, keep: (x := s + ~keep * LOWEST) - x.amax(-1, keepdim=True)),
    "scaled for each head": scored(lambda s, keep: s.masked_fill(~keep, -9) * BIAS[:, :1, :1]),
    "capped": scored(lambda s, keep: (2 * torch.tanh(s / 2)).masked_fill(~keep, -1e9) * 0.5),
    "shared keys": lambda q, k, v, keep: FORMS["filled"](q, k[:, :1], v[:, :1], keep),
    "channels first": with_channels_first,
    "sdpa of booleans": lambda q, k, v, keep: sdpa(q, k, v, keep | ~CAUSAL),
    "sdpa that keeps no key": lambda q, k, v, keep: sdpa(q, k, v, keep),
    "sdpa with a bias": lambda q, k, v, keep: sdpa(q, k, v, BIAS),
    "causal sdpa": lambda q, k, v, keep: sdpa(q, k, v, is_causal=True),
}


def heads(batch=BATCH, length=LENGTH):
    """The second sentence keeps no key."""
    feeds = {name: noise(batch, HEADS, length, DEPTH, seed=i) for i, name in enumerate("qkv")}
    return feeds | {"keep": np.arange(length) < np.resize([4, 0], (batch, 1, 1, 1))}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.rotating(4)
def test_written_out(form, exporter, tmp_path):
    assert_recovered(export(Calling(FORMS[form]), heads(), exporter, tmp_path / "model.onnx"), heads())


@pytest.mark.parametrize(
    "form", ["with flat heads", "multiplied", "clamped", "shared keys", "channels first"]
)
def test_one_file_serves_any_sizes(form, tmp_path):
    varying = {name: [0, 2] for name in "qkv"} | {"keep": [0, 3]}
    path = export(Calling(FORMS[form]), heads(), "torchscript", tmp_path / "model.onnx", dynamic_axes=varying)
    with armpy.load(path, ["ref"]) as net:
        for feeds in (heads(3, 5), heads(4, 3), heads(1, 1)):
            assert_close(net.run(feeds).values(), session(path).run(None, feeds), 1e-4)
    assert_recovered(path, heads(3, 5))


PADDING = np.arange(LENGTH) > np.array([[3], [5]])
ADDED = torch.nn.Transformer.generate_square_subsequent_mask(LENGTH)
MASKS = {
    "none": lambda padding: {},
    "booleans": lambda padding: {"attn_mask": ~CAUSAL, "key_padding_mask": padding},
    "floats": lambda padding: {"attn_mask": ADDED, "key_padding_mask": padding * -1e4},
    "for each head": lambda padding: {"attn_mask": BIAS.repeat(BATCH, 1, 1)},
    "padding": lambda padding: {"key_padding_mask": padding},
    "is_causal": lambda padding: {"attn_mask": ADDED, "is_causal": True},
}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.rotating(6)
def test_multihead_attention(masks, need_weights, exporter, tmp_path):
    layer = torch.nn.MultiheadAttention(HEADS * DEPTH, HEADS, batch_first=True)
    module = Calling(
        lambda x, padding: layer(x, x, x, need_weights=need_weights, **MASKS[masks](padding))[0], layer
    )
    feeds = {"x": noise(BATCH, LENGTH, HEADS * DEPTH), "padding": PADDING}
    assert_recovered(export(module, feeds, exporter, tmp_path / "model.onnx"), feeds)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("masks", ["booleans", "floats", "is_causal"])
@pytest.mark.rotating(3)
def test_transformer_layers(masks, exporter, tmp_path):
    encoder = torch.nn.TransformerEncoderLayer(HEADS * DEPTH, HEADS, 8, batch_first=True)
    decoder = torch.nn.TransformerDecoderLayer(HEADS * DEPTH, HEADS, 8, batch_first=True, norm_first=True)

    def both(x, padding):
        given = MASKS[masks](padding)
        mask, padding, is_causal = given["attn_mask"], given.get("key_padding_mask"), "is_causal" in given
        return decoder(x, encoder(x, mask, padding, is_causal), mask, None, padding, padding, is_causal)

    module = Calling(both, torch.nn.ModuleList([encoder, decoder]))
    feeds = {"x": noise(BATCH, LENGTH, HEADS * DEPTH), "padding": PADDING}
    assert_recovered(export(module, feeds, exporter, tmp_path / "model.onnx"), feeds, 3)


SMALL = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
NARROW = {"intermediate_size": 8}
GROUPED = NARROW | {"num_key_value_heads": 1, "head_dim": 8}
RELATIVE = NARROW | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "max_relative_positions": 4}
DECODER = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
FAMILIES = {
    "bert": NARROW,
    "distilbert": {"hidden_dim": 8},
    "gpt2": {},
    "gpt_neo": {"attention_types": [[["local"], 1]], "window_size": 3},
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 3},
    "gemma2": GROUPED | {"attn_logit_softcapping": 0.001},
    "falcon": {},
    "bloom": {},
    "mpnet": NARROW,
    "t5": {"d_ff": 8, "d_kv": 8},
    "bart": DECODER,
    "whisper": DECODER | {"num_mel_bins": 4, "max_source_positions": 5, "pad_token_id": 0},
    "clip_text_model": NARROW,
    "deberta": RELATIVE,
    "deberta-v2": RELATIVE,
    "openai-gpt": {},
    "xglm": {"ffn_dim": 8},
}
ONLY_EAGER = {"gpt_neo", "bloom", "mpnet", "deberta", "deberta-v2", "openai-gpt", "xglm", "gemma2"}
# Padded at the start, so that in a causal model the first two queries keep no key.
TOKENS = {
    "ids": np.arange(2, 2 + BATCH * LENGTH).reshape(BATCH, LENGTH),
    "mask": (np.arange(LENGTH) >= np.array([[2], [0]])).astype(np.int64),
}


def language_model(family, implementation, options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL, **options, use_cache=False)
    model = transformers.AutoModel.from_config(config, attn_implementation=implementation)
    if family == "whisper":
        sound = torch.from_numpy(noise(BATCH, 4, 10))
        return Calling(
            lambda ids, mask: model(sound * ids[0, 0], decoder_input_ids=ids, decoder_attention_mask=mask)[0],
            model,
        )
    model = model.encoder if family == "t5" else model
    return Calling(lambda ids, mask: model(input_ids=ids, attention_mask=mask)[0], model)


@pytest.mark.sweep
@pytest.mark.rotating(8)
@pytest.mark.parametrize(
    ("family", "implementation", "exporter"),
    [
        case
        for case in product(FAMILIES, ["eager", "sdpa"], ["torchscript", "dynamo"])
        if case[1] == "eager" or case[0] not in ONLY_EAGER
        if case != ("t5", "sdpa", "dynamo")  # PyTorch cannot export that.
    ],
)
def test_transformers(family, implementation, exporter, tmp_path):
    module = language_model(family, implementation, FAMILIES[family])
    count = 3 if family in ("bart", "whisper") else 1
    assert_recovered(export(module, TOKENS, exporter, tmp_path / "model.onnx"), TOKENS, count)

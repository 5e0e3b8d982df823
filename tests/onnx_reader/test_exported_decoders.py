"""Decoders as PyTorch exports them, whose caches grow by Concat, against PyTorch itself."""

import numpy as np
import pytest
from onnx_reader.oracle import assert_close, noise

import armpy_core as armpy

pytestmark = pytest.mark.sweep
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LAYERS, DEPTH, POSITIONS = 2, 8, 12


def as_cache(tensors):
    cache = transformers.DynamicCache()
    for layer in range(LAYERS):
        cache.update(*tensors[2 * layer : 2 * layer + 2], layer)
    return cache


def tensors_of(cache):
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


class Llama(torch.nn.Module):
    def __init__(self):
        super().__init__()
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": LAYERS}
        config = transformers.LlamaConfig(vocab_size=50, hidden_size=4 * DEPTH, intermediate_size=48, **heads)
        self.model, self.fixed = transformers.LlamaModel(config), []

    def forward(self, ids, *past):
        result = self.model(ids, past_key_values=as_cache(past))
        return result.last_hidden_state, *tensors_of(result.past_key_values)


class Whisper(torch.nn.Module):
    """Its state also has the keys and values of the encoder, which it hands on."""

    def __init__(self):
        super().__init__()
        sizes = {"decoder_layers": LAYERS, "decoder_attention_heads": 2, "decoder_ffn_dim": 24}
        config = transformers.WhisperConfig(d_model=2 * DEPTH, max_target_positions=POSITIONS, **sizes)
        self.model = transformers.models.whisper.modeling_whisper.WhisperDecoder(config)
        self.fixed = [noise(1, 2, 150, DEPTH, seed=seed) for seed in range(2 * LAYERS)]

    def forward(self, ids, *past):
        own, heard = past[: 2 * LAYERS], past[2 * LAYERS :]
        cache = transformers.EncoderDecoderCache(as_cache(own), as_cache(heard))
        result = self.model(ids, encoder_hidden_states=torch.zeros(1, 150, 2 * DEPTH), past_key_values=cache)
        return result.last_hidden_state, *tensors_of(cache.self_attention_cache), *heard


@pytest.mark.rotating(2)
@pytest.mark.parametrize("kind", [Llama, Whisper])
def test_the_cache_grows_in_place(kind, backend, tmp_path, caplog):
    torch.manual_seed(0)
    module, path = kind().eval(), tmp_path / "decoder.onnx"
    state = {f"past{i}": f"present{i}" for i in range(2 * LAYERS + len(module.fixed))}
    fixed, growing = list(map(torch.from_numpy, module.fixed)), list(state)[: 2 * LAYERS]
    lengths = {name: {2: "old"} for name in growing} | {state[name]: {2: "all"} for name in growing}
    torch.onnx.export(
        module,
        (torch.tensor([[1, 2]]), *(torch.zeros(1, 2, 3, DEPTH) for _ in growing), *fixed),
        path,
        input_names=["ids", *state],
        output_names=["y", *state.values()],
        dynamic_axes={"ids": {1: "new"}, **lengths},
        dynamo=False,
    )

    past = [*(torch.zeros(1, 2, 0, DEPTH) for _ in growing), *fixed]
    with armpy.load(path, [backend]) as net, net.stream(state) as stream, caplog.at_level("INFO", "armpy"):
        stream.reset(dict(zip(list(state)[2 * LAYERS :], module.fixed, strict=True)))
        for ids in ([4, 9, 2, 7, 1, 1, 5, 8], [3], [30], [6], [11]):
            with torch.no_grad():
                expected, *past = module(torch.tensor([ids]), *past)
            assert_close([stream.run({"ids": np.array([ids])})["y"]], [expected.numpy()], 1e-4)
        assert "in each step" not in caplog.text
        if kind is Whisper:
            with pytest.raises(armpy.InputError):
                stream.run({"ids": np.array([[1]])})
        assert_close(stream.state.values(), [x.numpy() for x in past], 1e-4)

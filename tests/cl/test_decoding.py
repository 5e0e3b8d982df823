"""Attention for a few queries, and a language model's step."""

import numpy as np
import pytest
from armpy_cl.target import Target
from decoders import Shape, decoder, feedback
from runtime.test_caches import assert_decodes_as_onnx_runtime

import armpy_core as armpy

SMALL = Shape(width=64, hidden=96, layers=3, heads=4, kv_heads=2, vocabulary=50, positions=700)


@pytest.mark.parametrize(
    ("queries", "depths", "nan_as_zero"),
    [(3, (24, 20), False), pytest.param(1, (64, 64), True, marks=pytest.mark.sweep)],
)
def test_keys_that_are_split_among_groups(
    queries, depths, nan_as_zero, schedule, normal, monkeypatch, sources_used
):
    monkeypatch.setattr(Target, "choose", lambda _, __, candidates: min(candidates, key=lambda x: x.span))
    mask = np.where(normal(2, queries, 150) > 0, normal(2, queries, 150), -np.inf).astype(np.float32)
    mask[0, :, :140], mask[0, :, -1] = -np.inf, 0
    if nan_as_zero:
        mask[1] = -np.inf
    feeds = {
        "q": normal(2, queries, depths[0]),
        "k": normal(2, 150, depths[0]),
        "v": normal(2, 150, depths[1]),
    }
    feeds["mask"], b = mask, armpy.GraphBuilder()
    inputs = (b.input(name, x.shape) for name, x in feeds.items())
    graph = b.build({"y": b.attention(*inputs, scale=0.3, nan_as_zero=nan_as_zero)})
    with armpy.load(graph, ["cl"], {"cl": {"schedule": schedule}}) as net, armpy.load(graph, ["ref"]) as ref:
        np.testing.assert_allclose(net.run(feeds)["y"], ref.run(feeds)["y"], atol=1e-5, equal_nan=False)
    assert [source.template for source in sources_used] == [f"decoding_{schedule}", "decoding_join"]


def test_each_chunk_of_keys_finds_its_own_largest_score(normal, sources_used):
    """Softmax hides a stale maximum that is near the true one, so those of heads and chunks are far apart."""
    feeds = {"q": np.ones((3, 1, 16), np.float32), "k": normal(3, 131, 16), "v": normal(3, 131, 16)}
    feeds["k"][:, -1] += np.float32([[100], [200], [300]])
    b = armpy.GraphBuilder()
    graph = b.build({"y": b.attention(*(b.input(name, x.shape) for name, x in feeds.items()), scale=0.25)})
    with armpy.load(graph, ["cl"], {"cl": {"profile": "generic"}}) as net:
        np.testing.assert_allclose(net.run(feeds)["y"], feeds["v"][:, -1:], atol=1e-5)
    assert [source.template for source in sources_used] == ["decoding_gpu"]


@pytest.mark.sweep
@pytest.mark.rotating(2)
def test_a_stream_of_tokens(schedule, sources_used):
    """The cache passes 512 keys, where another group of the attention starts to write it."""
    model, steps = decoder(SMALL, 0), [(509, [509]), *((1, [length]) for length in range(510, 516))]
    with (
        armpy.load(model, ["cl"], {"cl": {"schedule": schedule}}) as net,
        net.stream(feedback(SMALL)) as stream,
    ):
        assert_decodes_as_onnx_runtime(stream, model, SMALL, steps[:1])
        sources_used.clear()
        stream.reset()
        assert_decodes_as_onnx_runtime(stream, model, SMALL, steps)
    templates = [source.template for source in sources_used if source.template != "decoding_join"]
    # The others look the token up, count the mask, and give the logits.
    assert len(templates) <= 5 * SMALL.layers + 8, templates


def test_one_plan_serves_tokens_at_every_length(schedule):
    made, model = [], decoder(SMALL, 0)
    net = armpy.load(model, ["cl"], {"cl": {"schedule": schedule}}, progress=lambda *step: made.append(step))
    with net, net.stream(feedback(SMALL)) as stream:
        zeros = stream.state
        for earlier in (8, 100, 590):
            made.clear()
            stream.reset(
                {name: np.zeros((1, x.shape[1], earlier, x.shape[3]), x.dtype) for name, x in zeros.items()}
            )
            stream.run({"input_ids": [[1]], "attention_mask": np.ones((1, earlier + 1), np.int64)})
            assert bool(made) == (earlier == 8)

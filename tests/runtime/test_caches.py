"""A stream's cache grows where it lies."""

import logging

import numpy as np
import pytest
from decoders import Shape, decoder, feedback
from memory.fakes import Discrete, Watch
from numpy.testing import assert_array_equal
from onnx_reader.oracle import assert_close, noise, parsed, session

import armpy_core as armpy
from armpy_core.backend import BackendInfo, hookimpl
from armpy_core.runtime import caches

# The second state is handed on as it is, as the keys of an encoder are.
HEADS = """g (float[batch, 3, new, 2] x, float[batch, 3, old, 2] past, float[2] gain)
=> (float[batch, 3, 2] y, float[batch, 3, all, 2] present, float[2] same) <int64[1] time = {2}> {
    turned = Mul(x, gain)  present = Concat<axis = 2>(past, turned)  same = Identity(gain)
    y = ReduceSum<keepdims = 0>(present, time)
}"""
STATE, GAIN = {"past": "present", "gain": "same"}, np.float32([1, -2])
TINY = Shape(width=64, hidden=96, layers=2, heads=4, kv_heads=2, vocabulary=50, positions=40)


class Appending(Discrete):
    """Its memory is stale until it is waited for."""

    @hookimpl
    def armpy_backend(self):
        return BackendInfo(self.name, 2, resizes=True, appends=True)


@pytest.fixture(params=["ref", "discrete", "cl"])
def watched(request, monkeypatch):
    """A stream of HEADS, whose cache has room for four entries at first."""
    monkeypatch.setattr(caches, "_FIRST_LENGTH", 4)
    watch = Watch()
    backend = watch.over(Appending() if request.param == "discrete" else request.param)
    with armpy.load(parsed(HEADS), [backend]) as net, net.stream(STATE) as stream:
        stream.reset({"gain": GAIN})
        yield stream, watch
    assert not any(watch.alive.values())


def feed(stream, rows, *ends, start=0):
    for end in ends:
        y = stream.run({"x": rows[:, :, start:end]})["y"]
        assert_close([y], [(rows[:, :, :end] * GAIN).sum(2)])
        start = end
    assert_array_equal(stream.state["past"], rows[:, :, :start] * GAIN, strict=True)


def test_it_outgrows_its_room_is_cut_back_and_starts_anew(watched):
    (stream, _), rows, others = watched, noise(2, 3, 24, 2), noise(2, 3, 24, 2, seed=1)
    feed(stream, rows, *range(2, 12), 24)
    for length in (7, 0):
        stream.truncate(length)
        rows[:, :, length:] += 1
        feed(stream, rows, length + 2, length + 3, start=length)
    stream.reset({"past": others[:, :, :5] * GAIN, "gain": GAIN})
    feed(stream, others, 6, 7, start=5)


def test_a_step_and_a_cut_transfer_no_state(watched):
    (stream, watch), rows = watched, noise(2, 3, 24, 2)
    feed(stream, rows, 8, 9, 10)
    watch.steps.clear()
    stream.truncate(9)
    stream.run({"x": rows[:, :, 9:10]})
    stream.run({"x": rows[:, :, 10:11]})
    steps = [what for _, what in watch.steps]
    assert set(steps) <= {"write", "run", "read"}
    assert max(steps.count("write"), steps.count("read")) <= 2, "only x and y"


def test_a_step_writes_only_the_new_rows():
    with armpy.load(parsed(HEADS), ["ref"]) as net, net.stream(STATE) as stream:
        stream.reset({"gain": GAIN})
        feed(stream, rows := noise(1, 3, 9, 2), 3, 4)
        # Were the earlier rows written again, or taken from elsewhere, this mark would be lost.
        stream._workspace.caches.buffers["past"].held[0].view(np.float32)[0] = rows[0, 0, 0, 0] = 77
        feed(stream, rows, 5, 6, 7, start=4)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_step_that_fails_while_the_cache_moves_leaves_it(watched, error):
    (stream, watch), rows = watched, noise(2, 3, 200, 2)
    feed(stream, rows, 2, 4)
    for index in range(1000):
        watch.fail_at(index, error("injected"))
        try:
            stream.run({"x": rows[:, :, 4:20]})
        except (armpy.BackendError, KeyboardInterrupt):
            watch.sabotage = None
            feed(stream, rows, start=4)
        else:
            break
    watch.sabotage = None
    assert index > 2
    feed(stream, rows, 22, start=20)


@pytest.mark.parametrize(
    "body",
    [
        "present = Concat<axis = 1>(x, past)  y = Neg(x)",
        "present = Concat<axis = 1>(past, x)  y = Concat<axis = 1>(x, past)",
        "present = Concat<axis = 1>(past, x)  y = Identity(present)",
        "both = Concat<axis = 1>(past, x)  present = Neg(both)  y = Neg(x)",
        "present = Concat<axis = 1>(past, x)  places = NonZero(present)  y = Cast<to = 1>(places)",
    ],
)
def test_state_that_is_more_than_appended_to_is_copied_and_says_so(body, caplog):
    model = parsed(
        f"g (float[2, new] x, float[2, old] past) => (float[2, n] y, float[2, all] present) {{{body}}}"
    )
    past, oracle = np.zeros((2, 0), np.float32), session(model)
    with armpy.load(model, ["ref"]) as net, net.stream({"past": "present"}) as stream:
        for seed in range(4):
            with caplog.at_level(logging.INFO, "armpy"):
                y = stream.run({"x": (x := noise(2, 2, seed=seed))})["y"]
            expected, past = oracle.run(None, {"x": x, "past": past})
            assert_close([y, stream.state["past"]], [expected, past])
    assert "in each step" in caplog.text


UNEVEN = """g (float[n] x, float[a] p, float[a] q, float[b] r)
    => (float y, float[c] p2, float[d] q2, float[e] r2) {
    twice = Concat<axis = 0>(x, x)
    p2 = Concat<axis = 0>(p, x)  q2 = Concat<axis = 0>(q, twice)  r2 = Concat<axis = 0>(r, x)
    all = Concat<axis = 0>(p2, q2, r2)  y = ReduceSum<keepdims = 0>(all)
}"""


@pytest.mark.parametrize("lengths", [(0, 0, 0), (2, 2, 2), (3, 3, 9)])
def test_caches_that_start_alike_may_grow_apart(lengths, monkeypatch):
    monkeypatch.setattr(caches, "_FIRST_LENGTH", 4)
    state = {name: noise(n, seed=n) for name, n in zip("pqr", lengths, strict=True)}
    with armpy.load(parsed(UNEVEN), ["ref"]) as net, net.stream({x: f"{x}2" for x in state}) as stream:
        stream.reset(state)
        for step, n in enumerate([2] * 6 + [1] * 6 + [3, 2] * 4):
            x = noise(n, seed=step)
            state = {name: np.concatenate([past, x, x][: 2 + (name == "q")]) for name, past in state.items()}
            assert_close([stream.run({"x": x})["y"]], [sum(map(np.sum, state.values()))], residue=1e-4)
        np.testing.assert_equal(stream.state, state)


def test_a_token_looks_at_one_of_its_caches():
    with armpy.load(decoder(TINY, 0), ["ref"]) as net, net.stream(feedback(TINY)) as stream:
        for total in range(1, 5):
            stream.run({"input_ids": [[1]], "attention_mask": [[1] * total]})
        step = stream._workspace.state.step
        stream.run({"input_ids": [[1]], "attention_mask": [[1] * 5]})
        assert stream._workspace.state.step is step
        assert len(step.stage.telling.keys() & feedback(TINY)) == 1


def test_one_output_may_feed_two_states():
    model = parsed("""g (float[2, new] x, float[2, other] echo, float[2, old] past)
    => (float[2, n] y, float[2, all] present) {
        present = Concat<axis = 1>(past, x)  y = Concat<axis = 1>(echo, x)
    }""")
    rows = noise(2, 6)
    with armpy.load(model, ["ref"]) as net, net.stream({"echo": "present", "past": "present"}) as stream:
        stream.reset({"past": rows[:, :3]})
        stream.run({"x": rows[:, 3:4]})
        for end in (5, 6):
            assert_array_equal(stream.run({"x": rows[:, end - 1 : end]})["y"], rows[:, :end], strict=True)
        assert_close(stream.state.values(), [rows, rows], 0)


def test_a_cut_spares_state_that_is_handed_on_under_another_size_s_name():
    model = parsed("""g (float[new] x, float[old] past, float[frames] heard)
    => (float[n] y, float[all] present, float[frames_out] same) {
        present = Concat<axis = 0>(past, x)  same = Identity(heard)  y = Concat<axis = 0>(present, heard)
    }""")
    x, heard = noise(4), noise(9)
    with armpy.load(model, ["ref"]) as net, net.stream({"past": "present", "heard": "same"}) as stream:
        stream.reset({"heard": heard})
        stream.run({"x": x})
        stream.truncate(2)
        assert_array_equal(stream.run({"x": x[2:]})["y"], np.concatenate([x, heard]), strict=True)


def assert_decodes_as_onnx_runtime(stream, model, shape, steps):
    """Each step is the number of new tokens, and how long each sequence then is."""
    oracle, random, names = session(model), np.random.default_rng(0), feedback(shape)
    size = (len(steps[0][1]), shape.kv_heads, 0, shape.width // shape.heads)
    past = dict.fromkeys(names, np.zeros(size, np.float32))
    for new, lengths in steps:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        feeds = {"input_ids": random.integers(0, shape.vocabulary, (len(mask), new)), "attention_mask": mask}
        expected, *present = oracle.run(None, feeds | past)
        past = dict(zip(names, present, strict=True))
        assert_close([stream.run(feeds)["logits"]], [expected])
    assert_close(stream.state.values(), past.values())


@pytest.mark.parametrize(
    "options", [{}, {"local_window_size": 3}, {"softcap": 2.0}, {"rotary_interleaved": 1}]
)
def test_a_decoder(options, caplog):
    model, steps = decoder(TINY, 0, **options), [(5, [5]), (1, [6]), (1, [7]), (3, [10]), (1, [11])]
    with (
        armpy.load(model, ["ref"]) as net,
        net.stream(feedback(TINY)) as stream,
        caplog.at_level("INFO", "armpy"),
    ):
        assert_decodes_as_onnx_runtime(stream, model, TINY, steps)
    assert "in each step" not in caplog.text


def test_one_plan_serves_prompts_of_several_lengths(backend, caplog):
    """The builder's files leave the depth of a head open, so the first cache has two empty axes."""
    made, model = [], decoder(TINY, 0)
    for past in model.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "depth"
    net = armpy.load(model, [backend], progress=lambda *step: made.append(step))
    with net, net.stream(feedback(TINY)) as stream, caplog.at_level("INFO", "armpy"):
        for length in (20, 21, 29):  # All on one side of any vector's width, where cl makes a new plan.
            made.clear()
            stream.reset()
            assert_decodes_as_onnx_runtime(stream, model, TINY, [(length, [length])])
            assert bool(made) == (length == 20)
    assert "in each step" not in caplog.text


def test_a_cache_that_is_cut_to_nothing_keeps_its_other_axes():
    model = decoder(TINY, 0)
    for past in model.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "depth"
    with armpy.load(model, ["ref"]) as net, net.stream(feedback(TINY)) as stream:
        stream.run({"input_ids": [[1, 2, 3]], "attention_mask": [[1, 1, 1]]})
        stream.truncate(0)
        with pytest.raises(armpy.InputError, match="from 0 to 0"):
            stream.truncate(2)
        stream.truncate(0)
        assert {x.shape for x in stream.state.values()} == {(1, 2, 0, 16)}


def test_a_mask_that_ignores_a_cut_is_refused():
    with armpy.load(decoder(TINY, 0), ["ref"]) as net, net.stream(feedback(TINY)) as stream:
        stream.run({"input_ids": [[1] * 5], "attention_mask": [[1] * 5]})
        stream.truncate(3)
        with pytest.raises(armpy.InputError, match="is 6, but there are only 3 cached and 1 new"):
            stream.run({"input_ids": [[2]], "attention_mask": [[1] * 6]})
        assert {x.shape[2] for x in stream.state.values()} == {3}


def test_a_batch_with_padding_gets_copies(caplog):
    model = decoder(TINY, 0)
    with (
        armpy.load(model, ["ref"]) as net,
        net.stream(feedback(TINY)) as stream,
        caplog.at_level("INFO", "armpy"),
    ):
        steps = [(4, [4, 4]), (1, [5, 5]), (1, [6, 3]), (1, [7, 4])]
        assert_decodes_as_onnx_runtime(stream, model, TINY, steps)
        assert "padding" in caplog.text
        caplog.clear()
        stream.reset()
        assert_decodes_as_onnx_runtime(stream, model, TINY, steps[:2])
        assert "in each step" not in caplog.text


def test_a_refused_step_of_a_decoder_leaves_its_cache():
    def step(ids, mask):
        return stream.run({"input_ids": np.int64([ids]), "attention_mask": np.int64([mask])})

    with armpy.load(decoder(TINY, 0), ["ref"]) as net, net.stream(feedback(TINY)) as stream:
        step([1] * 38, [1] * 38)
        step([2], [1] * 39)
        before = stream.state
        for ids, mask, reason in [
            ([3, 3], [1] * 41, "at most 40 positions, not 41"),
            ([3], [0] * 40, "index -1"),
        ]:
            with pytest.raises(armpy.InputError, match=reason):
                step(ids, mask)
            assert_close(stream.state.values(), before.values(), 0)
        step([3], [1] * 40)

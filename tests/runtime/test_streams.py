"""Outputs that are carried back into inputs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from memory.fakes import Island, Watch
from numpy.testing import assert_array_equal
from onnx_reader.oracle import assert_close, noise, parsed, session

import armpy_core as armpy

SUM = """g (float[batch, 2] x, float[batch, 2] sum) => (float[batch, 2] y, float[batch, 2] next) {
    next = Add(sum, x)  y = Neg(next)
}"""
CACHE = """g (float[batch, new, 2] x, float[batch, old, 2] past)
=> (float[batch, 2] y, float[batch, all, 2] present) <int64[1] time = {1}> {
    present = Concat<axis = 1>(past, x)  y = ReduceSum<keepdims = 0>(present, time)
}"""
# The state is computed before a cut, which the run can then fail behind.
CUT = """g (float[2] x, float[2] sum, int64[1] i) => (float[1, n] y, float[2] next) {
    next = Add(sum, x)  places = NonZero(next)  kept = Gather(next, places)  y = Gather<axis = 1>(kept, i)
}"""
ONES = np.ones((1, 2), np.float32)


@pytest.fixture(params=["ref", "cl", "discrete", "island"])
def load(request):
    def load(text):
        networks.append(
            armpy.load(parsed(text), [watch.over(Island() if request.param == "island" else request.param)])
        )
        return networks[-1]

    networks, watch = [], Watch()
    load.watch, load.backend = watch, request.param
    yield load
    for net in networks:
        net.close()
    assert not any(watch.alive.values())


def test_state_starts_as_zeros_of_the_batch_and_is_carried(load):
    x = noise(3, 2)
    with load(SUM).stream({"sum": "next"}) as stream:
        assert stream.state["sum"].shape == (0, 2)
        results = [stream.run({"x": x}) for _ in range(4)]
        assert [list(each) for each in results] == [["y"]] * 4
        assert_close([each["y"] for each in results], [-x * count for count in (1, 2, 3, 4)])
        stream.state["sum"][...] = 0
        assert_close([stream.state["sum"]], [4 * x])


def test_steady_state_never_leaves_the_device(load):
    with load(SUM).stream({"sum": "next"}) as stream:
        for _ in range(3):
            stream.run({"x": ONES})
        load.watch.steps.clear()
        stream.run({"x": ONES})
        stream.run({"x": ONES})
    steps = [what for _, what in load.watch.steps]
    # A backend that cannot reconfigure has one place for each output, so its state goes by the host.
    transfers = {"ref": 0, "island": 4}.get(load.backend, 2)
    assert (steps.count("write"), steps.count("read")) == (transfers, transfers)
    assert set(steps) <= {"write", "run", "read"}


def test_reset_starts_from_zeros_or_from_a_copy_of_given_values(load):
    with load(SUM).stream({"sum": "next"}) as stream:
        stream.run({"x": ONES})
        stream.reset()
        assert_array_equal(stream.run({"x": np.ones((2, 2), np.float32)})["y"], -np.ones((2, 2)))
        stream.reset({"sum": (start := 10 * ONES)})
        start[...] = 0
        assert_array_equal(stream.run({"x": ONES})["y"], -11 * ONES)
        for wrong in ({"sum": noise(3)}, {"x": ONES}):
            with pytest.raises(armpy.InputError):
                stream.reset(wrong)
        assert_array_equal(stream.state["sum"], 11 * ONES)


def test_a_cache_grows_and_can_be_cut_back(load):
    rows = noise(2, 12, 2)
    with load(CACHE).stream({"past": "present"}) as stream:
        for start, end in ((0, 3), (3, 4), (4, 5), (5, 6), (6, 12)):
            assert_close(stream.run({"x": rows[:, start:end]}).values(), [rows[:, :end].sum(1)])
        for length in (13, -1, 2.0):
            with pytest.raises(armpy.InputError, match="from 0 to 12"):
                stream.truncate(length)
        for length in (4, 0):
            stream.truncate(length)
            stream.run({"x": rows[:, length : length + 1]})
            assert_array_equal(stream.state["past"], rows[:, : length + 1], strict=True)


def test_a_growing_cache_is_planned_for_a_few_times_only():
    watch = Watch()
    with armpy.load(parsed(CACHE), [watch.over("ref")]) as net, net.stream({"past": "present"}) as stream:
        for _ in range(4):
            stream.run({"x": ONES[None]})
        watch.steps.clear()
        for _ in range(996):
            y = stream.run({"x": ONES[None]})["y"]
    assert y.tolist() == [[1000, 1000]]
    assert {what for _, what in watch.steps} <= {"run", "reconfigure"} and len(watch.steps) < 2100


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_run_that_fails_at_any_step_leaves_the_state(load, error):
    feeds = {"x": ONES[0], "i": np.int64([0])}
    with load(CUT).stream({"sum": "next"}) as stream:
        for _ in range(4):
            load.watch.steps.clear()
            stream.run(feeds)
        for index in range(len(load.watch.steps)):
            before = stream.state["sum"]
            load.watch.fail_at(index, error("injected"))
            with pytest.raises((armpy.BackendError, KeyboardInterrupt), match="injected"):
                stream.run(feeds)
            load.watch.sabotage = None
            with pytest.raises(armpy.InputError, match="index 2"):
                stream.run(feeds | {"i": [2]})
            assert_array_equal(stream.state["sum"], before)
            assert stream.run(feeds)["y"].item() == before[0] + 1


def test_state_that_is_an_input_passed_on_is_a_copy(load):
    delay = "g (float[2] x, float[2] a, float[2] b) => (float[2] y, float[2] a2, float[2] b2)"
    x = np.zeros(2, np.float32)
    with load(delay + "{ y = Neg(b)  a2 = Identity(x)  b2 = Identity(a) }").stream(
        {"a": "a2", "b": "b2"}
    ) as stream:
        seen = [stream.run({"x": np.add(x, 1, out=x)})["y"][0] for _ in range(7)]
    assert seen == [0, 0, -1, -2, -3, -4, -5]


def test_streams_of_one_network_run_apart_in_threads(load):
    net = load(SUM)

    def total(step):
        with net.stream({"sum": "next"}) as stream:
            return [stream.run({"x": step * ONES})["y"][0, 0] for _ in range(50)][-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(4))) == [0, -50, -100, -150]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"sun": "next"}, "no input 'sun'"),
        ({"sum": "nest"}, "no output 'nest'"),
        (["sum"], "state is a dict"),
        ({"i": "next"}, "cannot feed"),
    ],
)
def test_wrong_state_is_refused(state, message):
    with armpy.load(parsed(CUT), ["ref"]) as net, pytest.raises(armpy.InputError, match=message):
        net.stream(state)


def test_misuse_has_a_clear_error():
    with armpy.load(parsed(SUM), ["ref"]) as net:
        stream = net.stream({"sum": "next"})
        stream.run({"x": ONES})
        with pytest.raises(armpy.InputError, match="no input 'sum'"):
            stream.run({"x": ONES, "sum": ONES})
        with pytest.raises(armpy.InputError, match="no state of this stream grows"):
            stream.truncate(0)
        stream.close()
        with pytest.raises(armpy.ArmpyError, match="the stream is closed"):
            stream.run({"x": ONES})


REAL = {
    "silero_vad.onnx": (
        {"state": "stateN"},
        lambda i: {"input": noise(1, 576, seed=i) / 9, "sr": np.array(16000)},
    ),
    "gtcrn_simple.onnx": (
        {f"{name}_cache": f"{name}_cache_out" for name in ("conv", "tra", "inter")},
        lambda i: {"mix": noise(1, 257, 1, 2, seed=i)},
    ),
}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("backend", ["ref", pytest.param("cl", marks=pytest.mark.sweep)])
def test_real_models_agree_over_many_frames(models, name, backend):
    (feedback, frame), oracle = REAL[name], session(models / name)
    with armpy.load(models / name, [backend]) as net, net.stream(feedback) as stream:
        state = {
            x: np.zeros([1 if isinstance(n, str) else n for n in net.inputs[x].shape], "f4") for x in feedback
        }
        for i in range(6):
            expected = dict(zip(net.outputs, oracle.run(None, frame(i) | state), strict=True))
            state = {x: expected.pop(y) for x, y in feedback.items()}
            assert_close(
                [*stream.run(frame(i)).values(), *stream.state.values()],
                [*expected.values(), *state.values()],
                2e-4,
            )


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("unnamed", ["?", "other"])
def test_state_gets_a_batch_that_the_file_leaves_unnamed(batch, unnamed):
    x = noise(batch, 1, 2)
    summing = parsed(SUM.replace("float[batch, 2] sum", f"float[{unnamed}, 2] sum"))
    caching = parsed(CACHE.replace("float[batch, old", f"float[{unnamed}, old"))
    with armpy.load(summing, ["ref"]) as net, net.stream({"sum": "next"}) as stream:
        assert_array_equal(stream.run({"x": x[:, 0]})["y"], -x[:, 0], strict=True)
    with armpy.load(caching, ["ref"]) as net, net.stream({"past": "present"}) as stream:
        stream.run({"x": x})
        assert_array_equal(stream.state["past"], x, strict=True)


def test_the_state_from_before_any_run_is_a_fresh_start():
    with armpy.load(parsed(SUM), ["ref"]) as net, net.stream({"sum": "next"}) as stream:
        stream.reset(stream.state)
        assert_array_equal(stream.run({"x": ONES})["y"], -ONES, strict=True)


def test_a_first_run_that_is_refused_invents_no_entry_of_a_cache():
    model = parsed("""g (float[new] x, float[all] mask, float[old] past)
    => (float[all] y, float[all] present) {
        present = Concat<axis = 0>(past, x)  y = Mul(present, mask)
    }""")
    with armpy.load(model, ["ref"]) as net, net.stream({"past": "present"}) as stream:
        with pytest.raises(armpy.InputError):
            stream.run({"x": noise(2), "mask": noise(4)})
        assert stream.run({"x": noise(2), "mask": noise(2)})["y"].shape == (2,)

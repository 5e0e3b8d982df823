"""A wrong input is refused with what was expected, and the network stays usable."""

import re
import tracemalloc

import numpy as np
import pytest

import armpy_core as armpy

IMAGE = np.zeros((1, 4, 5, 3), np.float32)


def identity(shape, dtype=np.float32, quantization=None):
    b = armpy.GraphBuilder()
    return armpy.load(b.build({"y": b.input("x", shape, dtype, quantization)}), ["ref"])


WRONG_INPUTS = {
    "missing input 'x' (float32[1, 4, 5, 3])": {},
    "no input 'z', only 'x'": {"x": IMAGE, "z": IMAGE},
    "inputs are a dict": IMAGE,
    "must be float32[1, 4, 5, 3], not float32[7]": {"x": np.zeros(7, np.float32)},
    "x.astype(np.float32)": {"x": IMAGE.astype(np.float64)},
    "looks like NCHW where the model takes NHWC: use x.transpose(0, 2, 3, 1)": {
        "x": IMAGE.transpose(0, 3, 1, 2)
    },
    "lacks the batch axis": {"x": IMAGE[0]},
    "not object[1, 4, 5, 3]": {"x": IMAGE.astype(object)},
    "7 plain bytes": {"x": bytes(7)},
    "a str": {"x": "image.png"},
    "a NoneType": {"x": None},
}


@pytest.mark.parametrize("message", WRONG_INPUTS)
@pytest.mark.parametrize("method", ["run", "bind"])
def test_a_wrong_input_is_explained(method, message):
    with identity(IMAGE.shape) as net:
        with pytest.raises((armpy.InputError, armpy.BindError), match=re.escape(message)):
            getattr(net, method)(WRONG_INPUTS[message])
        assert net.run({"x": IMAGE})["y"].shape == IMAGE.shape


def test_floats_for_a_quantized_input_get_a_hint():
    net = identity([2], np.uint8, armpy.Quantization(0.5))
    with pytest.raises(armpy.InputError, match=r"armpy\.quantize"):
        net.run({"x": np.zeros(2, np.float32)})


def test_python_numbers_take_the_type_of_the_input_if_they_fit():
    assert identity([2]).run({"x": [1, 2.5]})["y"].tolist() == [1, 2.5]
    assert identity([], np.int64).run({"x": 7})["y"] == 7
    net = identity([2], np.uint8)
    for values in ([1, 256], [-1, 0], [1, 0.5], [1, [2]], ["1", "2"], [1, 10**30], [1, float("nan")]):
        with pytest.raises(armpy.InputError, match="do not make an array of uint8"):
            net.run({"x": values})


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda net: net.empty("z"), "no input or output 'z'"),
        (lambda net: net.empty("x", [3]), "does not fit"),
        (lambda net: net.empty("x", [2.5]), "as ints"),
        (lambda net: net.bind({"x": net.empty("x")}, copy=False), "'auto' or 'never'"),
        (lambda net: net.bind({"x": net.empty("x")}, {"z": net.empty("y")}), "no output 'z'"),
    ],
)
def test_a_wrong_argument_is_explained(call, message):
    with identity([2]) as net, pytest.raises(armpy.InputError, match=message):
        call(net)


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b.reduce_sum(b.input("x", [1 << 48]), axes=[0]),
        lambda b: b.reduce_sum(b.broadcast(b.input("x", [1]), shape=[1 << 48]), axes=[0]),
        lambda b: b.max_pool2d(
            b.input("x", [1] * 4), window=(1, 1), pads=[(0, 1 << 24)] * 2, strides=[1 << 24] * 2
        ),
        lambda b: b.conv2d(b.input("x", [1, 8192, 8192, 1]), b.input("w", [2, 4096, 4096, 1])),
    ],
    ids=["input", "inner tensor", "padded image", "patches"],
)
def test_ref_refuses_what_exceeds_the_memory_before_allocating_any(build, monkeypatch):
    monkeypatch.setattr(armpy.limits, "tensor_bytes", 1 << 60)
    b = armpy.GraphBuilder()
    graph = b.build({"y": build(b)})
    tracemalloc.start()
    try:
        with pytest.raises(armpy.UnsupportedError, match="GiB of memory"):
            armpy.load(graph, ["ref"])
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()

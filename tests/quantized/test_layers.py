"""What a layer refuses, and what becomes of one that backends decline."""

import pickle

import numpy as np
import pytest
from quantized.backends import TakesAll

import armpy_core as armpy
from armpy_core import Quantization
from armpy_core.backend import hookimpl
from armpy_core.testing import load_case
from armpy_core.tools import inspect

SCALE = Quantization(0.1, 3)


@pytest.fixture
def block():
    return load_case("graph/quantized-layers/int8/fixed_point")


def results(block, backends):
    with armpy.load(block[0], backends) as net:
        return net.run(block[1])


class TakesSome(TakesAll):
    @hookimpl
    def armpy_supports(self, node):
        return node.op in ("quantized_mean", "quantized_matmul") or "it takes the head alone"


class GivesBack(TakesAll):
    @hookimpl
    def armpy_compile(self):
        return "its compiler refuses"


def test_layers_that_an_engine_gives_back_are_simplified_like_any_others(block):
    alone, behind = TakesAll(api_version=1), TakesAll(api_version=1)
    np.testing.assert_equal(results(block, [GivesBack(name="engine"), behind]), results(block, [alone]))
    assert behind.ops == alone.ops


def test_declined_layers_are_split_beside_those_that_are_taken(block):
    some, rest = TakesSome(name="some"), TakesAll(api_version=1)
    with armpy.load(block[0], [some, rest]) as net:
        np.testing.assert_equal(net.run(block[1]), results(block, ["ref"]))
        reasons = {node.declined.get("some") for node in inspect(net, block[1]).nodes}
    assert some.ops == ["quantized_mean", "quantized_matmul"]
    assert rest.ops.count("conv2d") == 2 and reasons == {None, "it takes the head alone"}


def test_an_earlier_backend_that_takes_all_the_pieces_gets_them(block):
    first, second = TakesAll(api_version=1, name="first"), TakesAll()
    results(block, [first, second])
    assert first.ops and not second.ops


def test_a_graph_of_layers_is_pickled_without_classes_of_ours(block):
    with armpy.load(block[0], ["ref"]) as net:
        data = pickle.dumps(net)
    assert b"Quantization" not in data
    with pickle.loads(data) as copy:
        np.testing.assert_equal(copy.run(block[1]), results(block, ["ref"]))


@pytest.mark.parametrize(
    ("op", "dtype", "attrs", "problem"),
    [
        ("activation", "int16", {"dtype": "int8"}, "an input needs 8 bits"),
        ("activation", "int8", {"dtype": "int32"}, "the output needs 8 bits"),
        ("activation", "int8", {"quantization": Quantization(0)}, "a positive scale"),
        ("activation", "int8", {"input_quantizations": []}, "needs a quantization"),
        ("activation", "int8", {"bounds": (0, 200)}, "the bounds do not fit"),
        ("activation", "int8", {"rounding": "ties_away"}, "one of fixed_point, ties_even"),
        ("activation", "int8", {"function": "relu"}, "the function must be one of"),
        ("softmax", "int8", {}, "scale is 1/256"),
        ("max_pool2d", "int8", {"window": (2, 2), "quantization": Quantization(0.2)}, "keeps its type"),
        ("average_pool2d", "int8", {"window": (2, 2), "count_pads": True}, "never counted"),
    ],
)
def test_a_layer_that_has_no_meaning_is_refused(op, dtype, attrs, problem):
    b = armpy.GraphBuilder()
    x = b.input("x", (1, 4, 4, 2), dtype, SCALE)
    with pytest.raises(armpy.ModelError, match=problem):
        b.apply(f"quantized_{op}", x, **{"quantization": SCALE, "rounding": "fixed_point", **attrs})


@pytest.mark.parametrize(
    ("axis", "bias", "problem"),
    [(0, np.int32([1, 2]), "one for each output channel"), (1, np.float32([1, 2]), "the bias is int32")],
)
def test_weights_and_bias_must_fit_the_output_channels(axis, bias, problem):
    b = armpy.GraphBuilder()
    weights = b.constant([[1, 2], [3, 4]], np.int8, Quantization([0.1, 0.2], 0, axis))
    with pytest.raises(armpy.ModelError, match=problem):
        x = b.input("x", (3, 2), np.int8, SCALE)
        b.quantized_matmul(x, weights, bias, quantization=SCALE, rounding="fixed_point")

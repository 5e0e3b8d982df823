"""Each rule fires where it should and keeps the results, and leaves near misses alone."""

import math
from dataclasses import replace

import numpy as np
import pytest
from passes.interpreter import assert_same_results, interpret, random_feeds

import armpy_core as armpy
from armpy_core import passes

NCHW, NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
CASES = {}


def weights(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype(np.float32)


def case(name, ops, build, shape=(2, 4, 5, 3)):
    """`build(b, x)` gives an output or a list of them, which simplify to `ops`, reshapes left out."""
    CASES[name] = shape, build, ops.split()


def swap(b, x):
    return b.transpose(x, perm=NCHW)


def between_transposes(name, op, middle):
    case(name, op, lambda b, x: b.transpose(middle(b, swap(b, x)), perm=NHWC))


def layer_norm(b, x, axis=-1, rsqrt=False):
    centred = b.sub(x, b.reduce_mean(x, axes=[axis]))
    variance = b.add(b.reduce_mean(b.pow(centred, 2), axes=[axis]), 0.01)
    return b.mul(b.rsqrt(variance), centred) if rsqrt else b.div(centred, b.sqrt(variance))


def gelu(b, x, root=2**0.5):
    return b.mul(b.mul(x, b.add(b.erf(b.div(x, root)), 1)), 0.5)


def tanh_gelu(b, x):
    curve = b.tanh(b.mul(b.add(x, b.mul(b.pow(x, 3), 0.044715)), math.sqrt(2 / math.pi)))
    return b.mul(b.mul(x, 0.5), b.add(curve, 1))


def padding_mask(b, by_query):
    by_key = b.less(b.input("keys", (2, 1, 1, 5)), 0.5)
    return b.where(
        b.bit_and(b.constant(by_query), by_key), b.constant(0, np.float32), b.constant(-9, np.float32)
    )


def attention(b, x, mask=None, axis=-1):
    scores = b.div(b.matmul(x, b.transpose(b.input("k", x.shape), perm=(0, 1, 3, 2))), 2)
    scores = scores if mask is None else b.add(b.input("mask", mask), scores)
    return b.matmul(b.softmax(scores, axis=axis), x)


def scored(name, ops, change, keys=(2, 4, 5, 3), values=(2, 4, 5, 3)):
    """`change(b, scores)` comes between the product and the softmax."""

    def build(b, x):
        scores = b.matmul(x, b.input("k", (*keys[:-2], 3, 5)))
        return b.matmul(b.softmax(change(b, scores)), b.input("v", values))

    case(name, ops, build)


def in_windows(b, x, bias=(5,)):
    """Two images of two windows each, with a mask for each window."""
    scores = b.reshape(b.matmul(x, b.transpose(x, perm=(0, 1, 3, 2))), shape=(2, 2, 2, 5, 5))
    scores = b.add(b.reshape(b.add(scores, weights(2, 1, 5, 5)), shape=(4, 2, 5, 5)), weights(*bias))
    return b.transpose(b.matmul(b.softmax(scores), x), perm=(0, 2, 1, 3))


def with_channels_first(b, x, perm=(0, 1, 3, 2)):
    scores = b.matmul(b.input("q", (2, 3, 3, 5)), x)
    return b.matmul(x, b.transpose(b.softmax(scores), perm=perm))


def conv(b, x, bias=None, **attrs):
    return b.conv2d(x, weights(3, 3, 3, 3), bias, **attrs)


def normalized(b, x, **attrs):
    return b.batch_norm(x, *weights(4, x.shape[attrs.get("axis", -1)]), **attrs)


def residual_block(b, x):
    def layer(x):
        return normalized(b, conv(b, x, layout="NCHW", pads=[(1, 1), (1, 1)]), axis=1, activation="relu")

    return b.transpose(layer(b.add(layer(swap(b, x)), swap(b, x))), perm=NHWC)


def channel_shuffle(b, x):
    groups = b.transpose(b.reshape(swap(b, x), shape=(1, 2, 3, 4, 5)), perm=(0, 2, 1, 3, 4))
    return b.transpose(b.reshape(groups, shape=(1, 6, 4, 5)), perm=NHWC)


def requantized(b, x):
    quantization = armpy.Quantization([0.1, 0.2, 0.3], axis=1)
    return b.dequantize(b.quantize(x, dtype=np.int8, quantization=quantization))


case("two reshapes", "", lambda b, x: b.reshape(b.reshape(x, shape=[-1]), shape=[8, 15]))
case("whole slice", "", lambda b, x: b.slice(x, starts=[0] * 4, shape=x.shape))
case("reversing slice", "slice", lambda b, x: b.slice(x, starts=[3], steps=[-1], shape=[4]), [4])
case("sum of one", "", lambda b, x: b.reduce_sum(x, axes=[1]), [3, 1])
case("square", "mul", lambda b, x: b.pow(x, 2))
case("cube", "mul mul", lambda b, x: b.pow(x, 3))
case("square that adds axes", "pow", lambda b, x: b.pow(x, np.float32([[2]])), [3])
case("times one", "", lambda b, x: b.mul(1, x))
case("times one that adds axes", "mul", lambda b, x: b.mul(x, np.float32([[1]])), [3])

case("layer norm", "layer_norm", layer_norm)
case("layer norm by rsqrt", "layer_norm", lambda b, x: layer_norm(b, x, rsqrt=True))
case("norm of another axis", "reduce_mean sub mul reduce_mean add sqrt div", lambda b, x: layer_norm(b, x, 1))
case("gelu", "gelu", gelu)
case("gelu by tanh", "gelu", tanh_gelu)
case("almost gelu", "div erf add mul mul", lambda b, x: gelu(b, x, 1.4))
case("attention", "attention", attention)
case("masked attention", "attention", lambda b, x: attention(b, x, (2, 1, 1, 5)))
case("attention down columns", "transpose matmul div softmax matmul", lambda b, x: attention(b, x, axis=2))
case(
    "mask spelt out for each query",
    "less where attention",
    lambda b, x: b.attention(x, x, x, padding_mask(b, np.ones((5, 1), bool)), scale=0.5),
)
FUSED, SELECTIVE, VISIBLE = (
    "transpose attention",
    "transpose selective_attention",
    np.tri(5, dtype=np.float32),
)
LOWEST = float(np.finfo(np.float32).min)
HIDDEN = np.where(np.tri(5, k=-1), np.float32(0), np.float32(-np.inf))  # The first query sees no key.
scored(
    "scaled for each head", "transpose mul attention", lambda b, s: b.mul(b.add(s, VISIBLE), weights(4, 1, 1))
)
scored("divided for each query", "transpose mul attention", lambda b, s: b.div(s, -weights(5, 1)))
scored("scaled for each key", "matmul mul softmax matmul", lambda b, s: b.mul(s, weights(5)))
scored("divided by zero", "matmul div softmax matmul", lambda b, s: b.div(s, VISIBLE[:, 1:2]))
scored("masked by a product", SELECTIVE, lambda b, s: b.mul(VISIBLE, b.add(s, 1)))
scored("nearly masked by a product", "matmul mul softmax matmul", lambda b, s: b.mul(s, 2 * VISIBLE))
scored("capped", SELECTIVE, lambda b, s: b.add(b.mul(b.tanh(b.div(s, 3)), -2), VISIBLE))
scored("masked, then capped", "matmul add tanh softmax matmul", lambda b, s: b.tanh(b.add(s, VISIBLE)))
scored("capped twice", "matmul tanh tanh softmax matmul", lambda b, s: b.tanh(b.tanh(s)))
scored(
    "capped for each head", "matmul tanh mul softmax matmul", lambda b, s: b.mul(b.tanh(s), weights(4, 1, 1))
)
scored("kept finite", FUSED, lambda b, s: b.maximum(b.add(s, HIDDEN), LOWEST))
scored("clamped", "matmul add maximum softmax matmul", lambda b, s: b.maximum(b.add(s, HIDDEN), -1))
scored("less the largest score", FUSED, lambda b, s: b.sub(s, b.reduce_max(s, axes=[3])))
scored(
    "shared keys and values", "broadcast transpose broadcast attention", lambda b, s: s, (2, 1, 5, 3), (5, 3)
)
scored("more values than heads", "matmul softmax matmul", lambda b, s: s, values=(2, 2, 4, 5, 3))
scored(
    "scores in other rows",
    "matmul softmax matmul",
    lambda b, s: b.reshape(s, shape=(2, 4, 1, 25)),
    values=(2, 4, 25, 3),
)
case(
    "two dense layers",
    "matmul softmax matmul",
    lambda b, x: b.matmul(b.softmax(b.matmul(x, weights(3, 6))), weights(6, 3)),
)
case("attention in windows", "attention transpose", in_windows, (4, 2, 5, 3))
case(
    "a bias for each window", "attention transpose", lambda b, x: in_windows(b, x, (4, 1, 1, 5)), (4, 2, 5, 3)
)
case("channels first", "transpose attention transpose", with_channels_first, (2, 3, 5, 3))
case(
    "weights with other axes swapped",
    "matmul softmax transpose matmul",
    lambda b, x: with_channels_first(b, x, (0, 2, 1, 3)),
    (2, 3, 5, 3),
)
case(
    "less another maximum",
    "reduce_max sub softmax",
    lambda b, x: b.softmax(b.sub(x, b.reduce_max(x, axes=[2]))),
)


def widened_softmax(b, x, dtype="float16"):
    return b.cast(b.softmax(b.cast(b.cast(x, dtype="float16"), dtype="float32")), dtype=dtype)


case("softmax of halves", "cast softmax", widened_softmax)
case("softmax of halves as doubles", "cast cast softmax cast", lambda b, x: widened_softmax(b, x, "float64"))
case("product of constants", "add", lambda b, x: b.add(x, b.matmul(weights(5, 7), weights(7, 3))))
case(
    "large product of constants",
    "matmul add",
    lambda b, x: b.add(x, b.matmul(weights(512, 512), weights(512, 257))),
    [257],
)
case("mask of some queries", "less bit_and where", lambda b, x: padding_mask(b, np.arange(5)[:, None] > 0))
case("gather of all", "exp", lambda b, x: b.exp(b.gather(x, b.constant([[0, 1, 2]], np.int64), axis=3)))
case("gather that shuffles", "gather", lambda b, x: b.gather(x, b.constant([0, 2, 1], np.int64), axis=3))

PADS = [(0, 0), (1, 2), (0, 1), (0, 0)]
case("zero pad", "conv2d", lambda b, x: conv(b, b.pad(x, pads=PADS), pads=[(1, 0), (2, 0)]))
case("pad of ones", "pad conv2d", lambda b, x: conv(b, b.pad(x, pads=PADS, value=1)))
case("padded batch", "pad conv2d", lambda b, x: conv(b, b.pad(x, pads=PADS[1:] + PADS[:1])))
case("pad before a pool", "pad max_pool2d", lambda b, x: b.max_pool2d(b.pad(x, pads=PADS), window=(2, 2)))
case("normalized conv", "conv2d add", lambda b, x: normalized(b, conv(b, x, weights(3))))
case(
    "normalized matmul",
    "matmul add maximum minimum",
    lambda b, x: normalized(b, b.matmul(x, weights(3, 6)), activation="relu6"),
)
case(
    "normalized tokens",
    "matmul add",
    lambda b, x: normalized(b, b.reshape(b.matmul(x, weights(3, 6)), shape=(-1, 6))),
)
case(
    "normalized pairs of tokens",
    "matmul batch_norm",
    lambda b, x: normalized(b, b.reshape(b.matmul(x, weights(3, 6)), shape=(-1, 12))),
)
case("conv that is also read", "conv2d batch_norm", lambda b, x: [(y := conv(b, x)), normalized(b, y)])
case("normalized rows", "conv2d batch_norm", lambda b, x: normalized(b, conv(b, x), axis=2))

case("two transposes", "transpose", lambda b, x: swap(b, swap(b, x)))
case("moving an axis of size 1", "", swap, (2, 4, 5, 1))
between_transposes("nothing", "", lambda b, x: x)
between_transposes("unary", "exp", lambda b, x: b.exp(x))
between_transposes("bias", "add", lambda b, x: b.add(x, weights(3, 1, 1)))
between_transposes("concat", "neg concat", lambda b, x: b.concat(x, b.neg(x), axis=1))
between_transposes("mean", "reduce_mean", lambda b, x: b.reduce_mean(x, axes=[2]))
between_transposes("argmax", "argmax", lambda b, x: b.argmax(x, axis=1))
between_transposes("pad", "pad", lambda b, x: b.pad(x, pads=PADS))
between_transposes("slice", "slice", lambda b, x: b.slice(x, starts=[0, 1, 2, 3], shape=[2, 2, 2, 2]))
between_transposes("gather", "gather", lambda b, x: b.gather(x, np.int64([2, 0]), axis=1))
between_transposes("softmax", "softmax", lambda b, x: b.softmax(x, axis=1))
between_transposes("softmax that is last", "transpose softmax transpose", lambda b, x: b.softmax(x, axis=3))
between_transposes("scales by channel", "quantize dequantize", requantized)
between_transposes("reshape", "", lambda b, x: b.reshape(x, shape=(2, 3, 10, 2)))
case("channel shuffle", "transpose", channel_shuffle, (1, 4, 5, 6))
case("residual block", "conv2d add maximum add conv2d add maximum", residual_block)


def stored(b, x, low=-133, high=122):
    """Up to its clamp, a quantized operator's result. Its zero point is 5."""
    steps = b.cast(b.mul(x, 200), dtype="int32")
    return b.cast(b.add(b.minimum(b.maximum(steps, low), high), 5), dtype="int8")


def centred(b, x, zero=5):
    return b.sub(b.cast(x, dtype="int16"), zero)


def stored_case(name, ops, build):
    case(name, f"mul cast maximum minimum {ops}", build)


stored_case("stored and centred", "cast", lambda b, x: centred(b, stored(b, x)))
stored_case("another zero point", "add cast sub", lambda b, x: centred(b, stored(b, x), 4))
stored_case("wraps around above", "add cast cast sub", lambda b, x: centred(b, stored(b, x, high=123)))
stored_case("wraps around below", "add cast cast sub", lambda b, x: centred(b, stored(b, x, low=-134)))
stored_case("stored for others too", "add cast cast sub", lambda b, x: [(y := stored(b, x)), centred(b, y)])
case(
    "a zero point that wraps around before widening",
    "mul cast add cast sub",
    lambda b, x: centred(b, b.add(b.cast(b.mul(x, 200), dtype="int8"), 5)),
)


def requantized(name, ops, move, scale=0.02):
    def build(b, x):
        y = move(b, b.dequantize(b.quantize(x, dtype="int8", quantization=armpy.Quantization(0.02, 5))))
        return b.quantize(y, dtype="int8", quantization=armpy.Quantization(scale, 5))

    case(name, f"quantize {ops}", build)


BORDER = [(0, 0), (1, 1), (1, 2), (0, 0)]
requantized("stored values move", "pad transpose", lambda b, x: swap(b, b.pad(x, pads=BORDER)))
requantized("moved to another scale", "dequantize pad quantize", lambda b, x: b.pad(x, pads=BORDER), 0.03)
requantized("padded with ones", "dequantize pad quantize", lambda b, x: b.pad(x, pads=BORDER, value=1))


def atan2(b, x, turn=math.pi, side=0):
    y = b.input("y", x.shape)
    angle = b.atan(b.div(y, x))
    corrected = b.where(b.less(0, y), b.add(angle, turn), b.sub(angle, turn))
    return b.where(b.less(x, side), corrected, angle)


case("atan2", "div atan less add sub where less equal equal bit_and where where", atan2)
case("atan2 by another turn", "div atan less add sub where less where", lambda b, x: atan2(b, x, turn=3))
case("atan2 of another side", "div atan less add sub where less where", lambda b, x: atan2(b, x, side=1))


def rejoined(b, x, axis=1, step=1):
    """Part of a concatenation of x's sine and cosine, joined with x."""
    inner = b.concat(b.sin(x), b.cos(x), axis=axis)
    part = b.slice(inner, starts=(0, 0, 0, 0), steps=(1, step, 1, 1), shape=x.shape)
    return b.concat(part, x, axis=1)


case("a part of a concatenation, joined again", "sin concat", rejoined)
case("a part that skips rows", "sin cos concat slice concat", lambda b, x: rejoined(b, x, step=2))
case(
    "a part of a concatenation along another axis",
    "sin cos concat slice concat",
    lambda b, x: rejoined(b, x, 2),
)


def graph_of(name):
    shape, build, _ = CASES[name]
    b = armpy.GraphBuilder()
    outputs = build(b, b.input("x", shape))
    return b.build({f"y{i}": y for i, y in enumerate(outputs if isinstance(outputs, list) else [outputs])})


@pytest.mark.parametrize("name", CASES)
def test_simplifying(name):
    graph = graph_of(name)
    simple = passes.simplify(graph)
    assert [node.op for node in simple.nodes if node.op != "reshape"] == CASES[name][2]
    feeds = random_feeds(graph, np.random.default_rng(0))
    assert_same_results(interpret(simple, feeds), interpret(graph, feeds), 1e-5)


def test_every_rule_fires_in_some_case(monkeypatch):
    silent = {rule for rules in passes._PASSES for rule in rules}

    def noting(rule):
        def apply(b, node):
            if (result := rule.apply(b, node)) is not None:
                silent.discard(rule)
            return result

        return replace(rule, apply=apply)

    monkeypatch.setattr(passes, "_PASSES", [tuple(map(noting, rules)) for rules in passes._PASSES])
    for name in CASES:
        passes.simplify(graph_of(name))
    assert not silent

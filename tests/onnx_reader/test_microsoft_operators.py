"""Each of ONNX Runtime's own operators, in each of its forms, against ONNX Runtime."""

import copy

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_reader.oracle import assert_agrees, assert_close, model_of, noise, run, session

import armpy_core as armpy
from armpy_core.planning import planner

F32, I32, I64, U8 = np.float32, np.int32, np.int64, np.uint8


class Fed:
    """Marks an input that is given to the run. The first always is; the others are constants."""

    def __init__(self, array):
        self.array = np.asarray(array)


def node(op_type, x, *inputs, outputs="y", domain="com.microsoft", **attributes):
    """A model and its feeds. `outputs` has a letter for each output, or _ for an omitted one."""
    names = ["x0", *("" if value is None else f"x{i + 1}" for i, value in enumerate(inputs))]
    given = {name: value for name, value in zip(names, (Fed(x), *inputs), strict=True) if name}
    feeds = {name: value.array for name, value in given.items() if isinstance(value, Fed)}
    results = [letter.strip("_") for letter in outputs]
    made = helper.make_node(op_type, names, results, domain=domain, **attributes)
    constants = {name: value for name, value in given.items() if name not in feeds}
    model = model_of([made], feeds, filter(None, results), constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


def octets(*shape, dtype=U8, seed=0):
    """Seven bits: without VNNI, ONNX Runtime's products of larger ones saturate."""
    low = -64 if dtype == np.int8 else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + 128, shape).astype(dtype)


def packed(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, U8)


def scales(*shape, seed=0):
    return np.asarray(np.abs(noise(*shape, seed=seed)) / 100 + F32(0.002))


def fused():
    image, kernel, x = noise(2, 4, 6, 5), noise(6, 2, 3, 3), noise(2, 3, 8)
    activations = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.3], "Clip": [-1.0, 2.0]}
    for name, values in (activations | {"HardSigmoid": [0.3, 0.4]}).items():
        options = {"activation": name, "group": 2} | ({"activation_params": values} if values else {})
        yield f"FusedConv {name}", node("FusedConv", image, kernel, noise(6), pads=[1, 0, 1, 0], **options)
    residual = Fed(noise(2, 6, 4, 3))
    yield (
        "FusedConv residual",
        node("FusedConv", image, kernel, noise(6), residual, activation="Relu", group=2),
    )
    gemm = noise(3, 8), noise(5, 8), noise(5)
    for name, values in {
        **{name: {} for name in ("Relu", "Softplus", "Softsign", "Tanh")},
        **{name: {"activation_alpha": 0.3} for name in ("LeakyRelu", "Elu", "ThresholdedRelu")},
        "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
        "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.2},
    }.items():
        yield f"FusedGemm {name}", node("FusedGemm", *gemm, transB=1, beta=2.0, activation=name, **values)
    cube, other = noise(3, 3, 3, 3), Fed(noise(3, 3, 3, 3, seed=1))
    for flags in ("transA", "transB", "transBatchA", "transBatchB transB", "transBatchA transA transBatchB"):
        yield (
            f"FusedMatMul {flags}",
            node("FusedMatMul", cube, other, alpha=0.5, **dict.fromkeys(flags.split(), 1)),
        )
    yield "FusedMatMul vector", node("FusedMatMul", x, noise(8), transB=1)
    yield "TransposeMatMul", node("TransposeMatMul", x, noise(5, 8), transB=1)
    yield "Gelu", node("Gelu", x)
    yield "BiasGelu", node("BiasGelu", x, noise(8))
    yield "FastGelu", node("FastGelu", x)
    yield "FastGelu bias", node("FastGelu", x, noise(8))
    yield "QuickGelu", node("QuickGelu", x)
    yield "QuickGelu alpha", node("QuickGelu", x, alpha=1.0)
    yield "Trilu", node("Trilu", x, I64(1), upper=0)
    yield "GatherND", node("GatherND", x, I64([[1, 2], [0, 1]]))
    yield "GridSample", node("GridSample", image, noise(2, 3, 3, 2), mode="bilinear")


def normalizations():
    x, skip = noise(2, 3, 8), Fed(noise(2, 3, 8, seed=1))
    gamma, beta, bias = (noise(8, seed=seed) for seed in range(3))
    yield "SkipLayerNormalization", node("SkipLayerNormalization", x, skip, gamma, beta, bias, outputs="y__s")
    yield "SkipLayerNormalization shared", node("SkipLayerNormalization", x, noise(3, 8), gamma, epsilon=0.1)
    yield "SkipSimplified", node("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, outputs="y__s")
    yield (
        "SkipSimplified statistics",
        node("SkipSimplifiedLayerNormalization", x, skip, gamma, outputs="ymis"),
    )
    yield "Simplified", node("SimplifiedLayerNormalization", x, gamma, outputs="yi", domain="", epsilon=0.1)
    ids, segments, mask = (
        I32([[1, 6, 2], [4, 0, 0]]),
        Fed(I32([[0, 0, 1]] * 2)),
        Fed(I32([[1, 1, 1], [1, 0, 0]])),
    )
    words, positions = noise(7, 8), noise(5, 8)
    yield (
        "Embed",
        node(
            "EmbedLayerNormalization",
            ids,
            segments,
            words,
            positions,
            noise(2, 8),
            gamma,
            beta,
            mask,
            outputs="yms",
        ),
    )
    yield (
        "Embed bare",
        node("EmbedLayerNormalization", ids, None, words, positions, None, gamma, beta, outputs="ym"),
    )
    places = Fed(I32([[4, 2, 3]]))
    yield (
        "Embed positions",
        node(
            "EmbedLayerNormalization",
            ids,
            None,
            words,
            positions,
            None,
            gamma,
            beta,
            None,
            places,
            outputs="ym",
        ),
    )
    tables = octets(7, 8), octets(5, 8), octets(2, 8), octets(8), octets(8, seed=1)
    parameters = [*(scales(seed=i) for i in range(5)), *(octets(seed=i) for i in range(5))]
    yield "QEmbed", node("QEmbedLayerNormalization", ids, segments, *tables, mask, *parameters, outputs="ym")


def quantized():
    x, stored = noise(2, 3, 8), octets(2, 3, 8)
    for dtype in (np.int8, U8, np.int16, np.uint16):
        zeros, name = np.array([1, 2, 3], dtype), np.dtype(dtype).name
        yield f"QuantizeLinear {name}", node("QuantizeLinear", x, scales(3), zeros, axis=1)
        yield f"DequantizeLinear {name}", node("DequantizeLinear", stored.astype(dtype), scales(), zeros[0])
    for dtype, columns in ((np.int8, ()), (U8, (5,))):
        w, scale, zero = octets(8, 5, dtype=dtype), scales(*columns), octets(*columns, dtype=dtype)
        yield f"DynamicQuantizeMatMul {columns}", node("DynamicQuantizeMatMul", x, w, scale, zero, noise(5))
        yield (
            f"MatMulIntegerToFloat {columns}",
            node("MatMulIntegerToFloat", stored, w, Fed(scales(seed=1)), scale, Fed(U8(9)), zero, noise(5)),
        )
    yield (
        "DynamicQuantizeMatMul bare",
        node("DynamicQuantizeMatMul", x, octets(8, 5, dtype=np.int8), scales()),
    )
    image, one = octets(1, 5, 6, 4), (F32(0.05), U8(60))
    weights = octets(3, 4, 2, 2, dtype=np.int8), scales(3), np.int8([0] * 3)
    yield "QLinearConv", node("QLinearConv", image, *one, *weights, *one, I32([5, -9, 0]), channels_last=1)
    yield "NhwcMaxPool", node("NhwcMaxPool", image, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    yield (
        "QLinearWhere",
        node("QLinearWhere", x > 0, stored, *one, octets(8), F32(0.031), U8(3), F32(0.071), U8(50)),
    )


def attentions():
    x, projection, past = noise(2, 3, 8), (noise(8, 24) / 2, noise(24)), Fed(noise(2, 2, 2, 4, 4))
    padding, lengths = Fed(I32([[1, 1, 1], [0, 1, 0]])), Fed(I32([3, 1]))
    for label, inputs, options in [
        ("plain", [], {"scale": 0.3}),
        ("padding", [padding], {}),
        ("nothing visible", [Fed(I32([[1, 1, 1], [0, 0, 0]]))], {"mask_filter_value": -2.0}),
        ("lengths", [lengths], {}),
        ("ends and starts", [Fed(I32([3, 2, 1, 0]))], {}),
        ("mask by query", [Fed(I32(noise(2, 3, 3) > 0) | I32([1, 0, 0]))], {}),
        ("causal", [], {"unidirectional": 1}),
        ("causal, padded first", [padding], {"unidirectional": 1, "mask_filter_value": -2.0}),
        ("bias", [padding, None, Fed(noise(1, 2, 3, 3))], {}),
        ("past", [Fed(I32([[1] * 7, [0] + [1] * 6])), past], {"unidirectional": 1, "outputs": "yp"}),
    ]:
        yield f"Attention {label}", node("Attention", x, *projection, *inputs, num_heads=2, **options)
    yield (
        "Attention sizes",
        node("Attention", x, noise(8, 14), noise(14), num_heads=2, qkv_hidden_sizes=[4, 4, 6]),
    )
    stored = octets(2, 3, 8), octets(8, 24, dtype=np.int8), noise(24), Fed(F32(0.02)), scales(24)
    zeros = Fed(U8(60)), np.zeros(24, np.int8)
    yield "QAttention", node("QAttention", *stored, lengths, *zeros, num_heads=2)
    yield (
        "QAttention past",
        node("QAttention", *stored, None, *zeros, past, num_heads=2, unidirectional=1, outputs="yp"),
    )

    k, v, earlier = Fed(noise(2, 3, 8, seed=1)), Fed(noise(2, 3, 8, seed=2)), Fed(noise(2, 2, 4, 4))
    for label, inputs, options in [
        ("plain", [k, v], {}),
        ("cross", [Fed(noise(2, 5, 8)), Fed(noise(2, 5, 6)), noise(22), Fed(I32([5, 2]))], {"scale": 0.3}),
        ("padding and bias", [k, v, noise(24), padding, Fed(noise(2, 1, 3, 3))], {"outputs": "ykv"}),
        ("cached cross", [earlier, Fed(noise(2, 2, 4, 4, seed=1)), noise(24)], {}),
        ("past", [k, v, noise(24), None, None, earlier, earlier], {"unidirectional": 1, "outputs": "ykv"}),
    ]:
        yield f"MultiHeadAttention {label}", node("MultiHeadAttention", x, *inputs, num_heads=2, **options)


def angles(pairs):
    turns = noise(12, pairs) * 2
    return np.cos(turns), np.sin(turns)


def grouped(length, totals, capacity, *inputs, separate=True, dtype=F32, **options):
    """`length` new tokens bring each sequence to its total, over a cache with room for `capacity`."""
    batch = len(totals)
    q, k, v = (
        noise(batch, length, heads * 16, seed=seed, dtype=dtype) for seed, heads in enumerate((4, 2, 2))
    )
    new = (q, Fed(k), Fed(v)) if separate else (np.concatenate([q, k, v], 2), None, None)
    past = [Fed(noise(batch, 2, capacity, 16, seed=seed, dtype=dtype)) for seed in (3, 4)]
    lengths = Fed(I32(totals) - 1), Fed(I32(max(totals)))
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": "ykv"} | options
    return node("GroupQueryAttention", *new, *past, *lengths, *inputs, **options)


def decoders():
    phases = {"prompt": (5, [5, 5], 0), "token": (1, [6], 5), "padded token": (1, [3, 6], 5)}
    for phase, sizes in (phases | {"second prompt": (3, [7], 4), "roomy cache": (1, [4, 2], 9)}).items():
        batch, length, total = len(sizes[1]), sizes[0], max(sizes[1])
        for label, inputs, options in [
            ("plain", [], {"scale": 0.2}),
            ("packed, rotary", angles(8), {"separate": False, "do_rotary": 1}),
            ("interleaved", angles(8), {"do_rotary": 1, "rotary_interleaved": 1}),
            ("window", [], {"local_window_size": 2}),
            ("soft cap", [], {"softcap": 1.5}),
            ("smooth", [], {"smooth_softmax": 1}),
            ("sink", [None] * 4 + [noise(4)], {}),
            ("bias", [None] * 3 + [Fed(noise(batch, 4, length, total))], {}),
            ("positions", [*angles(8), Fed(I64([np.arange(length) + 2] * batch))], {"do_rotary": 1}),
        ]:
            yield f"GroupQueryAttention {phase}, {label}", grouped(*sizes, *inputs, **options)

    yield "GroupQueryAttention options that are off", grouped(3, [7], 4, softcap=-1.0, smooth_softmax=2)

    x, positions = noise(2, 3, 16), Fed(I64([[0, 1, 2], [7, 3, 11]]))
    yield "RotaryEmbedding", node("RotaryEmbedding", x, positions, *angles(4))
    yield "RotaryEmbedding offset", node("RotaryEmbedding", x, Fed(I64([5])), *angles(4), interleaved=1)
    yield "RotaryEmbedding heads", node("RotaryEmbedding", noise(2, 4, 3, 8), positions, *angles(4))
    yield (
        "RotaryEmbedding part",
        node("RotaryEmbedding", x, positions, *angles(2), num_heads=2, rotary_embedding_dim=4),
    )


def blocks():
    for bits, size, depth in ((4, 32, 96), (4, 16, 40), (8, 32, 64), (8, 128, 100), (2, 16, 80)):
        count, label = -(-depth // size), f"{bits} bits, {depth} in blocks of {size}"
        inputs = noise(2, 3, depth), packed(5, count, size * bits // 8), scales(5 * count)
        options = {"K": depth, "N": 5, "bits": bits, "block_size": size}
        zeros = packed(5 * -(-count * bits // 8))
        yield f"MatMulNBits {label}", node("MatMulNBits", *inputs, **options)
        yield f"MatMulNBits {label}, zeros", node("MatMulNBits", *inputs, zeros, None, noise(5), **options)
    inputs, options = (noise(3, 48), packed(5, 3, 8), scales(5, 3)), {"K": 48, "N": 5, "block_size": 16}
    yield "MatMulNBits real zeros", node("MatMulNBits", *inputs, noise(5, 3) + 8, **options)
    yield (
        "MatMulNBits block numbers",
        node("MatMulNBits", *inputs, noise(5, 3) + 8, np.arange(48, dtype=I32) % 3, **options),
    )

    for kind in (0, 1):
        options = {"K": 21, "N": 5, "block_size": 16, "quant_type": kind}
        yield f"MatMulBnb4 {kind}", node("MatMulBnb4", noise(3, 21), packed(53), scales(7), **options)

    def gathered(table, indices, *inputs, **options):
        model, _ = node("GatherBlockQuantized", indices, table, *inputs, block_size=16, **options)
        model.graph.node[0].input[:2] = ["x1", "x0"]
        return model, {"x0": indices}

    indices = I64([[0, 5, -1], [2, 2, 9]])
    for bits in (2, 4, 8):
        table, zeros = packed(6, 48 * bits // 8), packed(6, -(-3 * bits // 8))
        yield f"GatherBlockQuantized {bits}", gathered(table, indices, scales(6, 3), bits=bits)
        yield f"GatherBlockQuantized {bits}, zeros", gathered(table, indices, scales(6, 3), zeros, bits=bits)
    for code, low in ((TensorProto.INT4, -8), (TensorProto.UINT4, 0)):
        nibbles = [packed(20, 20) % 16 + I32(low), packed(20, 2) % 16 + I32(low)]
        for axis, count in ((0, 2), (1, 2), (0, 1)):
            inputs = [nibbles[0], indices, scales(20, 2), nibbles[1]][: 2 + count]
            model, feeds = gathered(*inputs, gather_axis=axis)
            for stored, values in zip(model.graph.initializer[::2], nibbles, strict=False):
                stored.CopyFrom(helper.make_tensor(stored.name, code, values.shape, values.ravel().tolist()))
            yield f"GatherBlockQuantized nibbles from {low}, axis {axis}, {count}", (model, feeds)


FAMILIES = (fused, normalizations, quantized, attentions, decoders, blocks)
CASES = {name: case for family in FAMILIES for name, case in family()}
ON_CL = (
    *("FusedConv residual", "Embed", "DynamicQuantizeMatMul (5,)", "Attention past", "RotaryEmbedding part"),
    *("GroupQueryAttention padded token, packed, rotary", "GroupQueryAttention prompt, window"),
    *("MatMulNBits 4 bits, 40 in blocks of 16, zeros", "GatherBlockQuantized 4, zeros"),
)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name):
    assert_agrees(*CASES[name])


@pytest.mark.sweep
@pytest.mark.parametrize("name", ON_CL)
def test_agrees_on_cl(name):
    assert_agrees(*CASES[name], "cl")


def test_grouped_attention_of_a_padded_prompt():
    """ONNX Runtime leaves the rows of the padding unspecified."""
    model, feeds = grouped(5, [5, 3], 0, *angles(8), do_rotary=1)
    for ours, theirs in zip(run(model, feeds), session(model).run(None, feeds), strict=True):
        assert_close([ours[0], ours[1, ..., :3, :]], [theirs[0], theirs[1, ..., :3, :]])


def test_a_cache_of_a_window_s_size_grows_where_onnx_runtime_drops_entries():
    """As the builder writes Gemma's local layers."""
    model, feeds = grouped(1, [1], 3, *angles(8), do_rotary=1, local_window_size=3, sliding_window_cache=1)
    for past in model.graph.input[3:5]:
        past.type.tensor_type.shape.dim[2].dim_param = "past"
    oracle, window = session(model), [feeds.pop("x3"), feeds.pop("x4")]
    with armpy.load(model, backends=["ref"]) as net, net.stream({"x3": "k", "x4": "v"}) as stream:
        for total in range(1, 8):
            feeds = {name: noise(*feeds[name].shape, seed=total) for name in ("x0", "x1", "x2")}
            feeds |= {"x5": I32([total - 1]), "x6": np.array(total, I32)}
            expected, *window = oracle.run(None, feeds | {"x3": window[0], "x4": window[1]})
            assert_close([stream.run(feeds)["y"]], [expected])
        assert_close([x[:, :, 4:] for x in stream.state.values()], window)


def test_grouped_attention_in_float16():
    tables = [table.astype(np.float16) for table in angles(8)]
    assert_agrees(*grouped(3, [7], 4, *tables, dtype=np.float16, do_rotary=1), tolerance=2e-3)


@pytest.mark.parametrize("backend", ["ref", "cl"])
@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_sum_beyond_float16_is_normalized(op_type, backend):
    x, skip = (noise(2, 3, 8, seed=seed, dtype=np.float16) for seed in range(2))
    gamma, beta, bias = (noise(8, seed=seed, dtype=np.float16) for seed in range(3))
    x[0, 0, :2] = skip[0, 0, :2] = 60000, -40000
    x[1, 0, 2] = bias[2] = 50000
    addends = (bias,) if "Simplified" in op_type else (beta, bias)
    model, feeds = node(op_type, x, Fed(skip), gamma, *addends, outputs="y__s")
    y, total = session(model).run(None, feeds)
    assert np.isfinite(y).all() and np.isinf(total).sum() == 3
    assert_close(run(model, feeds, backend), [y, total], tolerance=2e-3)


def test_packed_inputs_of_multi_head_attention():
    """ONNX Runtime takes them only on a GPU, so the oracle gets them apart."""
    q, k, v = (noise(2, 3, 8, seed=seed) for seed in range(3))
    model, feeds = node("MultiHeadAttention", q, Fed(k), Fed(v), num_heads=2)
    expected = session(model).run(None, feeds)
    together = np.stack([x.reshape(2, 3, 2, 4) for x in (q, k, v)], 3)
    assert_close(run(*node("MultiHeadAttention", together, num_heads=2)), expected)
    assert_close(run(*node("MultiHeadAttention", q, Fed(together[:, :, :, 1:]), num_heads=2)), expected)


def by_standard(op_type, x, *constants, **attributes):
    model, feeds = node(op_type, x, *constants, domain="", **attributes)
    return session(model).run(None, feeds)[0]


def test_operators_that_onnx_runtime_has_only_for_gpus():
    """Their oracle is what the optimizer fused."""
    x, skip, (gamma, beta, bias) = noise(2, 3, 5, 8), noise(2, 8), (noise(8, seed=i) for i in range(3))
    total = x + bias + skip[:, None, None]
    first = by_standard("GroupNormalization", total.transpose(0, 3, 1, 2), gamma, beta, num_groups=2)
    normal, kernel = first.transpose(0, 2, 3, 1), noise(4, 8, 2, 2)
    convolved = by_standard("Conv", x.transpose(0, 3, 1, 2), kernel).transpose(0, 2, 3, 1)
    for case, *expected in [
        (node("GroupNorm", total, gamma, beta, groups=2, activation=1), normal / (1 + np.exp(-normal))),
        (
            node("SkipGroupNorm", x, gamma, beta, skip, bias, groups=2, activation=0, outputs="ys"),
            normal,
            total,
        ),
        (node("NhwcConv", x, kernel.transpose(0, 2, 3, 1)), convolved),
        (node("BiasAdd", x, bias, total), x + bias + total),
        (node("BiasSplitGelu", x, bias), (x + bias)[..., :4] * by_standard("Gelu", (x + bias)[..., 4:])),
        (
            node("GemmFastGelu", x, noise(8, 8), bias),
            by_standard("Gelu", x @ noise(8, 8) + bias, approximate="tanh"),
        ),
        (node("BiasSoftmax", x, bias, axis=3, is_inner_broadcast=0), by_standard("Softmax", x + bias)),
    ]:
        assert_close(run(*case), expected)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (node("Attention", noise(1, 2, 8), noise(8, 24), num_heads=2, do_rotary=1), "do_rotary"),
        (grouped(1, [6], 4, local_window_size=3, sliding_window_cache=1), "dropped entries"),
        (node("FusedConv", noise(1, 1, 2), noise(1, 1, 1), activation="Swirl"), "Swirl"),
        (
            node("MatMulNBits", noise(1, 16), packed(1, 1, 6), scales(1), K=16, N=1, bits=3, block_size=16),
            "3 bits",
        ),
    ],
)
def test_what_is_not_supported_is_named(case, message):
    with pytest.raises(armpy.UnsupportedError, match=message):
        run(*case)


def with_new_keys(count):
    new, past = Fed(noise(1, count, 32)), Fed(noise(1, 2, 6, 16))
    inputs = noise(1, 1, 64), new, new, past, past, Fed(I32([5])), Fed(I32(6))
    return node("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs="ykv")


def turned(places, pairs, **options):
    return node("RotaryEmbedding", noise(1, 3, 16), Fed(I64(places)), *angles(pairs), **options)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (with_new_keys(0), "gets no new keys is not supported"),
        (with_new_keys(2), "each query needs a new key"),
        (grouped(3, [7], 4, *[None] * 7, noise(16)), "both, or neither"),
        (grouped(3, [3], 0, *angles(8), Fed(I64([[4]])), do_rotary=1), "each token needs a position"),
        (turned([[4]], 4), "each token needs a position"),
        (turned([0], 2, num_heads=2), "each of 4 pairs"),
        (turned([0], 1, num_heads=2, rotary_embedding_dim=4), "each of 2 pairs"),
        (turned([0], 2, rotary_embedding_dim=4), "needs num_heads"),
    ],
)
def test_operands_of_a_decoder_that_do_not_fit_are_refused(case, message):
    with pytest.raises(armpy.ArmpyError, match=message):
        run(*case)


def test_a_position_beyond_the_cache_is_an_input_error():
    model, feeds = grouped(1, [6], 5)
    with pytest.raises(armpy.InputError, match="index 6 is outside 0 to 5"):
        run(model, feeds | {"x5": I32([6])})


@pytest.mark.parametrize("name", [name for name in CASES if "Attention" in name or "Embed" in name][::2])
def test_agrees_with_symbolic_sizes(name):
    model, feeds = copy.deepcopy(CASES[name])
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_param = f"{value.name}_{axis}"
    assert_agrees(model, feeds)


def test_one_plan_serves_a_growing_cache(monkeypatch):
    model, _ = grouped(1, [6], 5, *angles(8), do_rotary=1)
    for past in model.graph.input[3:5]:
        past.type.tensor_type.shape.dim[2].dim_param = "past"
    oracle = session(model)
    with armpy.load(model, backends=["ref"]) as net:
        for total in range(6, 12):
            _, feeds = grouped(1, [total], total - 1)
            assert_close(net.run(feeds).values(), oracle.run(None, feeds))
            monkeypatch.setattr(planner, "simplified_stage", lambda *_: pytest.fail("it is planned again"))

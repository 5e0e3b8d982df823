"""Turns a group of layers into instructions. Scales become multipliers, shifts and tables, and each tensor
gets a place in SRAM.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from armpy_core import Graph, GraphBuilder, Quantization
from armpy_core.backend import Array, Node, Tensor
from armpy_npu.program import LANES, Instruction, Program, Region, aligned

Settings: TypeAlias = dict[str, Any]

_SPARE_BITS = 20  # By which both terms of a sum are shifted left before they are rescaled.


def compile_graph(graph: Graph) -> Program:
    offsets, sram_bytes = _place_in_sram(graph)

    def region(x: Tensor) -> Region:
        return Region(offsets[x], tuple(map(int, x.shape)), x.dtype.name)

    instructions = []
    for node in graph.nodes:
        if node.op != "reshape":
            opcode, lower = LOWERINGS[node.op]
            streamed = node.inputs[:1] if opcode == "convolve" else node.inputs
            sources = [np.array(x.value) if x.is_constant else region(x) for x in streamed]
            instructions.append(Instruction(opcode, [*sources], region(node.output), lower(node)))
    inputs, outputs = ([*map(region, side.values())] for side in (graph.inputs, graph.outputs))
    return Program(inputs, instructions, outputs, sram_bytes)


def _place_in_sram(graph: Graph) -> tuple[dict[Tensor, int], int]:
    """Each takes the lowest gap that fits among those still needed. A reshape shares its input's place."""
    owners = {x: x for x in graph.inputs.values()}
    first_use, last_use = dict.fromkeys(owners, 0), dict.fromkeys(owners, 0)
    for time, node in enumerate(graph.nodes):
        owners[node.output] = owners[node.inputs[0]] if node.op == "reshape" else node.output
        first_use.setdefault(owners[node.output], time)
        last_use |= {owners[x]: time for x in (*node.inputs, node.output) if not x.is_constant}
    last_use |= {owners[y]: len(graph.nodes) for y in graph.outputs.values()}
    spans: dict[Tensor, tuple[int, int]] = {}
    for x, time in first_use.items():
        offset, size = 0, aligned(int(x.info.nbytes))
        for start, end in sorted(span for other, span in spans.items() if last_use[other] >= time):
            if offset + size > start:
                offset = max(offset, end)
        spans[x] = offset, offset + size
    return {x: spans[owner][0] for x, owner in owners.items()}, max(end for _, end in spans.values())


def _fixed_point(factor: ArrayLike) -> Settings:
    """`factor` as `mantissa * 2**(shift - 31)`."""
    fraction, shift = np.frexp(np.asarray(factor, np.float64))
    mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    overflows, vanishes = mantissa == 2**31, shift + (mantissa == 2**31) < -31
    mantissa, shift = mantissa >> overflows, shift + overflows
    return {"mantissa": np.where(vanishes, 0, mantissa), "shift": np.where(vanishes, 0, shift)}


def _output_stage(node: Node, unit: ArrayLike) -> Settings:
    """How an accumulator that counts in steps of `unit` becomes the layer's output."""
    rounding, output = node.attrs["rounding"], node.attrs["quantization"]
    stage = {"rounding": rounding, "zero": output.zero_point[0], "bounds": node.attrs["bounds"]}
    factor = np.asarray(np.divide(unit, output.scale[0]))
    if rounding == "ties_even":
        return stage | {"unit": np.asarray(unit, np.float32), "scale": output.scale[0]}
    return stage | ({"factor": factor} if rounding == "ties_away" else _fixed_point(factor))


def _table(node: Node, x: Tensor, source: Quantization, **own: Any) -> Array:
    """The output for each of the 256 inputs. The builder computes it, since operators on constants fold."""
    b, values = GraphBuilder(), np.arange(256).astype(x.dtype)
    op = node.op if own else "quantized_activation"
    attrs = {name: node.attrs[name] for name in ("quantization", "dtype", "bounds", "rounding")}
    return np.array(b.apply(op, b.constant(values), input_quantizations=[source], **attrs, **own).value)


def _product(node: Node) -> Settings:
    """A fully connected layer is a convolution of one pixel."""
    source, of_weights = node.attrs["input_quantizations"]
    weights = node.inputs[1].value
    weights = weights.T[:, None, None, :] if node.op == "quantized_matmul" else weights
    centred = weights.astype(np.int16) - np.int16(of_weights.zero_point).reshape(-1, 1, 1, 1)
    groups, (channels, height, width, depth) = node.attrs.get("groups", 1), weights.shape
    packed = centred.reshape(groups, -1, height, width, depth).transpose(2, 3, 0, 4, 1)
    if groups == 1:
        packed = np.pad(packed, [(0, 0)] * 4 + [(0, aligned(channels, LANES) - channels)])
    stage = _output_stage(node, source.scale[0] * np.array(of_weights.scale))
    bias = np.array(node.inputs[2].value) if len(node.inputs) > 2 else np.zeros(channels, np.int32)
    if bias.dtype == np.float32:
        stage["real_bias"], bias = bias, np.zeros(channels, np.int32)
    window = _window(node, (height, width)) if node.op == "quantized_conv2d" else None
    return {"weights": packed, "bias": bias, "zero": source.zero_point[0], "window": window, "stage": stage}


def _window(node: Node, extents: tuple[int, ...]) -> Settings:
    sliding = {
        name: np.array(node.attrs[name], np.int64).tolist() for name in ("strides", "dilations", "pads")
    }
    return sliding | {"extents": [*map(int, extents)]}


def _combination(operation: str, node: Node) -> Settings:
    sources = node.attrs["input_quantizations"]
    scales, zeros = [x.scale[0] for x in sources], [x.zero_point[0] for x in sources]
    terms: list[Settings | None] = [None, None]
    if node.attrs["rounding"] == "ties_even":
        terms, unit = [{"scale": scale} for scale in scales], 1.0
    elif operation == "multiply":
        unit = math.prod(scales)
    else:
        terms = [_fixed_point(scale / (2 * max(scales))) | {"spare_bits": _SPARE_BITS} for scale in scales]
        unit = 2 * max(scales) / 2**_SPARE_BITS
    return {"operation": operation, "zeros": zeros, "terms": terms, "stage": _output_stage(node, unit)}


def _max_pool(node: Node) -> Settings:
    settings = {"window": _window(node, node.attrs["window"]), "table": None}
    if node.op == "max_pool2d":
        return settings
    return settings | {"table": _table(node, node.inputs[0], *node.attrs["input_quantizations"])}


def _average_pool(node: Node) -> Settings:
    (source,) = node.attrs["input_quantizations"]
    return {
        "window": _window(node, node.attrs["window"]),
        "count_pads": node.attrs["count_pads"],
        "zero": source.zero_point[0],
        "stage": _output_stage(node, source.scale[0]),
    }


def _mean(node: Node) -> Settings:
    (source,), count = node.attrs["input_quantizations"], int(node.inputs[0].size // node.output.size)
    if node.attrs["rounding"] == "ties_even":
        stage = _output_stage(node, source.scale[0] / count)
    else:
        stage = _output_stage(node, source.scale[0])
        # The mantissa is divided as an integer, after a shift that keeps its digits.
        extra = min(count.bit_length() - 1, 32, 31 + int(stage["shift"]))
        stage |= {
            "mantissa": (int(stage["mantissa"]) << extra) // count,
            "shift": int(stage["shift"]) - extra,
        }
    return {"axes": node.attrs["axes"], "zero": source.zero_point[0], "stage": stage}


def _activation(node: Node) -> Settings:
    own = {name: node.attrs[name] for name in ("function", "slope")}
    return {"tables": [_table(node, node.inputs[0], *node.attrs["input_quantizations"], **own)], "axis": None}


def _concatenation(node: Node) -> Settings:
    parts = zip(node.inputs, node.attrs["input_quantizations"], strict=True)
    return {"tables": [_table(node, x, source, axis=0) for x, source in parts], "axis": node.attrs["axis"]}


def _as_given(node: Node) -> Settings:
    return {name: np.array(value, np.int64).tolist() for name, value in node.attrs.items()}


# For each operator: the unit that runs it, and the function that gives that unit's settings.
LOWERINGS: dict[str, tuple[str, Callable[[Node], Settings]]] = {
    "quantized_conv2d": ("convolve", _product),
    "quantized_matmul": ("convolve", _product),
    "quantized_add": ("combine", partial(_combination, "add")),
    "quantized_sub": ("combine", partial(_combination, "subtract")),
    "quantized_mul": ("combine", partial(_combination, "multiply")),
    "quantized_max_pool2d": ("max_pool", _max_pool),
    "max_pool2d": ("max_pool", _max_pool),
    "reduce_max": ("largest", _as_given),
    "quantized_average_pool2d": ("average_pool", _average_pool),
    "quantized_mean": ("mean", _mean),
    "quantized_activation": ("look_up", _activation),
    "quantized_concat": ("look_up", _concatenation),
    "transpose": ("transpose", _as_given),
    "pad": ("pad", _as_given),
    "slice": ("slice", _as_given),
    "broadcast": ("repeat", _as_given),
    "gather": ("gather", _as_given),
    "concat": ("join", _as_given),
}

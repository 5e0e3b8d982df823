"""The values that a right backend may compute: for each element, the lowest and the highest.

Floats are evaluated in float64, and each operator widens the range by the error that it is allowed. A range
carries through later operators, so one rule serves primitives, composites and fused nodes, and a result
that is rounded to an integer may differ only where it lies on a tie. Integer arithmetic is exact.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from armpy_core.backend.nodes import decompose
from armpy_core.graph import Array, Node, Tensor
from armpy_core.ops import OPS
from armpy_core.testing.formulas import FORMULAS

_EXACT = frozenset({"neg", "abs", "sign", "floor", "ceil", "round", "rem", "minimum", "maximum", "where"})
_CORRECTLY_ROUNDED = frozenset({"add", "sub", "mul"})
# Fast forms of these err by a fraction of their largest value, even where they are near zero.
_SATURATING = frozenset({"erf", "tanh", "sigmoid"})
_ACCUMULATING = frozenset({"reduce_sum", "reduce_mean", "reduce_prod", "cumsum", "sum_pool2d", "scatter"})
# OpenCL's limits, in units in the last place: 3 for these, and up to 16 for the other functions.
_ULPS = {"div": 3, "sqrt": 3, "rsqrt": 3}
_FUNCTION_ULPS = 16
_WINOGRAD_FACTOR = 4
_REGROUPING_ULPS = 8


class Range(NamedTuple):
    """Both ends are NaN where the result must be, and span all numbers where nothing is known."""

    low: Array
    high: Array

    @property
    def is_exact(self) -> bool:
        return self.low is self.high or np.array_equal(self.low, self.high, equal_nan=True)

    def excludes(self, actual: Array) -> Array:
        if actual.dtype.kind == "b":
            actual = actual.view(np.uint8)  # Any byte but 0 and 1 is wrong.
        inside = (self.low <= actual) & (actual <= self.high)
        if actual.dtype.kind == "f":
            unknown = (self.low == -np.inf) & (self.high == np.inf)
            inside |= np.isnan(actual) & (np.isnan(self.low) | unknown)
        return np.asarray(~inside)

    def widened(self, error: Array | float) -> Range:
        error = np.where(np.isfinite(error), error, 0)
        return Range(self.low - error, self.high + error)

    def magnitude(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.low), np.abs(self.high)))


def expected(
    nodes: Iterable[Node], given: Mapping[Tensor, Array], wanted: Sequence[Tensor], precision: str
) -> list[Range]:
    """The range of each wanted tensor, after `nodes` have run on the given ones."""
    ranges: dict[Tensor, Range] = {}

    def range_of(x: Tensor) -> Range:
        if x not in ranges:
            value = _wide(x.value if x.is_constant else given[x])
            ranges[x] = _stored(Range(value, value), x.dtype, precision)
        return ranges[x]

    steps = list(_primitives(nodes))
    with np.errstate(all="ignore"):
        for node in steps:
            result = _apply(node, [range_of(x) for x in node.inputs], precision)
            ranges[node.output] = _stored(result, node.output.dtype, precision)
        return [_regrouped(range_of(y), y.dtype) if len(steps) > 1 else range_of(y) for y in wanted]


def _primitives(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        pieces = node.subgraph.nodes if node.subgraph else decompose(node)
        yield from _primitives(pieces) if pieces else [node]


def _apply(node: Node, inputs: Sequence[Range], precision: str) -> Range:
    evaluate = OPS[node.op].evaluate or FORMULAS[node.op]

    def function(*arrays: Array) -> Array:
        return _wide(np.asarray(evaluate(*arrays, **node.attrs)))

    is_float = node.output.dtype.kind == "f"
    if OPS[node.op].elementwise:
        result = _at_corners(node, function, inputs)
        return result.widened(_elementwise_error(node, inputs, result, precision)) if is_float else result
    if is_float and node.op in ("matmul", "conv2d"):
        return _product(node, function, *inputs)
    if node.op in ("matmul", "conv2d") and not all(x.is_exact for x in inputs):
        return _product_of_integers(function, *inputs)
    # All the others rise with their inputs, or are only ever given exact ones.
    ends = [function(*(x.low for x in inputs))]
    if not all(x.is_exact for x in inputs):
        ends.append(function(*(x.high for x in inputs)))
    result = _hull(ends)
    if is_float and node.op in _ACCUMULATING:
        return result.widened(_accumulation_error(node, function, inputs, precision))
    return result


def _at_corners(node: Node, function: Callable[..., Array], inputs: Sequence[Range]) -> Range:
    ends = {
        x: [each.low] if each.is_exact else _ends(each) for x, each in zip(node.inputs, inputs, strict=True)
    }
    corners = (dict(zip(ends, corner, strict=True)) for corner in itertools.product(*ends.values()))
    return _hull([function(*(corner[x] for x in node.inputs)) for corner in corners])


def _ends(x: Range) -> list[Array]:
    """Also the value nearest to zero, where squares and magnitudes turn."""
    return [x.low, x.high, *([np.clip(0, x.low, x.high)] if x.low.dtype.kind == "f" else [])]


def _hull(values: Sequence[Array]) -> Range:
    if len(values) == 1:
        return Range(values[0], values[0])
    low, high = reduce(np.minimum, values), reduce(np.maximum, values)
    if low.dtype.kind != "f":
        return Range(low, high)
    unknown = np.isnan(low) & ~np.isnan(reduce(np.fmin, values))
    return Range(np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high))


def _elementwise_error(node: Node, inputs: Sequence[Range], result: Range, precision: str) -> Array | float:
    dtype = node.output.dtype
    if node.op in _EXACT or node.op == "cast":
        return 0
    by_power_of_two = node.op == "div" and np.all(np.frexp(inputs[1].magnitude())[0] == 0.5)
    if node.op in _CORRECTLY_ROUNDED or by_power_of_two:
        # Rounding is all the error there is, which keeps the ties of a quantization exact.
        if dtype != np.float64 and all(x.is_exact for x in inputs):
            return 0
        return _ulp(dtype) * result.magnitude() + _tiny(dtype)
    size = result.magnitude() + (0.25 if node.op in _SATURATING else 0)
    error = _ULPS.get(node.op, _FUNCTION_ULPS) * _ulp(dtype) * size + _tiny(dtype)
    return error + _half_ulp(dtype, precision) * result.magnitude()


def _product(node: Node, function: Callable[..., Array], a: Range, b: Range) -> Range:
    (a_middle, a_radius), (b_middle, b_radius) = _middle_and_radius(a), _middle_and_radius(b)
    middle, size = function(a_middle, b_middle), function(a.magnitude(), b.magnitude())
    weights = node.inputs[1].shape
    terms = math.prod(weights[1:]) if node.op == "conv2d" else weights[-2]
    error = _sum_ulps(terms) * _ulp(node.output.dtype) * size + _tiny(node.output.dtype)
    if node.op == "conv2d" and weights[1:3] != (1, 1):
        error *= _WINOGRAD_FACTOR
    if not a.is_exact:
        error += function(a_radius, b.magnitude())
    if not b.is_exact:
        error += function(a.magnitude(), b_radius)
    return Range(middle, middle).widened(error)


def _product_of_integers(function: Callable[..., Array], a: Range, b: Range) -> Range:
    """It falls with an operand where the other is negative."""
    a_spread, b_spread = (x.high.astype(np.int64) - x.low for x in (a, b))
    low, high = (
        function(a.low, b.low) + function(a_spread, part(b_end, 0)) + function(part(a.low, 0), b_spread)
        for part, b_end in ((np.minimum, b.low), (np.maximum, b.high))
    )
    return Range(low, high)


def _middle_and_radius(x: Range) -> tuple[Array, Array]:
    return (x.low + x.high) / 2, np.nan_to_num((x.high - x.low) / 2)


def _accumulation_error(
    node: Node, function: Callable[..., Array], inputs: Sequence[Range], precision: str
) -> Array | float:
    x, dtype = node.inputs[0], node.output.dtype
    ulp = _ulp(dtype)
    if node.op == "scatter":
        if node.attrs["combine"] not in ("add", "mul"):
            return 0
        # Each update is stored before the next.
        terms, ulp = node.inputs[1].size, ulp + _half_ulp(dtype, precision)
    elif node.op == "cumsum":
        terms = x.shape[node.attrs["axis"]]
    else:
        terms = math.prod(node.attrs["window"]) if node.op == "sum_pool2d" else x.size // node.output.size
    size = function(*(each.magnitude() if each.low.dtype.kind == "f" else each.low for each in inputs))
    return _sum_ulps(terms) * ulp * size + _tiny(dtype)


def _sum_ulps(terms: int) -> float:
    """Of the sum of the terms' magnitudes. Rounding errors add up like a random walk, in any order."""
    return 4 + math.sqrt(terms)


def _regrouped(result: Range, dtype: np.dtype[Any]) -> Range:
    """A backend may regroup several operators, and so lose the last digits of values that cancel."""
    if dtype.kind != "f" or result.is_exact:
        return result
    sizes = result.magnitude()
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return result.widened(_REGROUPING_ULPS * _ulp(dtype) * float(np.median(sizes))) if sizes.size else result


def _stored(x: Range, dtype: np.dtype[Any], precision: str) -> Range:
    """A value may be rounded to its type, or stay as it is inside a fused node."""
    if dtype.kind != "f":
        return x
    types = [dtype, np.dtype(np.float16)] if dtype == np.float32 and precision == "float16" else [dtype]
    low, high = x
    for stored in types:
        low, high = np.minimum(low, low.astype(stored)), np.maximum(high, high.astype(stored))
    return Range(low, high)


def _ulp(dtype: np.dtype[Any]) -> float:
    """float16 is computed in float32. float64 is held to 12 digits, which is all that `erf` has here."""
    return 2.0**-40 if dtype == np.float64 else 2.0**-23


def _half_ulp(dtype: np.dtype[Any], precision: str) -> float:
    return 2.0**-10 if dtype == np.float16 or (dtype == np.float32 and precision == "float16") else 0


def _tiny(dtype: np.dtype[Any]) -> float:
    """A device may flush smaller numbers to zero."""
    return float(np.finfo(np.promote_types(dtype, np.float32)).tiny)


def _wide(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype.kind == "f" else x

"""Keeps what quantized layers hand on as unsigned bytes, for devices that multiply four of them at once.

Where x = u + low, the product of x and the weights is that of u, plus `low` times the sum of the weights.
"""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from armpy_cl.kernels import ANCHORS
from armpy_cl.kernels.matmul import PRODUCTS
from armpy_cl.kernels.product_registers import DOTS
from armpy_cl.kernels.windows import is_depthwise
from armpy_cl.target import Target
from armpy_core import Graph, GraphBuilder, TensorInfo
from armpy_core.backend import Node, Tensor, same_size


def store_in_bytes(graph: Graph, target: Target) -> Graph:
    new: list[Node] = []
    for node in graph.nodes:
        x = node.output
        if node.op not in ("cast", "sub") or x.dtype != np.int16 or graph.is_output(x):
            continue
        products = [reader for reader in graph.consumers(x) if reader.op in ANCHORS]
        low = _lowest_of_a_byte(graph, node.inputs[0]) if node.op == "cast" else None
        u = _bytes_less_a_number(graph, node) if node.op == "sub" else None
        if not products or (low is None and not u):
            continue
        if all(_takes_bytes(each, x, low != 0) and _multiplies_bytes(each, target) for each in products):
            if u:
                new += _from_bytes(u, node.inputs[1], products)
            elif low is not None:
                new += _in_bytes(graph, node, low, products)
    return graph.replace(new) if new else graph


def _multiplies_bytes(product: Node, target: Target) -> bool:
    if target.cpu_schedule:
        # The last of these reads the weights.
        return target.has_vnni() or target.has("sdot") or target.multiplies_pairs_of_bytes(product.inputs[1])
    preferred = takewhile(DOTS.__contains__, PRODUCTS.preferred(np.dtype(np.int32), target))
    return any(all(map(target.has, variant.needs)) for variant in preferred)


def _lowest_of_a_byte(graph: Graph, x: Tensor) -> int | None:
    """The lower end of a clamp that leaves `x` at most 256 values, if there is one."""
    ends = []
    for op in ("minimum", "maximum"):
        node = graph.producer(x)
        if not (node and node.op == op and x.dtype == np.int32):
            return None
        x, end = node.inputs
        if not (end.is_constant and end.size == 1):
            return None
        ends.append(int(end.value.item()))
    high, low = ends
    if 0 <= low <= high <= 255:
        return 0
    return low if -(2**15) <= low <= high < min(low + 256, 2**15) else None


def _bytes_less_a_number(graph: Graph, node: Node) -> Tensor | None:
    """As ONNX's integer products have their input, whose zero point a run may compute."""
    widening = graph.producer(node.inputs[0])
    if not (widening and widening.op == "cast" and same_size(node.inputs[1].size, 1)):
        return None
    u, zero = widening.inputs[0], node.inputs[1]
    # Otherwise the difference might wrap around.
    source = cast.inputs[0] if (cast := graph.producer(zero)) and cast.op == "cast" else zero
    is_byte = source.dtype == np.uint8 or (zero.is_constant and 0 <= zero.value.item() <= 255)
    return u if u.dtype == np.uint8 and is_byte and u.ndim == node.output.ndim else None


def _takes_bytes(node: Node, x: Tensor, is_shifted: bool) -> bool:
    if node.op not in ("conv2d", "matmul") or node.output.dtype != np.int32:
        return False
    weights = node.inputs[1]
    if not (weights.is_constant and weights.dtype == np.int8):
        return False
    if node.op == "matmul":
        return weights.ndim == 2 and x.shape[-1] % 4 == 0
    # Padding is a zero of u, not of x.
    is_padded = any(map(any, node.attrs["pads"]))
    return (is_depthwise(node) or weights.shape[3] % 4 == 0) and not (is_shifted and is_padded)


def _in_bytes(graph: Graph, cast: Node, low: int, products: list[Node]) -> Iterator[Node]:
    b, x, (clamped,) = GraphBuilder(), cast.output, cast.inputs

    def step(op: str, inputs: tuple[Tensor, ...], y: Tensor, name: str = cast.name) -> Node:
        attrs = {"dtype": y.dtype, "quantization": y.info.quantization} if op == "cast" else {}
        return Node(op, inputs, (y,), attrs, name)

    shifted, u, wide = (Tensor(TensorInfo(x.shape, dtype)) for dtype in (np.int32, np.uint8, np.int16))
    yield step("sub", (clamped, b.constant(low, np.int32)), shifted)
    yield step("cast", (shifted if low else clamped,), u)
    if other := next((reader for reader in graph.consumers(x) if reader not in products), None):
        yield step("cast", (u,), wide, other.name)
        yield step("add", (wide, b.constant(low, np.int16)), x, other.name)

    for product in products:
        weights, y = product.inputs[1], product.output
        raw = Tensor(y.info) if low else y
        yield Node(product.op, (u, weights), (raw,), product.attrs, product.name)
        if low:
            term, after = b.mul(_sums_of_weights(b, product), low), graph.sole_consumer(y)
            if after and after.op == "add" and after.inputs[1].is_constant:
                term, y = b.add(after.inputs[1], term), after.output
            yield step("add", (raw, term), y, product.name)


def _from_bytes(u: Tensor, zero: Tensor, products: list[Node]) -> Iterator[Node]:
    b = GraphBuilder()
    for product in products:
        weights, y, name = product.inputs[1], product.output, product.name
        raw, sums = Tensor(y.info), _sums_of_weights(b, product)
        yield Node(product.op, (u, weights), (raw,), product.attrs, name)
        if zero.is_constant:
            term = b.mul(sums, int(zero.value.item()))
        else:
            wide = Tensor(TensorInfo(zero.shape, np.int32))
            term = Tensor(TensorInfo((*zero.shape[:-1], sums.size), np.int32))
            yield Node("cast", (zero,), (wide,), {"dtype": wide.dtype, "quantization": None}, name)
            yield Node("mul", (sums, wide), (term,), {}, name)
        yield Node("sub", (raw, term), (y,), {}, name)


def _sums_of_weights(b: GraphBuilder, product: Node) -> Tensor:
    weights, axes = product.inputs[1], (0,) if product.op == "matmul" else (1, 2, 3)
    sums = b.reduce_sum(b.cast(weights, dtype=np.int32), axes=axes)
    return b.reshape(sums, shape=product.output.shape[-1:])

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
from armpy_core.backend import Node, Tensor


def store_in_bytes(graph: Graph, target: Target) -> Graph:
    new: list[Node] = []
    for node in graph.nodes:
        x = node.output
        if node.op != "cast" or x.dtype != np.int16 or graph.is_output(x):
            continue
        low = _lowest_of_a_byte(graph, node.inputs[0])
        products = [reader for reader in graph.consumers(x) if reader.op in ANCHORS]
        if low is None or not products:
            continue
        if all(_takes_bytes(product, x, low) for product in products) and _multiplies_bytes(target):
            new += _in_bytes(graph, node, low, products)
    return graph.replace(new) if new else graph


def _multiplies_bytes(target: Target) -> bool:
    if target.cpu_schedule:
        return target.has_vnni() or target.has("sdot")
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


def _takes_bytes(node: Node, x: Tensor, low: int) -> bool:
    if node.op not in ("conv2d", "matmul") or node.output.dtype != np.int32:
        return False
    weights = node.inputs[1]
    if not (weights.is_constant and weights.dtype == np.int8):
        return False
    if node.op == "matmul":
        return weights.ndim == 2 and x.shape[-1] % 4 == 0
    # Padding is a zero of u, not of x.
    is_padded = any(map(any, node.attrs["pads"]))
    return (is_depthwise(node) or weights.shape[3] % 4 == 0) and not (low and is_padded)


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
            axes = (0,) if product.op == "matmul" else (1, 2, 3)
            sums = b.reshape(b.reduce_sum(b.cast(weights, dtype=np.int32), axes=axes), shape=y.shape[-1:])
            term, after = b.mul(sums, low), graph.sole_consumer(y)
            if after and after.op == "add" and after.inputs[1].is_constant:
                term, y = b.add(after.inputs[1], term), after.output
            yield step("add", (raw, term), y, product.name)

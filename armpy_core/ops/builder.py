"""Makes graphs, for users, readers and rewrite rules alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from armpy_core._limits import limits
from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Graph, Node, Quantization, Size, Tensor, TensorInfo, is_symbolic
from armpy_core.graph.graph import needed_nodes
from armpy_core.graph.tensor import constant
from armpy_core.graph.types import same_type
from armpy_core.ops.folding import fold
from armpy_core.ops.reductions import extremes
from armpy_core.ops.registry import OPS, Op, require

Operand: TypeAlias = Tensor | ArrayLike

_CHANGE_NOTHING_AT_THE_SAME_TYPE = frozenset({"reshape", "broadcast", "cast", "pad"})


class GraphBuilder:
    """Builds a Graph of concrete shapes. Every operator is a method: `b.add(x, 1)`, `b.softmax(x, axis=0)`.

    Arrays become constants, and a Python number takes the type of the tensor beside it. Operators on
    constants are folded, and a node that exists already is reused.
    """

    def __init__(self) -> None:
        self._inputs: dict[str, Tensor] = {}
        self._nodes: list[Node] = []
        self._producers: dict[Tensor, Node] = {}
        self._results: dict[tuple[Any, ...], Tensor] = {}
        self._node_name = ""

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
    ) -> Tensor:
        require(name not in self._inputs, f"there is already an input named {name!r}")
        concrete = all(isinstance(size, int | np.integer) and size >= 0 for size in shape)
        require(concrete, f"input {name!r}: a builder needs concrete sizes, not {shape}")
        info = TensorInfo(map(int, shape), dtype, quantization)
        _require_within_limit(info)
        self._inputs[name] = Tensor(info)
        return self._inputs[name]

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, quantization: Quantization | None = None
    ) -> Tensor:
        """A constant that holds a copy of `value`."""
        return constant(np.array(value, dtype), quantization)

    def apply(self, op: str, *inputs: Operand, **attrs: Any) -> Tensor:
        """Add the operator named `op`, exactly as backends see it."""
        if op not in OPS:
            raise ModelError(f"there is no operator named {op!r}")
        definition, tensors = OPS[op], self._tensors(inputs)
        try:
            info, attrs = definition.infer(*[x.info for x in tensors], **attrs)
        except (ModelError, TypeError) as error:
            given = [str(x.info) for x in tensors] + [f"{key}={value}" for key, value in attrs.items()]
            cause = error if isinstance(error, TypeError) else None
            raise ModelError(f"{op}({', '.join(given)}): {error}") from cause
        return self._add(definition, tensors, attrs, info)

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        if op not in OPS:
            raise AttributeError(f"there is no operator named {op!r}")
        return partial(self.apply, op)

    def conv2d(
        self, x: Tensor, weights: Operand, bias: Operand | None = None, *, layout: str = "NHWC", **attrs: Any
    ) -> Tensor:
        """Weights are [out, height, width, in / groups], or for NCHW [out, in / groups, height, width]."""
        require(layout in ("NHWC", "NCHW"), f"the layout must be 'NHWC' or 'NCHW', not {layout!r}")
        if layout == "NCHW":
            x, weights = (self.transpose(tensor, perm=(0, 2, 3, 1)) for tensor in (x, weights))
        y = self.apply("conv2d", x, weights, **attrs)
        y = y if bias is None else self.add(y, bias)
        return self.transpose(y, perm=(0, 3, 1, 2)) if layout == "NCHW" else y

    def batch_norm(
        self,
        x: Tensor,
        mean: Operand,
        variance: Operand,
        gamma: Operand | None = None,
        beta: Operand | None = None,
        **attrs: Any,
    ) -> Tensor:
        """Without gamma it scales by 1, and without beta it adds 0."""
        (mean,) = self._tensors([mean])
        gamma = np.ones(mean.shape, x.dtype) if gamma is None else gamma
        beta = np.zeros(mean.shape, x.dtype) if beta is None else beta
        return self.apply("batch_norm", x, mean, variance, gamma, beta, **attrs)

    def concat(self, *parts: Operand, axis: int, quantization: Quantization | None = None) -> Tensor:
        """Quantized parts are requantized to `quantization`, by default that of the first."""
        tensors = list(self._tensors(parts))
        require(tensors, "concat needs an input")
        target = quantization or tensors[0].info.quantization
        for i, x in enumerate(tensors):
            if target and x.info.quantization not in (target, None):
                tensors[i] = self.quantize(self.dequantize(x), dtype=x.dtype, quantization=target)
        y = self.apply("concat", *tensors, axis=axis)
        return self.cast(y, dtype=y.dtype, quantization=target) if target else y

    def build(self, outputs: Mapping[str, Tensor]) -> Graph:
        for name, tensor in outputs.items():
            require(isinstance(tensor, Tensor), f"output {name!r} is not a tensor")
        nodes = needed_nodes(self._nodes, outputs.values())
        known = {*self._inputs.values(), *self._producers}
        used = [*outputs.values(), *(x for node in nodes for x in node.inputs)]
        require(all(x.is_constant or x in known for x in used), "a tensor comes from another builder")
        return Graph(dict(self._inputs), dict(outputs), nodes)

    def _tensors(self, operands: Sequence[Operand]) -> tuple[Tensor, ...]:
        dtype = None
        for x in operands:
            if isinstance(x, Tensor) and x.dtype != np.bool_:
                dtype = x.dtype
        return tuple(x if isinstance(x, Tensor) else self._literal(x, dtype) for x in operands)

    def _literal(self, value: ArrayLike, dtype: np.dtype[Any] | None) -> Tensor:
        if type(value) is Size:
            return self.constant(value, dtype)
        if type(value) not in (int, float) or dtype is None:
            return self.constant(value)
        if dtype.kind in "iu":
            fits = np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value % 1 == 0  # type: ignore[operator]
            require(fits, f"{value!r} is not a value of {dtype}")
        with np.errstate(over="ignore"):
            return self.constant(value, dtype)

    def _add(self, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any], info: TensorInfo) -> Tensor:
        if op.name in _CHANGE_NOTHING_AT_THE_SAME_TYPE and same_type(info, inputs[0].info):
            return inputs[0]
        _require_within_limit(info)
        if not info.size:
            return _filled(info, 0)
        if not all(x.size for x in inputs):
            # Backends never see an empty tensor.
            if op.name == "scatter":
                return inputs[0]
            if op.name == "concat":
                return self._add(op, tuple(x for x in inputs if x.size), attrs, info)
            if op.decompose:
                return op.decompose(self, *inputs, **attrs)
            if not op.evaluate:
                return _filled(info, extremes(info.dtype)[0] if op.name == "max_pool2d" else 0)
            inputs = tuple(x if x.size else _filled(x.info, 0) for x in inputs)
        if all(x.is_constant for x in inputs) and not is_symbolic([info.shape, *attrs.values()]):
            if op.evaluate:
                return fold(op.name, inputs, attrs, info)
            if op.decompose:
                return op.decompose(self, *inputs, **attrs)
        # Equal attributes are not enough for a pad: 0.0 equals -0.0.
        key = (op.name, inputs, repr(attrs) if op.name == "pad" else tuple(attrs.values()))
        if key not in self._results:
            self._results[key] = Tensor(info)
            name = self._node_name or f"{op.name}_{len(self._nodes)}"
            self._append(Node(op.name, inputs, (self._results[key],), attrs, name))
        return self._results[key]

    def _append(self, node: Node) -> None:
        if len(self._nodes) >= limits.nodes:
            raise UnsupportedError("the graph has more nodes than armpy.limits.nodes")
        self._nodes.append(node)
        for tensor in node.outputs:
            self._producers[tensor] = node


def _require_within_limit(info: TensorInfo) -> None:
    if info.nbytes > limits.tensor_bytes:
        raise UnsupportedError(f"a tensor {info} is larger than armpy.limits.tensor_bytes")


def _filled(info: TensorInfo, value: float) -> Tensor:
    return constant(np.broadcast_to(np.array(value, info.dtype), info.shape), info.quantization)


class MatchingBuilder(GraphBuilder):
    """For readers and passes, which look back at what they have built."""

    def made_by(self, tensor: Tensor | None, *ops: str) -> Node | None:
        """The node that computes `tensor`, if it is one of `ops`."""
        node = self._producers.get(tensor) if tensor else None
        return node if node and node.op in ops else None

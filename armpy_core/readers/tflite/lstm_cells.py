"""One step of an LSTM, in floats or in integers. The weights of all gates are multiplied as one matrix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from tflite import ActivationFunctionType

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.ops import GraphBuilder
from armpy_core.ops.quantized import tables
from armpy_core.ops.quantized.fixed_point import (
    divide_rounding,
    inverse_sqrt,
    multiplier,
    rescale,
    rescale_by,
    saturate,
)
from armpy_core.ops.quantized.stored import centred, every_value, label, scale32_of, store, zero_of
from armpy_core.ops.registry import require
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.shared.indexing import split
from armpy_core.readers.tflite.matmul import matrix_product
from armpy_core.readers.tflite.operator import Operator
from armpy_core.readers.tflite.products import channel_scales, dynamic_range_product, is_dynamic_range
from armpy_core.readers.tflite.quantized import activate


class Gate(NamedTuple):
    number: int
    weights: Tensor
    recurrent: Tensor
    bias: Tensor
    peephole: Tensor | None
    gain: Tensor | None  # With a gain, the gate is layer-normalized and its bias is added after that.


@dataclass
class Cell(ABC):
    b: GraphBuilder
    op: Operator
    gates: dict[str, Gate]
    projection: Tensor | None
    projection_bias: Tensor | None

    @abstractmethod
    def weigh_inputs(self, x: Tensor) -> Tensor:
        """What the inputs add to all gates, for the whole sequence at once."""

    @abstractmethod
    def advance(self, weighed: Tensor, output: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The next output and cell state."""

    def _joined(self, parts: Sequence[Tensor]) -> Tensor:
        return self.b.apply("concat", *parts, axis=0)

    def _with_biases(self, sums: Tensor) -> Tensor:
        normalized = {gate.gain is not None for gate in self.gates.values()}
        require(len(normalized) == 1, "only some gates are layer-normalized")
        if True in normalized:
            return sums
        return self.b.add(sums, self._joined([gate.bias for gate in self.gates.values()]))

    def _by_gate(self, sums: Tensor) -> dict[str, Tensor]:
        sizes = [gate.bias.size for gate in self.gates.values()]
        return dict(zip(self.gates, split(self.b, sums, sizes, -1), strict=True))


class FloatCell(Cell):
    """Its weights may be 8-bit, with dynamic range."""

    def weigh_inputs(self, x: Tensor) -> Tensor:
        return self._with_biases(self._weigh(x, [gate.weights for gate in self.gates.values()]))

    def advance(self, weighed: Tensor, output: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        b = self.b
        recurrent = self._weigh(output, [gate.recurrent for gate in self.gates.values()])
        sums = self._by_gate(b.add(recurrent, weighed))
        forget = b.sigmoid(self._gate("forget", sums, state))
        admit = b.sigmoid(self._gate("input", sums, state)) if "input" in sums else b.sub(1, forget)
        update = self._activate(self._gate("cell", sums, state))
        state = self._clip(b.add(b.mul(forget, state), b.mul(admit, update)), "CellClip")
        output = b.mul(b.sigmoid(self._gate("output", sums, state)), self._activate(state))
        if self.projection is None:
            return output, state
        output = self._weigh(output, [self.projection])
        output = output if self.projection_bias is None else b.add(output, self.projection_bias)
        return self._clip(output, "ProjClip"), state

    def _weigh(self, x: Tensor, matrices: list[Tensor]) -> Tensor:
        product, weights = matrix_product(self.b, transposed=True), self._joined(matrices)
        if not is_dynamic_range(x, weights):
            return product(x, weights, None)
        scales = np.concatenate([np.broadcast_to(channel_scales(m, 0), m.shape[:1]) for m in matrices])
        asymmetric = self.op.options["AsymmetricQuantizeInputs"]
        return dynamic_range_product(self.b, product, x, weights, scales, [-1], asymmetric)

    def _gate(self, name: str, sums: dict[str, Tensor], state: Tensor) -> Tensor:
        b, gate, total = self.b, self.gates[name], sums[name]
        if gate.peephole is not None:
            peephole = gate.peephole
            if is_dynamic_range(state, peephole):
                signed = b.cast(b.cast(peephole, dtype=np.int8), dtype=state.dtype)
                peephole = b.mul(signed, scale32_of(peephole.info))
            total = b.add(total, b.mul(state, peephole))
        if gate.gain is None:
            return total
        return b.add(b.mul(b.layer_norm(total, epsilon=1e-8), gate.gain), gate.bias)

    def _activate(self, x: Tensor) -> Tensor:
        if self.op.options["FusedActivationFunction"] == ActivationFunctionType.TANH:
            return self.b.tanh(x)
        return activate(self.b, self.op, x)

    def _clip(self, x: Tensor, option: str) -> Tensor:
        limit = self.op.options[option]
        return clamp(self.b, x, -limit, limit) if limit > 0 else x


class IntegerCell(Cell):
    """int8 inputs, weights and outputs. Gates and the cell state have 16 bits, and are held in int32."""

    def weigh_inputs(self, x: Tensor) -> Tensor:
        require(len(self.op.intermediates) == 5, "an integer LSTM needs five intermediate tensors")
        matrices = [gate.weights for gate in self.gates.values()]
        sums = self._with_biases(self._weigh(centred(self.b, x, np.int16), matrices))
        return saturate(self.b, self._to_gate_scales(sums, x, matrices), 16)

    def advance(self, weighed: Tensor, output: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        b, matrices = self.b, [gate.recurrent for gate in self.gates.values()]
        recurrent = self._to_gate_scales(
            self._weigh(centred(b, output, np.int16), matrices), output, matrices
        )
        sums = self._by_gate(saturate(b, b.add(recurrent, weighed), 16))
        power = tables.power_of_two(scale32_of(state.info))
        if power is None or not -15 <= power <= -9:
            raise ModelError("the cell state's scale must be a power of two from 2**-15 to 2**-9")

        def gate(name: str, state: Tensor) -> Tensor:
            total = self._gate(self.gates[name], sums[name], state, power)
            return b.gather(_tanh_table(3) if name == "cell" else _logistic_table(), total)

        cell = b.cast(state, dtype=np.int32)
        forget = gate("forget", cell)
        admit = gate("input", cell) if "input" in sums else b.sub(32767, forget)
        kept = b.rounding_shift(b.mul(forget, cell), 15)
        cell = b.add(kept, b.rounding_shift(b.mul(admit, gate("cell", cell)), 30 + power))
        cell = self._clip(saturate(b, cell, 16), "CellClip", state.info)
        hidden = b.mul(gate("output", cell), b.gather(_tanh_table(15 + power), cell))
        return self._output(hidden, output.info), label(b, cell, state.info)

    def _weigh(self, steps: Tensor, matrices: list[Tensor]) -> Tensor:
        return matrix_product(self.b, transposed=True)(steps, self._joined(matrices), None)

    def _gate_scale(self, gate: Gate) -> np.float32:
        return np.float32(2**-12) if gate.gain is None else scale32_of(self.op.intermediates[gate.number])

    def _to_gate_scales(self, sums: Tensor, x: Tensor, matrices: list[Tensor]) -> Tensor:
        factors = [
            np.full(matrix.shape[0], scale32_of(matrix.info) * scale32_of(x.info) / self._gate_scale(gate))
            for matrix, gate in zip(matrices, self.gates.values(), strict=True)
        ]
        return rescale(self.b, sums, multiplier(np.concatenate(factors)))

    def _gate(self, gate: Gate, total: Tensor, cell: Tensor, power: int) -> Tensor:
        b = self.b
        if gate.peephole is not None:
            factor = multiplier(scale32_of(gate.peephole.info) * 2.0**power / self._gate_scale(gate))
            seen = rescale(b, b.mul(cell, b.cast(gate.peephole, dtype=np.int32)), factor)
            total = saturate(b, b.add(total, seen), 16)
        return total if gate.gain is None else self._layer_norm(total, gate.gain, gate.bias)

    def _layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        """The mean and the normalized values have 10 fractional bits."""
        b, count, wide = self.b, x.shape[-1], self.b.cast(x, dtype=np.int64)
        mean = b.div(b.shift_left(b.reduce_sum(wide, axes=[-1]), 10), count)
        squares = b.mul(b.reduce_sum(b.mul(wide, wide), axes=[-1]), (1 << 20) // count)
        variance = b.cast(b.div(b.sub(squares, b.mul(mean, mean)), 1 << 20), dtype=np.int32)
        variance = b.where(b.less(variance, 1), max(1, int(10000 * scale32_of(gain.info))), variance)
        deviation = b.sub(b.shift_left(x, 10), b.cast(mean, dtype=np.int32))
        normal = rescale_by(b, deviation, *inverse_sqrt(b, variance))
        y = b.add(b.mul(normal, b.cast(gain, dtype=np.int32)), bias)
        y = divide_rounding(b, y, np.array(1024, np.int32))
        return saturate(b, rescale(b, y, multiplier(scale32_of(gain.info) * 4096)), 16)

    def _output(self, hidden: Tensor, output: TensorInfo) -> Tensor:
        b, between = self.b, self.op.intermediates[4]
        steps = rescale(b, hidden, multiplier(np.float32(2**-30) / scale32_of(between)))
        if self.projection is None:
            return label(b, store(b, steps, TensorInfo((), np.int8, between.quantization)), output)
        # LiteRT clamps this value as if its zero point had the other sign.
        steps = clamp(b, steps, zero_of(between) - 128, zero_of(between) + 127)
        sums = self._weigh(b.cast(steps, dtype=np.int16), [self.projection])
        sums = sums if self.projection_bias is None else b.add(sums, self.projection_bias)
        factor = multiplier(scale32_of(self.projection.info) * scale32_of(between) / scale32_of(output))
        projected = store(b, rescale(b, sums, factor), output)
        return label(b, self._clip(projected, "ProjClip", self.op.output), output)

    def _clip(self, x: Tensor, option: str, info: TensorInfo) -> Tensor:
        steps = float(np.float32(self.op.options[option]) / scale32_of(info))
        limit = int(min(steps, np.iinfo(info.dtype).max)) if steps > 0 else 0
        return clamp(self.b, x, -limit, limit) if limit else x


def _every_int16() -> Array:
    return every_value(np.dtype(np.int16)).astype(np.int64)


@cache
def _logistic_table() -> Tensor:
    return constant(tables.gate_logistic(_every_int16()).astype(np.int32))


@cache
def _tanh_table(integer_bits: int) -> Tensor:
    return constant(tables.gate_tanh(_every_int16(), integer_bits).astype(np.int32))

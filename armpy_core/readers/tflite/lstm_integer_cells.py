"""One step of a quantized LSTM. Gates and the cell state have 16 bits, and are held in int32."""

from functools import cache
from typing import Any

import numpy as np

from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.ops.quantized import tables
from armpy_core.ops.quantized.fixed_point import (
    divide_rounding,
    inverse_sqrt,
    multiplier,
    rescale,
    rescale_by,
    saturate,
)
from armpy_core.ops.quantized.stored import centred, every_value, label, scale32_of, scale_of, store, zero_of
from armpy_core.ops.registry import require
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.tflite.lstm_cells import Cell, Gate
from armpy_core.readers.tflite.matmul import matrix_product


class _IntegerCell(Cell):
    def _weigh(self, steps: Tensor, matrices: list[Tensor], dtype: np.dtype[Any] | None = None) -> Tensor:
        return matrix_product(self.b, transposed=True)(steps, self._joined(matrices), dtype)

    def _clip(self, x: Tensor, option: str, info: TensorInfo) -> Tensor:
        steps = float(np.float32(self.op.options[option]) / scale32_of(info))
        limit = int(min(steps, np.iinfo(info.dtype).max)) if steps > 0 else 0
        return clamp(self.b, x, -limit, limit) if limit else x


class Int8Cell(_IntegerCell):
    """int8 inputs, weights and outputs."""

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
        power = _cell_power(state)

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


class Int16Cell(_IntegerCell):
    """int16 inputs and outputs, with int8 weights. Only TFLite Micro has such a kernel."""

    def weigh_inputs(self, x: Tensor) -> Tensor:
        gates = self.gates.values()
        if self.projection or len(gates) < 4 or any(gate.peephole or gate.gain for gate in gates):
            raise UnsupportedError(
                "an int16 LSTM with coupled gates, peepholes, a projection or normalization"
            )
        return self._gate_sums(
            x, [gate.weights for gate in gates], self._joined([gate.bias for gate in gates])
        )

    def advance(self, weighed: Tensor, output: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        b, power = self.b, _cell_power(state)
        recurrent = self._gate_sums(output, [gate.recurrent for gate in self.gates.values()])
        sums = self._by_gate(saturate(b, b.add(recurrent, weighed), 16))
        admit, forget, release = (
            b.gather(_fine_logistic_table(), sums[name]) for name in ("input", "forget", "output")
        )

        def product(x: Tensor, y: Tensor, factor: float) -> Tensor:
            return saturate(b, rescale(b, b.mul(x, y), multiplier(factor)), 16)

        kept = product(forget, b.cast(state, dtype=np.int32), 2**-15)
        added = product(admit, b.gather(_fine_tanh_table(-12), sums["cell"]), 2**-30 / scale_of(state.info))
        cell = self._clip(saturate(b, b.add(kept, added), 16), "CellClip", state.info)
        hidden = product(release, b.gather(_fine_tanh_table(power), cell), 2**-30 / scale_of(output.info))
        return store(b, hidden, output.info), label(b, cell, state.info)

    def _gate_sums(self, x: Tensor, matrices: list[Tensor], bias: Tensor | None = None) -> Tensor:
        """With 12 fractional bits."""
        b, sums = self.b, self._weigh(centred(self.b, x, np.int16), matrices, np.dtype(np.int64))
        sums = sums if bias is None else b.add(sums, b.cast(bias, dtype=np.int64))
        factors = [np.full(m.shape[0], scale32_of(m.info) * scale32_of(x.info) * 4096) for m in matrices]
        return saturate(b, rescale(b, sums, multiplier(np.concatenate(factors))), 16)


def _cell_power(state: Tensor) -> int:
    power = tables.power_of_two(scale32_of(state.info))
    if power is None or not -15 <= power <= -9:
        raise ModelError("the cell state's scale must be a power of two from 2**-15 to 2**-9")
    return power


def _every_int16() -> Array:
    return every_value(np.dtype(np.int16)).astype(np.int64)


@cache
def _logistic_table() -> Tensor:
    return constant(tables.gate_logistic(_every_int16()).astype(np.int32))


@cache
def _tanh_table(integer_bits: int) -> Tensor:
    return constant(tables.gate_tanh(_every_int16(), integer_bits).astype(np.int32))


@cache
def _fine_logistic_table() -> Tensor:
    return constant(tables.logistic_int16(_every_int16(), 2**-12).astype(np.int32))


@cache
def _fine_tanh_table(power: int) -> Tensor:
    return constant(tables.tanh_int16(_every_int16(), 2.0**power).astype(np.int32))

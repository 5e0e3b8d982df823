"""One step of an LSTM. The weights of all gates are multiplied as one matrix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from armpy_core.graph import Tensor
from armpy_core.ops import GraphBuilder
from armpy_core.ops.registry import require
from armpy_core.readers.shared.arithmetic import clamp
from armpy_core.readers.shared.indexing import split
from armpy_core.readers.tflite.operator import Operator
from armpy_core.readers.tflite.recurrent import activation, as_floats, weigh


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
        return self._with_biases(weigh(self.b, self.op, x, [gate.weights for gate in self.gates.values()]))

    def advance(self, weighed: Tensor, output: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        b = self.b
        recurrent = weigh(b, self.op, output, [gate.recurrent for gate in self.gates.values()])
        sums = self._by_gate(b.add(recurrent, weighed))
        forget = b.sigmoid(self._gate("forget", sums, state))
        admit = b.sigmoid(self._gate("input", sums, state)) if "input" in sums else b.sub(1, forget)
        update = activation(b, self.op, self._gate("cell", sums, state))
        state = self._clip(b.add(b.mul(forget, state), b.mul(admit, update)), "CellClip")
        output = b.mul(b.sigmoid(self._gate("output", sums, state)), activation(b, self.op, state))
        if self.projection is None:
            return output, state
        output = weigh(b, self.op, output, [self.projection])
        output = output if self.projection_bias is None else b.add(output, self.projection_bias)
        return self._clip(output, "ProjClip"), state

    def _gate(self, name: str, sums: dict[str, Tensor], state: Tensor) -> Tensor:
        b, gate, total = self.b, self.gates[name], sums[name]
        if gate.peephole is not None:
            total = b.add(total, b.mul(state, as_floats(b, gate.peephole)))
        if gate.gain is None:
            return total
        return b.add(b.mul(b.layer_norm(total, epsilon=1e-8), gate.gain), gate.bias)

    def _clip(self, x: Tensor, option: str) -> Tensor:
        limit = self.op.options[option]
        return clamp(self.b, x, -limit, limit) if limit > 0 else x

"""Takes apart the result of a recurrent operator."""

from armpy_core.graph import Tensor
from armpy_core.ops import GraphBuilder


def outputs_and_states(b: GraphBuilder, rows: Tensor, steps: int) -> list[Tensor]:
    """[steps, batch, directions, units], and then each last state without the first axis."""
    state_shape = rows.shape[1:]
    states = [
        b.reshape(b.slice(rows, starts=(steps + i, 0, 0, 0), shape=(1, *state_shape)), shape=state_shape)
        for i in range(rows.shape[0] - steps)
    ]
    return [b.slice(rows, starts=(0, 0, 0, 0), shape=(steps, *state_shape)), *states]

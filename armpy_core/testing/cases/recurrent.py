"""Recurrent layers. Their weights are small, so that the error allowed in one step fades in the next."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from armpy_core.testing.cases.draft import FLOATS, Case, Data, between, exactly, single

# The number of gates and of states, and the rows of the optional float input.
_LAYERS = {"rnn": (1, 1, 0), "gru": (3, 1, 1), "lstm": (4, 2, 3)}
_FORMS: list[tuple[str, str, dict[str, Any]]] = [
    ("rnn", "", {}),
    ("gru", "", {}),
    ("gru", "linear-before-reset", {"linear_before_reset": True}),
    ("lstm", "", {}),
]
_BOTH_WAYS = (False, True)
_UNUSUAL = [
    [("hard_sigmoid", 0.2, 0.5), ("softsign", 0, 0), ("relu", 0, 0)],
    [("sigmoid", 0, 0), ("softplus", 0, 0), ("scaled_tanh", 0.8, 0.6)],
    [("affine", 0.1, 0.5), ("leaky_relu", 0.3, 0), ("elu", 0.7, 0)],
    [("sigmoid", 0, 0), ("thresholded_relu", 0.25, 0), ("tanh", 0, 0)],
]


def cases() -> Iterator[Case]:
    for op, label, attrs in _FORMS:
        yield _layer(op, 1, 1, 32, label=label, **attrs)
        yield _layer(op, 9, 5, 19, label=label, complete=True, reverse=_BOTH_WAYS, clip=1.5, **attrs)
        yield _layer(op, 4, 2, 1, label=label, constant=False, reverse=[True], **attrs)
    for dtype in FLOATS[1:]:
        yield _layer("lstm", 3, 2, 12, dtype, complete=True)
        yield _layer("gru", 3, 2, 12, dtype, constant=False)
    yield _layer("lstm", 5, 3, 21, constant=False, reverse=_BOTH_WAYS)
    yield _layer("lstm", 5, 1, 16, label="coupled", input_forget=True, cell_clip=0.4)
    yield _layer("rnn", 60, 1, 8)
    for i in (0, 2):
        yield _layer(
            "lstm", 3, 1, 8, label=f"unusual{i}", reverse=_BOTH_WAYS, activations=_UNUSUAL[i : i + 2]
        )
    # Too large for one core or one work-group to take alone.
    yield _layer("lstm", 3, 1, 370)
    yield _layer("gru", 3, 5, 420)


def _layer(
    op: str,
    steps: int,
    batch: int,
    units: int,
    dtype: str = "float32",
    constant: bool = True,
    complete: bool = False,
    **attrs: Any,
) -> Case:
    """A `complete` one has all optional inputs."""
    gates, states, extra_rows = _LAYERS[op]
    directions, size = len(attrs.get("reverse", [False])), 1 / max(units, 2)
    operands = [
        Data((steps, batch, directions, gates * units), dtype),
        Data((directions, units, gates * units), dtype, between(-size, size), constant),
        *[Data((batch, directions, units), dtype, between(-1, 1))] * states,
    ]
    if complete:
        operands += [Data((directions, extra_rows * units), dtype, between(-0.5, 0.5), True)] * bool(
            extra_rows
        )
        operands += [Data((batch,), "int32", exactly(np.resize([steps, 2, 0, 1, steps - 1], batch)))]
    return single(op, *operands, **attrs)

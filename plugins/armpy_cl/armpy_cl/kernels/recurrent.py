"""rnn, gru and lstm: a work-group takes a few sequences through all their steps."""

from functools import partial

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch, Packed
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import CType, ctype
from armpy_cl.kernels import maps
from armpy_cl.target import Target, ceil_div, ceil_power_of_two, floor_power_of_two
from armpy_core import TensorInfo
from armpy_core.backend import Array, Node, Tensor

GATES = {"rnn": 1, "gru": 3, "lstm": 4}

# With more weights than this, a step takes one compute unit longer than a launch that spreads it over all.
_MOST_CPU_BYTES = 2 << 20
_MOST_GPU_BYTES = 1 << 20
# The multiplications of one compute unit in one launch, which keeps a slow GPU far from its watchdog.
_PRODUCTS_PER_ROUND = 1 << 24
_PRODUCTS_PER_BARRIER = 1 << 12
_MOST_ROWS = 4
_SPREAD_WIDTH = 32


def plan(region: Region, target: Target) -> list[Launch]:
    node, cpu = region.anchor, target.cpu_schedule
    x, weights = node.inputs[:2]
    (steps, batch, directions, _), units, gates = x.shape, weights.shape[1], GATES[node.op]
    t = ctype(x.dtype, target.lanes(units, x.dtype) if cpu else 1)
    spread = gates * units * units * t.held.itemsize > (_MOST_CPU_BYTES if cpu else _MOST_GPU_BYTES)
    tile_rows = 1 if batch == 1 or not (cpu or spread) else _MOST_ROWS
    if cpu:
        tile_rows = min(tile_rows, max((target.vector_registers - 1) // (gates + 1), 1))
        threads, width = 1, t.lanes
    else:
        fitting = floor_power_of_two(target.local_bytes // (tile_rows * gates * t.held.itemsize))
        threads = min(target.group_size(256 if units > 32 else 64), fitting)
        width = min(threads, _SPREAD_WIDTH if spread else max(ceil_power_of_two(units), 8))
    panels = ceil_div(units, width)
    panels_per_group = panels if not spread else ceil_div(panels, 2 * target.compute_units) if cpu else 1
    blocks = ceil_div(panels, panels_per_group)
    groups = blocks * directions * ceil_div(batch, tile_rows)

    stages = 2 if node.op == "gru" and not node.attrs["linear_before_reset"] else 1
    if spread:
        phases_per_round, rounds = 1, 1 + steps * stages
    elif cpu:
        phases_per_round, rounds = steps * stages, 1
    else:
        products = (gates * units * units + _PRODUCTS_PER_BARRIER) * ceil_div(groups, target.compute_units)
        phases_per_round = ceil_div(_PRODUCTS_PER_ROUND, products)
        rounds = ceil_div(steps * stages, phases_per_round)

    kernel, launches = Kernel(region), []
    kernel.sizes(steps=steps, batch=batch, directions=directions, units=units, panels=panels, blocks=blocks)
    kernel.sizes(
        panels_per_group=panels_per_group, phases_per_round=phases_per_round, idle_rounds=int(spread)
    )
    kernel.sizes(reversed_directions=sum(flag << i for i, flag in enumerate(node.attrs["reverse"])))
    if weights.is_constant:
        kernel.pointer("weights", Packed(weights, t.held, ("gates", width, cpu), partial(_pack, width, cpu)))
    else:
        launches += [maps.launch(region, weights, target)] if weights in region.producers else []
        kernel.pointer("weights", weights)
    planes = 4 if node.op == "lstm" or stages == 2 else 2
    kernel.pointer("state", Tensor(TensorInfo((planes, batch, directions, units), t.held)), writable=True)
    settings = _define_operands(kernel, region, t) | _define_activations(kernel, node, t)
    settings |= {"op": node.op, "gates": gates, "stages": stages, "packed": weights.is_constant}
    settings |= {"cpu": cpu, "threads": threads, "width": width, "tile_rows": tile_rows}
    return [
        *launches,
        kernel.launch("recurrent", (groups,), threads, t=t, **settings)._replace(rounds=rounds),
    ]


def _define_operands(kernel: Kernel, region: Region, t: CType) -> dict[str, object]:
    node = region.anchor
    x, _, *rest = node.inputs
    rows, batch, directions, units = node.output.shape
    state = {"row": batch, "direction": directions, "unit": units}
    by_gate = {"direction": directions, "gate": GATES[node.op], "unit": units}
    kernel.reader("driven", x, {"time": x.shape[0], "row": batch, **by_gate}, t.lanes)
    for name in ("first_h", "first_cell")[: 1 + (node.op == "lstm")]:
        kernel.reader(name, rest.pop(0), state, t.lanes)
    has_lengths = bool(rest) and rest[-1].dtype.kind == "i"
    if has_lengths:
        kernel.reader("length_of", rest.pop(), {"row": batch}, 1)
    for extra in rest:
        kernel.reader("extra", extra, by_gate | {"gate": extra.shape[1] // units}, t.lanes)
    kernel.writer("finish", node.output, region.output, {"time": rows, **state}, t.lanes)
    return {"has_lengths": has_lengths, "has_extra": bool(rest)}


def _define_activations(kernel: Kernel, node: Node, t: CType) -> dict[str, object]:
    """The setting `activations` has, for each place in a step, the function of each direction or of all."""
    kernel.helper("sigmoid", t)
    kernel.helper("tanh", t)
    places = []
    for place, functions in enumerate(zip(*node.attrs["activations"], strict=True)):
        distinct = functions[:1] if len(set(functions)) == 1 else functions
        places.append(tuple(name for name, *_ in distinct))
        for direction, (name, *parameters) in enumerate(distinct):
            if name not in ("sigmoid", "tanh"):
                for word, value in zip(("alpha", "beta"), parameters, strict=True):
                    kernel.scalar(np.array(value, t.held), f"{word}_{place}_{direction}")
    limits = tuple(name for name in ("clip", "cell_clip") if node.attrs.get(name) is not None)
    for name in limits:
        kernel.scalar(np.array(node.attrs[name], t.held), name)
    return {"activations": tuple(places), "limits": limits, "coupled": node.attrs.get("input_forget", False)}


def _pack(width: int, overlapping: bool, value: Array) -> Array:
    """[direction, panel, k, gate, unit of the panel]. A ragged last panel overlaps the one before it, or
    else repeats its last unit.
    """
    directions, units, _ = value.shape
    starts = np.arange(0, units, width)
    starts = np.minimum(starts, units - width) if overlapping else starts
    chosen = np.minimum(starts[:, None] + np.arange(width), units - 1)
    return value.reshape(directions, units, -1, units)[..., chosen].transpose(0, 3, 1, 2, 4)

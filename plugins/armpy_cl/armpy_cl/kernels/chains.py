"""Runs many small launches as one, step by step.

A kernel whose work-groups have one work-item needs no barrier, so it can be called as a function, once for
each of its groups. templates/chain.cl.j2 has one such function for each program, and reads the steps from
a table. Symbolic sizes in the table are arguments of a launch before it, which fills them in on a copy.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from armpy_cl.codegen.kernel import Launch, Memory, Packed, Source, Zeros
from armpy_cl.kernels import attention
from armpy_cl.sizes import is_fixed
from armpy_cl.target import Target, ceil_div, ceil_power_of_two
from armpy_core import GraphBuilder, TensorInfo
from armpy_core.backend import Array, Node, Tensor, typical_size

# The number of a buffer among the arguments, and an offset in bytes.
_Places: TypeAlias = dict[Hashable, tuple[int, int]]

# The first arguments: the table, the small constants, and the arena for what steps hand to each other.
_CONSTANTS, _ARENA = 1, 2
_ALIGNMENT = 128  # That of the widest vector.
# Each argument slows a launch, so small constants are copied into one. Larger ones stay shared.
_MOST_COPIED_BYTES = 16 << 10
_HEADER_INTS = 4
_COUNTER_INTS = 16  # Each has a line of the cache to itself.
# Their GPU kernels need local memory.
_IN_CPU_FORM = ("matmul", "conv2d", *attention.OPS, "rnn", "gru", "lstm")


@dataclass(frozen=True, eq=False, repr=False)
class Planned:
    """The steps that fusion has looked at. They need not be planned again for the same target."""

    target: Target
    steps: Sequence[Launch]


def threads_of(target: Target) -> int:
    return target.group_size(256)


def step_target(target: Target, op: str | None, workers: int) -> Target:
    """What a step is planned for. In the GPU schedule it makes many small groups, to share them out."""
    if workers > 1:
        return replace(target, largest_group=1)
    target = replace(target, largest_group=1, compute_units=threads_of(target), tuned={}, posed=None)
    if target.cpu_schedule:
        return target
    narrow = replace(target, vector_bytes=16, vector_registers=4, is_x86=False, passes_probe=lambda _: False)
    return replace(narrow, cpu_schedule=op in _IN_CPU_FORM, packings=None)


def plan(node: Node, steps: Sequence[Launch], target: Target) -> list[Launch]:
    steps, workers = through_reshapes(steps, node.attrs["chain"]), node.attrs["workers"]
    used = {_name_of(memory): memory for step in steps for memory in step.buffers}
    ends = {*node.inputs, *node.outputs}
    between = {x for x in used.values() if isinstance(x, Tensor) and not (x.is_constant or x in ends)}
    copied = {name: memory for name, memory in used.items() if _is_copied(memory)}
    own = {name: memory for name, memory in used.items() if name not in copied and name not in between}

    places: _Places = {name: (i, 0) for i, name in enumerate(own, _ARENA + 1)}
    constants = _joined(copied.values(), places)
    # The arena starts with room for a copy of the table, and for each step's counters.
    table_ints = sum(_HEADER_INTS + 2 * len(step.buffers) + len(step.numbers) // 4 for step in steps) + 1
    counters_at, counters = _aligned(4 * table_ints) // 4, len(steps) * (1 + workers) * (workers > 1)
    nbytes = _place_in_arena(steps, between, places, _aligned(4 * (counters_at + counters * _COUNTER_INTS)))

    functions = {source: i for i, source in enumerate(dict.fromkeys(step.source for step in steps))}
    rows = [number for step in steps for number in _row(step, functions[step.source], places)]
    variables = {size: i for i, size in enumerate(dict.fromkeys(x for x in rows if not is_fixed(x)))}
    gaps = [number for at, x in enumerate(rows) if not is_fixed(x) for number in (at, variables[x])]
    table = GraphBuilder().constant([*(x if is_fixed(x) else 0 for x in rows), -1, *gaps, -1], np.int32)
    # Kept under the table, the copies are freed with the plan.
    pool = Packed(table, constants.dtype, ("chain", *copied), lambda _: constants)
    buffers = (table, pool, Tensor(TensorInfo((nbytes,), np.uint8)), *own.values())
    settings = {
        "members": tuple(functions),
        "buffers": len(buffers),
        "has_start": bool(variables or counters),
        "workers": workers,
        "counter_ints": _COUNTER_INTS,
        "threads": threads_of(target),
        "shorts": any(("shorts", True) in source.settings for source in functions),
    }
    source = Source("chain", tuple(settings.items()), (), (), (), (), ())
    whole = Launch(source, buffers, _bytes([counters_at] * (workers > 1)), (workers,), threads_of(target))
    if not settings["has_start"]:
        return [whole]
    # Rounded up, so that fewer programs serve.
    room = ceil_power_of_two(max(len(variables) + 2, 64))
    ints = (counters_at, counters, *variables)
    source = Source("chain_start", (("ints", room), ("counter_ints", _COUNTER_INTS)), (), (), (), (), ())
    numbers = _bytes(ints).ljust(4 * room, b"\0")
    return [Launch(source, (table, buffers[_ARENA]), numbers, (1,), 1, ints=ints), whole]


def arena_bytes(chain: Launch) -> int:
    arena = chain.buffers[_ARENA]
    assert isinstance(arena, Tensor)
    return arena.info.nbytes


def _bytes(ints: Iterable[int]) -> bytes:
    return np.array([*map(typical_size, ints)], np.int32).tobytes()


def through_reshapes(steps: Sequence[Launch], members: Sequence[Node]) -> list[Launch]:
    roots: dict[Memory, Memory] = {}
    for view in (member for member in members if member.op == "reshape"):
        roots[view.output] = roots.get(view.inputs[0], view.inputs[0])
    return [step._replace(buffers=tuple(roots.get(x, x) for x in step.buffers)) for step in steps]


def _is_copied(memory: Memory) -> bool:
    if isinstance(memory, Zeros):
        return is_fixed(memory.nbytes)
    tensor = memory.constant if isinstance(memory, Packed) else memory
    return tensor.is_constant and tensor.info.nbytes <= _MOST_COPIED_BYTES


def _name_of(memory: Memory) -> Hashable:
    """Equal for weights that are packed alike."""
    return memory[:3] if isinstance(memory, Packed) else memory


def _row(step: Launch, function: int, places: _Places) -> list[int]:
    operands = [number for memory in step.buffers for number in places[_name_of(memory)]]
    numbers, first = np.frombuffer(step.numbers, np.int32).tolist(), step.ints_at // 4
    numbers[first : first + len(step.ints)] = step.ints
    length = _HEADER_INTS + len(operands) + len(numbers)
    return [function, length, step.groups[0], math.prod(step.groups[1:]) * step.rounds, *operands, *numbers]


def _place_in_arena(steps: Sequence[Launch], between: set[Tensor], places: _Places, end: int) -> int:
    """Tensors of one size take turns in one place, which keeps the arena in the cache. Returns its size."""
    last_use = {x: i for i, step in enumerate(steps) for x in step.buffers if isinstance(x, Tensor)}
    free: dict[int, list[int]] = defaultdict(list)
    for i, step in enumerate(steps):
        tensors = dict.fromkeys(x for x in step.buffers if isinstance(x, Tensor) and x in between)
        for x in (x for x in tensors if x not in places):
            if not free[size := _aligned(x.info.nbytes)]:
                free[size].append(end)
                end += size
            places[x] = _ARENA, free[size].pop()
        for x in (x for x in tensors if last_use[x] == i):
            free[_aligned(x.info.nbytes)].append(places[x][1])
    return end


def _aligned(nbytes: int) -> int:
    return ceil_div(nbytes, _ALIGNMENT) * _ALIGNMENT


def _joined(constants: Iterable[Memory], places: _Places) -> Array:
    """Their bytes, which are never none."""
    joined = bytearray(_ALIGNMENT)
    for memory in constants:
        places[_name_of(memory)] = _CONSTANTS, len(joined)
        if isinstance(memory, Packed):
            joined += memory.pack(memory.constant.value).astype(memory.dtype).tobytes()
        else:
            joined += bytes(memory.nbytes) if isinstance(memory, Zeros) else memory.value.tobytes()
        joined += bytes(-len(joined) % _ALIGNMENT)
    return np.frombuffer(joined, np.uint8)

"""Runs many small launches as one, step by step.

A kernel whose work-groups have one work-item needs no barrier, so it can be called as a function, once for
each of its groups. templates/chain.cl.j2 has one such function for each program, and reads the steps from
a table. Symbolic sizes leave gaps in the table, and come as the launch's numbers.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from armpy_cl.codegen.kernel import Counters, Launch, Memory, Packed, Source, Zeros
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


def plan(node: Node, steps: Sequence[Launch], target: Target) -> Launch:
    steps, workers = through_reshapes(steps, node.attrs["members"]), node.attrs["workers"]
    used = {name_of(memory): memory for step in steps for memory in step.buffers}
    ends = {*node.inputs, *node.outputs}
    between = {x for x in used.values() if isinstance(x, Tensor) and not (x.is_constant or x in ends)}
    copied = {name: memory for name, memory in used.items() if _is_copied(memory)}
    own = {name: memory for name, memory in used.items() if name not in copied and name not in between}

    places: _Places = {name: (i, 0) for i, name in enumerate(own, _ARENA + 1)}
    constants = _joined(copied.values(), places)
    nbytes = _place_in_arena(steps, between, places)

    functions = {source: i for i, source in enumerate(dict.fromkeys(step.source for step in steps))}
    rows = [_row(step, functions[step.source], places) for step in steps]
    ints = [number for row in rows for number in row]
    variables = {size: i for i, size in enumerate(dict.fromkeys(x for x in ints if not is_fixed(x)))}
    gaps = [number for at, x in enumerate(ints) if not is_fixed(x) for number in (at, variables[x])]
    table = GraphBuilder().constant([*(x if is_fixed(x) else 0 for x in ints), -1, *gaps, -1], np.int32)
    # Kept under the table, the copies are freed with the plan.
    pool = Packed(table, constants.dtype, ("chain", *copied), lambda _: constants)
    counters = [Counters(4 * _COUNTER_INTS * (1 + len(steps) * (1 + workers)))] * (workers > 1)
    buffers = (table, pool, Tensor(TensorInfo((nbytes,), np.uint8)), *own.values(), *counters)
    numbers = (len(ints) + 1, *variables) if variables else ()
    room = ceil_power_of_two(max(len(numbers), 64)) if numbers else 0  # So that fewer programs serve.
    settings = {
        "members": tuple(functions),
        "buffers": len(buffers),
        "ints": room,
        "longest_step": max(map(len, rows)),
        "workers": workers,
        "counter_ints": _COUNTER_INTS,
        "threads": threads_of(target),
        "shorts": any(("shorts", True) in source.settings for source in functions),
    }
    source = Source("chain", tuple(settings.items()), (), (), (), (), ())
    data = np.array([*map(typical_size, numbers)], np.int32).tobytes().ljust(4 * room, b"\0")
    return Launch(source, buffers, data, (workers,), threads_of(target), ints=numbers)


def arena_bytes(chain: Launch) -> int:
    arena = chain.buffers[_ARENA]
    assert isinstance(arena, Tensor)
    return arena.info.nbytes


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


def name_of(memory: Memory) -> Hashable:
    """Equal for weights that are packed alike."""
    return memory[:3] if isinstance(memory, Packed) else memory


def numbers_of(step: Launch) -> list[int]:
    """Its struct as ints, with the symbolic ones in their places."""
    numbers: list[int] = np.frombuffer(step.numbers, np.int32).tolist()
    numbers[step.ints_at // 4 : step.ints_at // 4 + len(step.ints)] = step.ints
    return numbers


def _row(step: Launch, function: int, places: _Places) -> list[int]:
    operands = [number for memory in step.buffers for number in places[name_of(memory)]]
    numbers = numbers_of(step)
    length = _HEADER_INTS + len(operands) + len(numbers)
    return [function, length, step.groups[0], math.prod(step.groups[1:]) * step.rounds, *operands, *numbers]


def _place_in_arena(steps: Sequence[Launch], between: set[Tensor], places: _Places) -> int:
    """Tensors of one size take turns in one place, which keeps the arena in the cache. Returns its size."""
    last_use = {x: i for i, step in enumerate(steps) for x in step.buffers if isinstance(x, Tensor)}
    free: dict[int, list[int]] = defaultdict(list)
    end = _ALIGNMENT  # No buffer is empty.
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
        places[name_of(memory)] = _CONSTANTS, len(joined)
        if isinstance(memory, Packed):
            joined += memory.pack(memory.constant.value).astype(memory.dtype).tobytes()
        else:
            joined += bytes(memory.nbytes) if isinstance(memory, Zeros) else memory.value.tobytes()
        joined += bytes(-len(joined) % _ALIGNMENT)
    return np.frombuffer(joined, np.uint8)

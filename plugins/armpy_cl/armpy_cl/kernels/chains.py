"""Runs many small launches as one, which a single work-group takes step by step.

A kernel whose work-groups have one work-item needs no barrier, so it can be called as a function, once for
each of its groups. templates/chain.cl.j2 has one such function for each program, and reads the steps from
a table.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from armpy_cl.codegen.kernel import MOST_ARGUMENT_BYTES, Launch, Memory, Packed, Source, Zeros
from armpy_cl.target import Target, ceil_div
from armpy_core import GraphBuilder, TensorInfo
from armpy_core.backend import Array, Node, Tensor

# The table and the arena are the first two arguments.
_TABLE, _ARENA = 0, 1
MOST_OWN_BUFFERS = MOST_ARGUMENT_BYTES // 8 - 2

_ALIGNMENT = 128  # That of the widest vector.
# Each argument slows a launch, so small constants are copied behind the table. Larger ones stay shared.
_MOST_COPIED_BYTES = 16 << 10
_HEADER_INTS = 4
# Their GPU kernels need local memory.
_IN_CPU_FORM = ("matmul", "conv2d", "attention", "rnn", "gru", "lstm")


def threads_of(target: Target) -> int:
    return target.group_size(256)


def step_target(target: Target, op: str | None) -> Target:
    """What a step is planned for. In the GPU schedule it makes many small groups, to share them out."""
    target = replace(target, largest_group=1, compute_units=threads_of(target), tuned={}, posed=None)
    if target.cpu_schedule:
        return target
    narrow = replace(target, vector_bytes=16, vector_registers=4, is_x86=False, matrix_units=False)
    return replace(narrow, cpu_schedule=op in _IN_CPU_FORM)


def own_buffers(used: Iterable[Memory], ends: Collection[Tensor]) -> dict[Hashable, Memory]:
    """What a chain with these inputs and outputs needs an argument for."""
    return {
        _name_of(memory): memory
        for memory in used
        if not _is_copied(memory) and (not isinstance(memory, Tensor) or memory.is_constant or memory in ends)
    }


def plan(node: Node, steps: Sequence[Launch], target: Target) -> Launch:
    roots: dict[Memory, Memory] = {}
    for view in (member for member in node.attrs["chain"] if member.op == "reshape"):
        roots[view.output] = roots.get(view.inputs[0], view.inputs[0])
    steps = [step._replace(buffers=tuple(roots.get(x, x) for x in step.buffers)) for step in steps]
    used = {_name_of(memory): memory for step in steps for memory in step.buffers}
    own = own_buffers(used.values(), {*node.inputs, *node.outputs})
    copied = {name: memory for name, memory in used.items() if _is_copied(memory)}
    between = {x for x in used.values() if isinstance(x, Tensor) and not (x in own or x in copied)}

    places = {name: (i, 0) for i, name in enumerate(own, _ARENA + 1)}
    arena_bytes = _place_in_arena(steps, between, places)
    table_bytes = sum(4 * _HEADER_INTS + 8 * len(step.buffers) + len(step.numbers) for step in steps) + 4
    contents, offset = [], _aligned(table_bytes)
    for name, memory in copied.items():
        contents.append(_bytes_of(memory))
        places[name] = _TABLE, offset
        offset += _aligned(len(contents[-1]))

    functions = {source: i for i, source in enumerate(dict.fromkeys(step.source for step in steps))}
    rows = [_row(step, functions[step.source], places) for step in steps]
    table = GraphBuilder().constant(np.frombuffer(b"".join(rows) + np.int32(-1).tobytes(), np.uint8))
    buffers = (
        Packed(table, table.dtype, ("chain", *copied), partial(_followed_by, contents)),
        Tensor(TensorInfo((max(arena_bytes, 1),), np.uint8)),
        *own.values(),
    )
    settings = {
        "members": tuple(functions),
        "buffers": len(buffers),
        "threads": threads_of(target),
        "shorts": any(("shorts", True) in source.settings for source in functions),
    }
    source = Source("chain", tuple(settings.items()), (), (), (), (), ())
    return Launch(source, buffers, b"", (1,), threads_of(target))


def _is_copied(memory: Memory) -> bool:
    if isinstance(memory, Zeros):
        return True
    tensor = memory.constant if isinstance(memory, Packed) else memory
    return tensor.is_constant and tensor.info.nbytes <= _MOST_COPIED_BYTES


def _name_of(memory: Memory) -> Hashable:
    """Equal for weights that are packed alike."""
    return memory[:3] if isinstance(memory, Packed) else memory


def _row(step: Launch, function: int, places: dict[Hashable, tuple[int, int]]) -> bytes:
    operands = [number for memory in step.buffers for number in places[_name_of(memory)]]
    ints = _HEADER_INTS + len(operands) + len(step.numbers) // 4
    header = [function, ints, step.groups[0], math.prod(step.groups[1:])]
    return np.array(header + operands, np.int32).tobytes() + step.numbers


def _place_in_arena(
    steps: Sequence[Launch], between: set[Tensor], places: dict[Hashable, tuple[int, int]]
) -> int:
    """Tensors of one size take turns in one place, which keeps the arena in the cache. Returns its size."""
    last_use = {x: i for i, step in enumerate(steps) for x in step.buffers if isinstance(x, Tensor)}
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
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


def _bytes_of(memory: Memory) -> bytes:
    if isinstance(memory, Zeros):
        return bytes(memory.nbytes)
    if isinstance(memory, Packed):
        return np.asarray(memory.pack(memory.constant.value)).astype(memory.dtype).tobytes()
    return memory.value.tobytes()


def _followed_by(contents: Sequence[bytes], table: Array) -> Array:
    parts = (part.ljust(_aligned(len(part)), b"\0") for part in (table.tobytes(), *contents))
    return np.frombuffer(b"".join(parts), np.uint8)

"""Runs a few of a GPU's kernels as one launch, in which each keeps its own work-groups.

At batch 1 the host takes about twice as long to launch a kernel as the GPU takes to run it.
"""

import math
from collections.abc import Sequence

import numpy as np

from armpy_cl.codegen.kernel import Counters, Image, Launch, Source
from armpy_cl.kernels.chains import name_of, numbers_of
from armpy_core.backend import same_size, typical_size

_COUNTER_INTS = 32  # Each has a line of the cache to itself.


def can_be_step(launch: Launch) -> bool:
    is_once = launch.is_optional or same_size(launch.rounds, 1)
    return is_once and len(launch.groups) <= 2 and not any(isinstance(x, Image) for x in launch.buffers)


def groups_of(step: Launch) -> tuple[int, int]:
    return step.groups[0], math.prod(step.groups[1:]) * step.rounds


def plan(steps: Sequence[Launch]) -> Launch:
    """No two tensors of the steps may share memory."""
    used = {name_of(memory): memory for step in steps for memory in step.buffers}
    places = {name: place for place, name in enumerate(used)}
    written = {
        name_of(memory)
        for step in steps
        for memory, (declared, _) in zip(step.buffers, step.source.pointers, strict=True)
        if "const" not in declared
    }
    functions = {source: i for i, source in enumerate(dict.fromkeys(step.source for step in steps))}
    threads = max(step.group_size for step in steps)
    settings = {
        "members": tuple(functions),
        "steps": tuple(
            (functions[step.source], step.group_size, tuple(places[name_of(x)] for x in step.buffers))
            for step in steps
        ),
        "written": tuple(name in written for name in used),
        "threads": threads,
        "counter_ints": _COUNTER_INTS,
    }
    ints = (*(n for step in steps for n in numbers_of(step)), *(n for step in steps for n in groups_of(step)))
    return Launch(
        Source("relay", tuple(settings.items()), (), (), (), (), ()),
        (*used.values(), Counters(4 * _COUNTER_INTS * len(steps))),
        np.array([*map(typical_size, ints)], np.int32).tobytes(),
        (sum(math.prod(groups_of(step)) for step in steps),),
        threads,
        ints=ints,
    )

"""Compiles a network ahead for the sizes that it will meet."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from armpy_core._progress import watching
from armpy_core.errors import InputError
from armpy_core.graph import Array
from armpy_core.runtime.network import Network, label_of_network, wait_for_compiler
from armpy_core.tools.samples import random_inputs

Ranges: TypeAlias = Mapping[str, int | range | Sequence[int | range]]

_MOST_RUNS = 4096


def prepare(
    network: Network,
    shapes: Ranges | None = None,
    given: Mapping[str, Array] | None = None,
) -> int:
    """Run the network on made-up inputs, so that later runs, and `save`, find all compiled.

    `shapes` and `given` are those of `random_inputs`, but any size may be a `range`. Kernels are chosen for
    capacities that double, so it runs the first and the last size between each two powers of two.
    Returns the number of runs.
    """
    # Inputs that have the same range on the same axis, such as ids and their mask, go through it together.
    axes: dict[str, list[tuple[int | str, Any]]] = {
        name: [*enumerate(shape)] if isinstance(shape, list | tuple) else [(name, shape)]
        for name, shape in (shapes or {}).items()
    }
    samples = {axis: _samples(axis[1]) for each in axes.values() for axis in each}
    total = math.prod(map(len, samples.values()))
    if total > _MOST_RUNS:
        raise InputError(f"these ranges need {total} runs, and {_MOST_RUNS} are the most: narrow them")
    with watching(label_of_network(network)):
        wait_for_compiler(network)
        for done, chosen in enumerate(itertools.product(*samples.values()), 1):
            sizes = dict(zip(samples, chosen, strict=True))
            inputs = random_inputs(network, {name: [sizes[x] for x in axes[name]] for name in axes}, given)
            if done < total:
                # A binding starts with no memory, as a new process does, and so chooses the same kernels.
                with network.bind(inputs) as binding:
                    binding.run()
            else:
                network.run(inputs)
    return total


def _samples(sizes: int | range) -> list[int]:
    if not isinstance(sizes, range):
        return [sizes]
    if not sizes or sizes.start < 0 or sizes.step < 0:
        raise InputError(f"a range of sizes must rise from 0 or more, and hold a size: not {sizes}")
    samples = {sizes[0], sizes[-1]}
    for power in (1 << n for n in range(sizes[-1].bit_length())):
        above = len(range(sizes.start, power + 1, sizes.step))
        samples.update(sizes[max(above - 1, 0) : above + 1])
    # Weights may be packed for the first size, and a choice for a tiny one suits no other.
    return sorted(samples, reverse=True)

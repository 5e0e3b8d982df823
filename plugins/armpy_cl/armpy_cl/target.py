"""What kernels are chosen for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from armpy_cl.codegen.types import ctype
from armpy_cl.profiles import PROFILES, Profile, fitted
from armpy_cl.sizes import is_fixed, is_multiple
from armpy_core import UnsupportedError
from armpy_core.backend import Tensor, derived_size

Choice = TypeVar("Choice", bound=NamedTuple)

_has_seven_bits: WeakKeyDictionary[Tensor, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class Target:
    """A device's limits, and the user's choices.

    The CPU schedule has wide vectors and one work-item to a group; the GPU schedule, many work-items,
    in the variants that its `profile` prefers.
    `tuned` has the parameters that `armpy tune` found, by the name of their problem.
    """

    cpu_schedule: bool
    vector_bytes: int
    vector_registers: int
    compute_units: int
    largest_group: int
    local_bytes: int
    is_x86: bool = False
    is_hopper: bool = False
    has_c_atomics: bool = False  # With them, work-groups can hand results to each other.
    has_vnni: Callable[[], bool] = lambda: False  # A probe, for which only integer products should pay.
    half_storage: bool = False
    half_arithmetic: bool = False  # It rounds more than the precision float16 allows by itself.
    profile: Profile = PROFILES["nvidia"]
    passes_probe: Callable[[str], bool] = lambda _: False
    without: frozenset[str] = frozenset()  # Features and variants that are turned off.
    largest_image: int = 0
    chains: bool = True
    winograd: bool = True
    largest_buffer: int = 1 << 31
    tuned: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    posed: dict[str, Sequence[Any]] | None = None  # If given, it collects the problems that come up.
    # If given, it remembers how each weight was first packed, so that the plans of a network share one copy.
    packings: MutableMapping[Tensor, dict[Hashable, Any]] | None = None

    def with_tuned(self, tuned: Mapping[str, Mapping[str, int]]) -> Target:
        return replace(self, tuned=tuned, profile=fitted(PROFILES[self.profile.name], tuned))

    def has(self, feature: str) -> bool:
        return feature not in self.without and self.passes_probe(feature)

    @property
    def matrix_units(self) -> bool:
        return self.has("matrix_units")

    def lanes(self, width: int, *dtypes: np.dtype[Any]) -> int:
        """How many neighbours of a row of `width` to compute at once.

        The CPU schedule ends a ragged row with a vector that overlaps the one before.
        """
        if not self.cpu_schedule:
            return 4 if is_multiple(width, 4) else 1
        widest = self.vector_bytes // max(ctype(dtype).held.itemsize for dtype in dtypes)
        if not is_fixed(width):
            return widest if width >= widest else 1
        return min(widest, floor_power_of_two(width))

    def choose(self, problem: str, candidates: Sequence[Choice]) -> Choice:
        """The tuned candidate, or else the first. Whatever a tuning file says, the result is one of these."""
        if not candidates:
            raise UnsupportedError(f"no tiling of it fits work-groups of {self.largest_group}")
        if self.posed is not None:
            self.posed[problem] = candidates
        tuned = self.tuned.get(problem)
        return (
            next((each for each in candidates if each._asdict() == tuned), candidates[0])
            if tuned
            else candidates[0]
        )

    def packing(self, weights: Tensor, kind: Hashable, wanted: Any = None) -> Any:
        """What was first `wanted` for these weights."""
        if self.packings is None or not weights.is_constant:
            return wanted
        known = self.packings.setdefault(weights, {})
        return known.get(kind) if wanted is None else known.setdefault(kind, wanted)

    def multiplies_shorts(self, data: Tensor, weights: Tensor, sums: np.dtype[Any], lanes: int) -> bool:
        """Whether to use x86's products of int16 pairs. A lone weight is paired with a zero."""
        fits = (
            data.dtype in (np.int16, np.uint8)
            and weights.is_constant
            and np.can_cast(weights.dtype, np.int16)
        )
        return self.is_x86 and self.cpu_schedule and fits and sums == np.int32 and lanes >= 4

    def multiplies_pairs_of_bytes(self, weights: Tensor) -> bool:
        """Whether AVX2's instruction for that is exact: its sums have 16 bits, so weights may have only 7."""
        if not (self.is_x86 and self.vector_bytes >= 32 and weights.dtype == np.int8 and weights.ndim == 2):
            return False
        if weights not in _has_seven_bits:
            value = weights.value
            _has_seven_bits[weights] = bool(value.min() >= -64 and value.max() <= 64)
        return _has_seven_bits[weights]

    def group_size(self, wanted: int) -> int:
        return 1 if self.cpu_schedule else min(wanted, floor_power_of_two(self.largest_group))


def floor_power_of_two(n: int) -> int:
    return 1 << (n.bit_length() - 1)


def ceil_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b) if is_fixed(b) else derived_size(ceil_div, a, b)

"""The table from which a family of kernels picks one way to compute a problem."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from armpy_cl.codegen.kernel import Launch
from armpy_cl.profiles import entry_of
from armpy_cl.target import Target
from armpy_core import UnsupportedError
from armpy_core.backend import Array

SUBGROUP = 16
DOT_FORMS = ("dot_khr", "dot_arm", "dot_qcom", "dot_amd")


class Named(Protocol):
    @property
    def name(self) -> str:
        """For tuning. Problems of similar sizes share it."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """What sums are held in."""


Problem = TypeVar("Problem", bound=Named)


class Pick(NamedTuple):
    variant: str


class Untunable(NamedTuple):
    """The parameters of a variant that has none."""


class Form(NamedTuple):
    """Of a kernel in registers. Each is a feature of the device, or is empty for plain OpenCL C."""

    weights: str = ""  # "images" or "subgroups". Attention's keys and values count as weights.
    arithmetic: str = ""  # "halves", or a form of dot product.

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(filter(None, self))

    @property
    def dots(self) -> bool:
        return self.arithmetic in DOT_FORMS

    @property
    def is_offset(self) -> bool:
        """These multiply signed bytes only, so the data is offset by 128."""
        return self.arithmetic in ("dot_arm", "dot_amd")


def pack_bytes(matrices: Callable[[Array], Array], width: int, is_offset: bool, value: Array) -> Array:
    """[z, k / 4, col] of four bytes each. A last row, where sums start, makes good the data's offset."""
    b = matrices(value)
    b = np.pad(b, ((0, 0), (0, 0), (0, width - b.shape[2])))
    words = np.ascontiguousarray(b.reshape(len(b), -1, 4, width).swapaxes(2, 3)).view(np.int32)[..., 0]
    return np.concatenate([words, 128 * b.sum(1, np.int32, keepdims=True)], 1) if is_offset else words


@dataclass(frozen=True)
class Variant(Generic[Problem]):
    name: str
    # The parameters that it can compute a problem with, as named tuples. None if it cannot at all.
    candidates: Callable[[Problem, Target], Sequence[Any]]
    plan: Callable[[Problem, Target, Any], list[Launch]]
    # An estimate for each candidate, in any unit. Without one, the candidates come cheapest first.
    costs: Callable[[Problem, Target], Callable[[Any], float]] | None = None
    # Features of device/features.py.
    needs: tuple[str, ...] = ()
    cpu_schedule: bool = False
    # For a variant that tuning files know from before they named variants: what follows the problem's name
    # in its entry. Such an entry also selects the variant.
    suffix: str | None = None
    # A tuning file names no variant where the profile's own won. So one that joined its family later must not
    # displace an older one whose parameters were tuned.
    is_newer: bool = False

    def entry(self, problem: Problem) -> str:
        return problem.name + (f" by {self.name}" if self.suffix is None else self.suffix)

    def is_selected_by_entry(self, problem: Problem, target: Target) -> bool:
        if self.suffix is None or not (tuned := target.tuned.get(self.entry(problem))):
            return False
        return any(each._asdict() == tuned for each in self.candidates(problem, target))


@dataclass(frozen=True)
class Family(Generic[Problem]):
    name: str
    variants: tuple[Variant[Problem], ...]

    def plan(self, problem: Problem, target: Target) -> list[Launch]:
        usable = self._usable(problem, target)
        if not (first := next(usable, None)):
            turned_off = f" without {', '.join(sorted(target.without))}" if target.without else ""
            raise UnsupportedError(f"no variant of it fits work-groups of {target.largest_group}{turned_off}")
        variant, candidates = first
        if target.posed is not None and (others := [Pick(other.name) for other, _ in usable]):
            target.posed[self._entry(problem, target)] = [Pick(variant.name), *others]
        if variant.costs:
            candidates = sorted(candidates, key=variant.costs(problem, target))
        parameters = target.choose(variant.entry(problem), candidates) if candidates[0] else candidates[0]
        return [each._replace(variant=variant.name) for each in variant.plan(problem, target, parameters)]

    def chosen(self, problem: Problem, target: Target) -> Variant[Problem] | None:
        return next((variant for variant, _ in self._usable(problem, target)), None)

    def kind(self, dtype: np.dtype[Any], target: Target) -> str:
        """The problems that one measurement of the variants speaks for."""
        numbers = "integers" if dtype.kind != "f" else "float16" if target.half_storage else "float32"
        # A measurement without it has no times for the variants in halves, which would then come last.
        in_halves = numbers == "float16" and target.half_arithmetic
        if in_halves and any("halves" in variant.needs for variant in self.variants):
            numbers += " with half arithmetic"
        return f"{self.name} of {numbers}"

    def preferred(self, dtype: np.dtype[Any], target: Target) -> list[Variant[Problem]]:
        """By the times measured on this device, and then by its profile. Nothing is probed."""
        listed = target.profile.variants.get(self.name, ())
        times = target.tuned.get(entry_of(target.profile, self.kind(dtype, target)))

        def rank(variant: Variant[Problem]) -> tuple[float, int]:
            time = times.get(variant.name) if isinstance(times, dict) else None
            place = listed.index(variant.name) if variant.name in listed else len(listed)
            return time if isinstance(time, int) else math.inf, place

        allowed = (each for each in self.variants if each.name not in target.without)
        return sorted((each for each in allowed if each.cpu_schedule == target.cpu_schedule), key=rank)

    def _usable(self, problem: Problem, target: Target) -> Iterator[tuple[Variant[Problem], Sequence[Any]]]:
        """The best first. It is lazy because a probe is a program."""
        variants = self.preferred(problem.dtype, target)
        if target.tuned and len(variants) > 1:
            picked = target.tuned.get(self._entry(problem, target))
            measured = [each for each in variants if each.entry(problem) in target.tuned]
            if not all(each.is_newer for each in measured):
                variants.sort(key=lambda each: each.is_newer and each not in measured)
            variants.sort(key=lambda each: not each.is_selected_by_entry(problem, target))
            variants.sort(key=lambda each: Pick(each.name)._asdict() != picked)
        for variant in variants:
            if (candidates := variant.candidates(problem, target)) and all(map(target.has, variant.needs)):
                yield variant, candidates

    def _entry(self, problem: Problem, target: Target) -> str:
        return f"variant of {problem.name}{' at precision float16' * target.half_storage}"

"""What each family of GPUs prefers, until `armpy tune` has measured the device itself."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Profile(NamedTuple):
    name: str
    # What marks a GPU of the family, in its vendor and name.
    pattern: str
    # The best first, by family of kernels. Others come last, where only tuning or a failure leads.
    variants: Mapping[str, tuple[str, ...]]
    # The most 32-bit sums that one work-item should hold.
    sums: int
    # Work-items in a group, and how many keep a compute unit busy.
    threads: int
    busy_items: int

    @property
    def is_short_of_registers(self) -> bool:
        """As Mali, which has 64 for a work-item."""
        return self.sums <= 16


_IN_REGISTERS = {"window": ("lines",), "attention": ("registers",), "block product": ("by_row", "registers")}

PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            "mali",
            r"\barm\b|mali|immortalis",
            {
                **_IN_REGISTERS,
                "product": ("dot_arm", "dot_khr", "halves_in_images", "halves", "images", "registers"),
                "window": ("dot_arm", "dot_khr", "halves_in_images", "halves", "lines"),
                "attention": ("halves", "registers"),
            },
            sums=16,
            threads=64,
            busy_items=512,
        ),
        Profile(
            "adreno",
            r"qualcomm|adreno",
            {
                **_IN_REGISTERS,
                "product": ("dot_khr", "dot_qcom", "halves_in_images", "halves", "images", "registers"),
                "window": ("dot_khr", "dot_qcom", "halves_in_images", "halves", "images", "lines"),
                "attention": ("halves", "registers"),
            },
            sums=32,
            threads=128,
            busy_items=1024,
        ),
        Profile(
            "intel",
            r"intel",
            {
                **_IN_REGISTERS,
                "product": ("dot_khr", "subgroups", "registers"),
                "window": ("dot_khr", "subgroups", "lines"),
                "attention": ("subgroups", "registers"),
            },
            sums=16,
            threads=64,
            busy_items=64,
        ),
        Profile(
            "amd",
            r"\bamd\b|advanced micro devices",
            {
                **_IN_REGISTERS,
                "product": ("dot_amd", "dot_khr", "registers"),
                "window": ("dot_amd", "dot_khr", "lines"),
            },
            sums=32,
            threads=128,
            busy_items=512,
        ),
        Profile(
            "nvidia",
            r"nvidia",
            {
                "product": ("warpgroups", "matrix_units", "split_floats", "tiles"),
                "window": ("unrolled",),
                "attention": ("warpgroups", "matrix_units", "split_floats", "tiles"),
            },
            sums=64,
            threads=128,
            busy_items=1024,
        ),
        Profile(
            "generic", r"", {**_IN_REGISTERS, "product": ("registers",)}, sums=16, threads=64, busy_items=512
        ),
    )
}

# What `armpy tune` tries in place of a profile's own numbers.
ALTERNATIVES = {"sums": (16, 32, 64), "threads": (32, 64, 128, 256), "busy_items": (64, 256, 512, 1024)}


def profile_of(gpu: str) -> Profile:
    return next(each for each in PROFILES.values() if re.search(each.pattern, gpu, re.IGNORECASE))


def entry_of(profile: Profile, kind: str = "numbers") -> str:
    """Where a tuning file has what was measured of a profile's numbers, or of the variants for a kind."""
    return f"profile {profile.name}: {kind}"


def fitted(profile: Profile, tuned: Mapping[str, object]) -> Profile:
    """Whatever a tuning file says, the numbers are among the alternatives."""
    found = tuned.get(entry_of(profile))
    for name, values in ALTERNATIVES.items():
        if isinstance(found, dict) and type(value := found.get(name)) is int and value in values:
            profile = profile._replace(**{name: value})  # type: ignore[arg-type]
    return profile

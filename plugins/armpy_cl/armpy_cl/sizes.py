"""Arithmetic on sizes that may be symbolic. A plain comparison would narrow the sizes that a plan serves."""

from armpy_core.backend import Size, derived_size, same_size, typical_size

# Tiles that suit one size are kept until an input is this many times larger or smaller.
_SPREAD = 4


def is_fixed(size: int) -> bool:
    return not isinstance(size, Size)


def is_multiple(size: int, of: int) -> bool:
    """Whether it is one in every run."""
    return same_size(size % of, 0)


def larger(a: int, b: int) -> int:
    return derived_size(max, a, b)


def smaller(a: int, b: int) -> int:
    return derived_size(min, a, b)


def roughly(size: int) -> int:
    """An int to choose tiles by. Far larger and far smaller inputs get plans of their own."""
    return typical_size(size, _SPREAD)

"""Polynomials with integer coefficients over numbered unknowns, in one canonical form."""

import math
from collections.abc import Iterable
from typing import TypeAlias

# The numbers of the unknowns that are multiplied, in order. () stands for 1.
Product: TypeAlias = tuple[int, ...]
# Each product with its coefficient, which is not 0. Those of the highest degree come first.
Terms: TypeAlias = tuple[tuple[Product, int], ...]


def collected(terms: Iterable[tuple[Product, int]]) -> Terms:
    sums: dict[Product, int] = {}
    for product, coefficient in terms:
        sums[product] = sums.get(product, 0) + coefficient
    return tuple(sorted((term for term in sums.items() if term[1]), key=lambda term: (-len(term[0]), term)))


def multiplied(a: Terms, b: Terms) -> Terms:
    if factor := _constant(b):
        return tuple([(product, coefficient * factor) for product, coefficient in a])
    return collected((tuple(sorted(p + q)), c * d) for p, c in a for q, d in b)


def exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    """None if long division leaves a remainder."""
    if by := _constant(divisor):
        is_exact = not any(coefficient % by for _, coefficient in dividend)
        return (
            tuple([(product, coefficient // by) for product, coefficient in dividend]) if is_exact else None
        )
    (leading, by), quotient = divisor[0], []
    while dividend:
        product, coefficient = dividend[0]
        if coefficient % by or any(product.count(each) < leading.count(each) for each in leading):
            return None
        rest = list(product)
        for each in leading:
            rest.remove(each)
        quotient.append((tuple(rest), coefficient // by))
        dividend = collected(dividend + multiplied(divisor, ((tuple(rest), -coefficient // by),)))
    return collected(quotient)


def _constant(terms: Terms) -> int:
    """0 unless it is a plain number. Most factors are, and they leave the order of the terms as it is."""
    return terms[0][1] if terms and not terms[0][0] else 0


def factored(terms: Terms) -> tuple[int, Terms, int]:
    """(scale, base, offset), where the base has no constant, no common factor and no leading minus."""
    offset = dict(terms).get((), 0)
    varying = [term for term in terms if term[0]]
    scale = math.gcd(*(coefficient for _, coefficient in varying)) * (1 if varying[0][1] > 0 else -1)
    return scale, tuple((product, coefficient // scale) for product, coefficient in varying), offset

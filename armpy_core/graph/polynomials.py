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
    return collected((tuple(sorted(p + q)), c * d) for p, c in a for q, d in b)


def exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    """None if long division leaves a remainder."""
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


def factored(terms: Terms) -> tuple[int, Terms, int]:
    """(scale, base, offset), where the base has no constant, no common factor and no leading minus."""
    offset = dict(terms).get((), 0)
    varying = [term for term in terms if term[0]]
    scale = math.gcd(*(coefficient for _, coefficient in varying)) * (1 if varying[0][1] > 0 else -1)
    return scale, tuple((product, coefficient // scale) for product, coefficient in varying), offset

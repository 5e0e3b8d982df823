"""A size that depends on a run's inputs, and stands wherever an int would.

It knows its value in the run that is being planned, and its formula. Arithmetic gives further formulas.
A comparison answers for that run and leaves a guard, so the plan serves only the sizes that agree.
Annotations call it `int`, but it is no subclass: `range` and NumPy would take its value unseen.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from armpy_core.graph.polynomials import Terms, collected, exact_quotient, factored, multiplied

# -1, 0 and 1 change what operators mean, so they are always plain ints.
LEAST_VARIABLE = 2
# So are the ends of int64, which stand for "no bound", and would overflow in formulas.
_LARGEST_VARIABLE = 1 << 61
_HUGE = 1 << 16


def _binary(
    plain: Callable[[Any, Any], Any], formula: Callable[..., Any] | None, swapped: bool = False
) -> Any:
    """A method of Size. Without a formula, or beside a float or an array, the size is pinned."""

    def method(size: Size, other: Any) -> Any:
        if type(other) is not int and isinstance(other, np.integer):
            other = int(other)
        if not (formula and (type(other) is int or isinstance(other, (Size, int)))):
            if not isinstance(other, int | float | Size | np.generic | np.ndarray):
                return NotImplemented
            return plain(other, int(size)) if swapped else plain(int(size), other)
        known = size._space.results
        key = (formula, other, size) if swapped else (formula, size, other)
        if (result := known.get(key)) is None:
            assert not isinstance(other, Size) or other._space is size._space, "sizes of two plans met"
            result = known[key] = formula(size._space, *key[1:])
        return result

    return method


def _terms(size: Any) -> Terms:
    return size._terms if isinstance(size, Size) else (((), int(size)),) if size else ()


def _add(space: SizeSpace, a: Any, b: Any) -> int:
    return space.size(collected(_terms(a) + _terms(b)))


def _subtract(space: SizeSpace, a: Any, b: Any) -> int:
    return _add(space, a, -1 * b)


def _multiply(space: SizeSpace, a: Any, b: Any) -> int:
    return space.size(multiplied(_terms(a), _terms(b)))


def _divide(space: SizeSpace, a: Any, b: Any) -> Any:
    if b < 0:
        return -a // -b
    if not b:
        raise ZeroDivisionError("integer division by zero")
    if (exact := exact_quotient(_terms(a), _terms(b))) is not None:
        return space.size(exact)
    if isinstance(b, Size):
        return space.unknown(operator.floordiv, (a, b))
    if a._terms[0][1] < 0:
        return -((b - 1 - a) // b)
    whole = space.size(collected((product, count // b) for product, count in a._terms))
    if not isinstance(rest := a - whole * b, Size):
        return whole
    # One spelling for each quotient, so that two ways to the same size meet.
    scale, base, offset = factored(rest._terms)
    common = math.gcd(scale, b)
    scale, offset, b = scale // common, offset // common, b // common
    inner = space.unknowns[base[0][0][0]]
    if (scale, len(base), len(base[0][0])) == (1, 1, 1) and inner.divisor:
        return whole + (inner.arguments[0] + offset * inner.divisor) // (inner.divisor * b)
    return whole + space.unknown(operator.floordiv, (scale * space.size(base) + offset, b))


def _remainder(space: SizeSpace, a: Any, b: Any) -> Any:
    return a - a // b * b


def _at_least(space: SizeSpace, a: Any, b: Any) -> bool:
    return space.is_at_least_zero(a - b)


def _above(space: SizeSpace, a: Any, b: Any) -> bool:
    return space.is_at_least_zero(a - b - 1)


def _equal(space: SizeSpace, a: Any, b: Any) -> bool:
    return space.is_zero(a - b)


class Size:
    """Supports + - * // % and comparisons. Any other use, such as `int(size)`, pins the plan to its value."""

    __slots__ = ("_planned", "_space", "_terms")
    __array_priority__ = 100  # NumPy's scalars leave arithmetic with a Size to it.

    def __init__(self, space: SizeSpace, terms: Terms, planned: int) -> None:
        self._space, self._terms, self._planned = space, terms, planned

    __add__ = __radd__ = _binary(operator.add, _add)
    __mul__ = __rmul__ = _binary(operator.mul, _multiply)
    __sub__, __rsub__ = (_binary(operator.sub, _subtract, swapped) for swapped in (False, True))
    __floordiv__, __rfloordiv__ = (_binary(operator.floordiv, _divide, swapped) for swapped in (False, True))
    __mod__, __rmod__ = (_binary(operator.mod, _remainder, swapped) for swapped in (False, True))
    __truediv__, __rtruediv__ = (_binary(operator.truediv, None, swapped) for swapped in (False, True))
    __pow__, __rpow__ = (_binary(operator.pow, None, swapped) for swapped in (False, True))
    __ge__, __le__ = (_binary(operator.ge, _at_least, swapped) for swapped in (False, True))
    __gt__, __lt__ = (_binary(operator.gt, _above, swapped) for swapped in (False, True))
    __eq__ = _binary(operator.eq, _equal)
    # A space has one object for each formula, so dictionaries tell sizes apart without a guard.
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self._space.is_zero(self - self._planned)
        return self._planned

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __repr__(self) -> str:
        # A model names the variables, and its text must not find a way into a kernel.
        return self._space.text(self, with_names=False)


class _Unknown(NamedTuple):
    """A variable, whose only argument is its name; or `function(*arguments)`."""

    function: Callable[..., Any] | None
    arguments: tuple[Any, ...]
    planned: int

    @property
    def divisor(self) -> int:
        """Of a quotient by a plain int. Otherwise 0."""
        is_quotient = self.function is operator.floordiv and isinstance(self.arguments[1], int)
        return self.arguments[1] if is_quotient else 0


class _Guard(NamedTuple):
    low: float
    high: float
    excluded: frozenset[int] = frozenset()


class SizeSpace:
    """The variables of one plan, all formulas over them, and the guards that say which values it serves."""

    def __init__(self) -> None:
        self.unknowns: list[_Unknown] = []
        self.guards: dict[Size, _Guard] = {}
        self.results: dict[tuple[Any, ...], Any] = {}
        self._numbers: dict[Hashable, int] = {}
        self._sizes: dict[Terms, Size] = {}
        self._equations: list[Size] = []
        self._solved: dict[int, int] = {}

    def variable(self, name: str, value: int) -> int:
        """The same one for the same name and value."""
        if not LEAST_VARIABLE <= abs(value) <= _LARGEST_VARIABLE:
            return value
        size: Any = self._unknown((name, value), None, (name,), value)
        bounds = (LEAST_VARIABLE, _LARGEST_VARIABLE) if value > 0 else (-_LARGEST_VARIABLE, -LEAST_VARIABLE)
        self.guards.setdefault(size, _Guard(*bounds))
        return size  # type: ignore[no-any-return]

    def unknown(self, function: Callable[..., Any], arguments: tuple[Any, ...], key: Hashable = None) -> int:
        """`function(*arguments)`. Functions with one `key` must do the same."""
        planned = int(function(*map(typical_size, arguments)))
        return self.simplest(self._unknown((key or function, arguments), function, arguments, planned))

    def size(self, terms: Terms) -> int:
        if not (terms and terms[0][0]):
            return terms[0][1] if terms else 0
        if terms not in self._sizes:
            planned = sum(c * math.prod(self.unknowns[i].planned for i in product) for product, c in terms)
            self._sizes[terms] = Size(self, terms, planned)
        return self._sizes[terms]  # type: ignore[return-value]

    def unplanned_size(self, terms: Terms) -> Size:
        """One whose unknowns come with `restore`, and whose value with `plan_for`."""
        return self._sizes.setdefault(terms, Size(self, terms, 0))

    def contents(self) -> tuple[Any, ...]:
        """The arguments of `restore`."""
        guards = {size: tuple(guard) for size, guard in self.guards.items()}
        return [tuple(each) for each in self.unknowns], guards, self._solved

    def restore(self, unknowns: list[Any], guards: dict[Size, Any], solved: dict[int, int]) -> None:
        self.unknowns, self._solved = [_Unknown(*each) for each in unknowns], solved
        self.guards = {size: _Guard(*guard) for size, guard in guards.items()}
        self._numbers = {each[:2]: number for number, each in enumerate(self.unknowns)}

    def plan_for(self, sizes: Sizes) -> bool:
        """Make these the sizes that are being planned. False if a formula makes no sense at them."""
        try:
            values = [sizes[self._alone(number)] for number in range(len(self.unknowns))]
        except Exception:
            return False
        self.unknowns = [x._replace(planned=value) for x, value in zip(self.unknowns, values, strict=True)]
        for size in list(self._sizes.values()):
            size._planned = sizes[size]
        return True

    def solve(self) -> bool:
        """Use the equalities that guards demand to get rid of unknowns. If any went, lowering again gives
        equal sizes one formula, and pinned ones none.
        """
        before = len(self._solved)
        while self._equations:
            terms = _terms(self.simplest(self._equations.pop(0)))
            used = [number for product, _ in terms for number in product]
            for product, count in sorted(terms, reverse=True):
                stands_alone = len(product) == 1 and used.count(product[0]) == 1
                if stands_alone and not any(c % count for _, c in terms):
                    others = [(other, -c // count) for other, c in terms if other != product]
                    self._solved[product[0]] = self.size(collected(others))
                    break
        self.results.clear()
        return len(self._solved) > before

    def simplest(self, size: Any) -> int:
        """`size` without the unknowns that `solve` got rid of."""
        if self._solved.keys().isdisjoint([number for product, _ in _terms(size) for number in product]):
            return self.size(_terms(size))

        def factor(number: int) -> int:
            return self.simplest(self._solved[number]) if number in self._solved else self._alone(number)

        return sum(count * math.prod(map(factor, product)) for product, count in _terms(size))

    def is_at_least_zero(self, size: Any) -> bool:
        holds = typical_size(size) >= 0
        if isinstance(size, Size):
            scale, base, offset = self._factored(size if holds else -1 - size)
            if scale > 0:
                self._narrow(base, low=-(offset // scale))
            else:
                self._narrow(base, high=offset // -scale)
        return holds

    def is_zero(self, size: Any) -> bool:
        holds = typical_size(size) == 0
        if isinstance(size, Size):
            scale, base, offset = self._factored(size)
            root, known = -offset // scale, self._known(base)
            if holds:
                self._narrow(base, root, root)
                self._equations.append(size)
            elif not offset % scale and known.low <= root <= known.high:
                self.guards[base] = known._replace(excluded=known.excluded | {root})
        return holds

    def keep_near(self, size: Size, spread: int) -> None:
        """Serve only values of the variables in `size` that are within a factor of those planned."""
        for number in {number for product, _ in size._terms for number in product}:
            function, arguments, planned = self.unknowns[number]
            for argument in sizes_in(arguments):
                self.keep_near(argument, spread)
            if function is None and planned > 0:
                self._narrow(self._alone(number), planned // spread, max(planned, 2 * spread) * spread)

    def admits(self, sizes: Sizes) -> bool:
        try:
            guards = self.guards.copy().items()
            return all(low <= sizes[x] <= high and sizes[x] not in holes for x, (low, high, holes) in guards)
        except Exception:  # A formula need make no sense at sizes that a later guard turns away.
            return False

    def describe(self) -> list[str]:
        """Each guard in words, but for those that only say how large a tensor may be."""
        lines = []
        for size, (low, high, excluded) in self.guards.copy().items():
            text = self.text(size)
            low, high = low if low > -_HUGE else -math.inf, high if high < _HUGE else math.inf
            if abs(size._planned) >= _HUGE or not (excluded or low > -math.inf or high < math.inf):
                continue
            bounds = f"{low} <= " * (low > -math.inf) + text + f" <= {high}" * (high < math.inf)
            holes = ", ".join(str(value) for value in sorted(excluded) if low <= value <= high)
            lines.append(f"{text} = {low}" if low == high else bounds + f", but not {holes}" * bool(holes))
        return lines

    def text(self, size: Any, with_names: bool = True) -> str:
        def factor(number: int) -> str:
            function, arguments, _ = self.unknowns[number]
            if function is None:
                return arguments[0] if with_names else f"s{number}"
            texts = [self.text(x, with_names) if isinstance(x, Size) else str(x) for x in arguments]
            return (
                "(({}) // ({}))".format(*texts)
                if function is operator.floordiv
                else f"f{number}({', '.join(texts)})"
            )

        terms = ("*".join([str(c)] * (c != 1 or not p) + [*map(factor, p)]) for p, c in _terms(size))
        return " + ".join(terms).replace("+ -1*", "- ").replace("+ -", "- ")

    def _unknown(
        self, key: Hashable, function: Callable[..., Any] | None, arguments: tuple[Any, ...], planned: int
    ) -> int:
        if key not in self._numbers:
            self.unknowns.append(_Unknown(function, arguments, planned))
            self._numbers[key] = len(self.unknowns) - 1
        return self._alone(self._numbers[key])  # type: ignore[no-any-return]

    def _alone(self, number: int) -> Any:
        return self.size((((number,), 1),))

    def _factored(self, size: Size) -> tuple[int, Any, int]:
        scale, base, offset = factored(size._terms)
        return scale, self.size(base), offset

    def _narrow(self, base: Size, low: float = -math.inf, high: float = math.inf) -> None:
        known = self._known(base)
        if low > known.low or high < known.high:
            self.guards[base] = _Guard(max(low, known.low), min(high, known.high), known.excluded)

    def _known(self, size: Any) -> _Guard:
        """Bounds that follow from the guards so far."""
        if size in self.guards:
            return self.guards[size]
        terms = _terms(size)
        if len(terms) == len(terms[0][0]) == terms[0][1] == 1:
            unknown = self.unknowns[terms[0][0][0]]
            bounds = self._known(unknown.arguments[0])[:2] if unknown.divisor else (-math.inf, math.inf)
            low, high = (end // unknown.divisor if abs(end) < math.inf else end for end in bounds)
            return _Guard(low, high)
        low, high = 0, 0
        for product, count in terms:
            factors = [self._known(self._alone(number)) for number in product]
            if any(factor.low < 0 or not factor.high for factor in factors):
                return _Guard(-math.inf, math.inf)
            ends = sorted(
                count * math.prod(ends) for ends in ([x.low for x in factors], [x.high for x in factors])
            )
            low, high = low + ends[0], high + ends[1]
        return _Guard(low, high)


class Sizes(dict[Any, Any]):
    """The sizes of one run: `sizes[x]` is the int for a size, or the tuple of ints for a tuple of sizes."""

    def __missing__(self, size: Any) -> Any:
        value: Any = size
        if type(size) is tuple:
            value = tuple(map(self.__getitem__, size))
        elif type(size) is Size:
            value = 0
            for product, term in size._terms:
                for number in product:
                    term *= self._unknown(size._space, number)
                value += term
        self[size] = value
        return value

    def attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """A node's attributes, with ints in place of sizes."""
        return {key: self[value] if is_symbolic(value) else value for key, value in attrs.items()}

    def _unknown(self, space: SizeSpace, number: int) -> int:
        alone = space._alone(number)
        if alone not in self:
            function, arguments, _ = space.unknowns[number]
            assert function, "a variable has no value"
            self[alone] = int(function(*[self[x] if type(x) is Size else x for x in arguments]))
        return self[alone]  # type: ignore[no-any-return]


def sizes_in(value: object) -> Iterator[Any]:
    """The symbolic sizes in a value, which may be nested tuples and lists."""
    if type(value) is Size:
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            if type(each) is not int:
                yield from sizes_in(each)


def is_symbolic(value: object) -> bool:
    if isinstance(value, (tuple, list)):
        for each in value:
            if type(each) is not int and is_symbolic(each):
                return True
    return type(value) is Size


def same_size(a: Any, b: Any) -> bool:
    """Whether two sizes, or tuples of them, are equal in every run. Unlike `==` it leaves no guard, so use it
    where False only costs a shortcut.
    """
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same_size, a, b))
    return a is b if type(a) is Size or type(b) is Size else bool(a == b)


def typical_size(size: int, spread: int | None = None) -> int:
    """The value in the run that is being planned, for choices that affect only speed. With `spread`, a new
    plan is made once an input's size differs from that run's by more than this factor.
    """
    if not isinstance(size, Size):
        return size
    if spread:
        size._space.keep_near(size, spread)
    return size._planned


def derived_size(function: Callable[..., int], *arguments: Any) -> int:
    """`function(*arguments)`, computed anew from plain ints at each size. It leaves no guard."""
    size = next((x for x in arguments if type(x) is Size), None)
    return function(*arguments) if size is None else size._space.unknown(function, arguments)

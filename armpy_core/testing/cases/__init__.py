"""The cases of the kit. Each is a small graph with inputs, the same on every run."""

import itertools
import random
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from armpy_core.errors import InputError
from armpy_core.graph import Array, Graph
from armpy_core.testing.cases import (
    blocks,
    composites,
    elementwise,
    graphs,
    movement,
    products,
    quantized_layers,
    recurrent,
    reductions,
    selection,
)
from armpy_core.testing.cases.draft import Case


def load_case(name: str, precision: str = "float32") -> tuple[Graph, dict[str, Array]]:
    """The graph and the inputs of one case, for running it by hand."""
    for family in _families():
        if name in family:
            return family[name].load(precision)
    raise InputError(f"there is no case {name!r}")


def select(keywords: Sequence[str] = (), sample: int | None = None, seed: int = 0) -> list[str]:
    """Names of cases. A sample draws from each family in turn, so that cheap operators do not fill it."""
    families = [list(family) for family in _families()]
    if keywords:
        patterns = [_pattern(keyword) for keyword in ([keywords] if isinstance(keywords, str) else keywords)]
        families = [
            [name for name in each if any(fnmatchcase(name, p) for p in patterns)] for each in families
        ]
    names = [name for family in families for name in family]
    if not names:
        raise InputError(f"no case has a name with {' or '.join(map(repr, keywords))} in it")
    if sample is None:
        return names
    if sample < 1:
        raise InputError(f"a sample needs at least one case, not {sample}")
    generator = random.Random(seed)
    turns = itertools.zip_longest(*(generator.sample(family, len(family)) for family in families))
    chosen = set([name for turn in turns for name in turn if name][:sample])
    return [name for name in names if name in chosen]


def _pattern(keyword: str) -> str:
    """A whole name selects that case alone."""
    return keyword if any(keyword in family for family in _families()) else f"*{keyword}*"


@cache
def _families() -> list[dict[str, Case]]:
    families = []
    for module in (
        elementwise,
        movement,
        reductions,
        products,
        composites,
        quantized_layers,
        blocks,
        recurrent,
        selection,
        graphs,
    ):
        cases = list(module.cases())
        families.append({case.name: case for case in cases})
        assert len(families[-1]) == len(cases), f"two cases of {module.__name__} have one name"
    return families

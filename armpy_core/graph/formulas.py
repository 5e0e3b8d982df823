"""The sizes that one run needed, as straight code that gives them for other values of the variables.

`Sizes` works each one out when it is asked for, with several calls for each term, which is much slower.
"""

from collections.abc import Callable
from typing import Any

from armpy_core.graph.size import Size, Sizes


def compiled_formulas(example: Sizes, known: Sizes) -> Callable[[Sizes], None]:
    """A function that adds what `example` has and `known` lacks, to sizes that pass their plan's guards."""
    keys = [key for key in list(example) if key not in known]  # Each comes after all that it is made of.
    names: dict[Any, str] = {}
    objects: list[Any] = []

    def place(value: Any) -> str:
        """The code only refers to objects, so no text of a model's gets into it."""
        objects.append(value)
        return f"objects[{len(objects) - 1}]"

    def name(value: Any) -> str:
        return names.get(value) or f"sizes[{place(value)}]"

    def formula(key: Any) -> str:
        if type(key) is tuple:
            return f"({''.join(f'{name(each)}, ' for each in key)})"
        if type(key) is not Size:
            return place(key)
        space, ((product, count), *others) = key._space, key._terms
        if others or count != 1 or len(product) != 1:
            terms = ([f"{c:d}", *(name(space._alone(number)) for number in p)] for p, c in key._terms)
            return " + ".join(map(" * ".join, terms))
        function, arguments, _ = space.unknowns[product[0]]
        given = (name(x) if type(x) is Size else place(x) for x in arguments)
        return f"int({place(function)}({', '.join(given)}))"

    lines = []
    for i, key in enumerate(keys):
        lines.append(f"v{i} = {formula(key)}")
        names[key] = f"v{i}"
    lines.append(f"sizes.update(zip(keys, [{', '.join(names.values())}]))")
    scope: dict[str, Any] = {"keys": keys, "objects": objects}
    exec(f"def fill(sizes): {'; '.join(lines)}", scope)
    fill: Callable[[Sizes], None] = scope["fill"]
    return fill

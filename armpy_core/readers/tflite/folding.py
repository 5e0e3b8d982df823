"""Works out calls whose inputs are all constants, without a backend."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

from armpy_core.errors import ModelError
from armpy_core.graph import Tensor
from armpy_core.readers.model import Call, Lowering


def folded(calls: Sequence[Call], *given: dict[str, Tensor]) -> Mapping[str, Tensor] | None:
    """The given values and all results, or None if one of those needs a run."""
    b, values = Lowering(), ChainMap({}, *given)
    for call in calls:
        try:
            results = call.lower(b, *map(values.get, call.inputs))
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"operator {call.name!r}: {error}") from error
        results = [results] if isinstance(results, Tensor) else results
        if not isinstance(results, Sequence) or not all(y and y.is_constant for y in results):
            return None
        values.update((name, y) for name, y in zip(call.outputs, results, strict=False) if y)
    return values

"""One-operator models. Each module's `cases(draw)` yields (label, Op), and `draw` makes its tensors."""

import os
from collections import Counter

from tflite_reader.cases import (
    assorted,
    control_flow,
    elementwise,
    movement,
    products,
    recurrent,
    reductions,
    scattering,
    spectra,
    stablehlo,
    storage,
    suppression,
)
from tflite_reader.cases.draw import Draw

FAMILIES = (
    assorted,
    control_flow,
    elementwise,
    movement,
    products,
    recurrent,
    reductions,
    scattering,
    spectra,
    stablehlo,
    storage,
    suppression,
)


def _all_cases():
    """ARMPY_TEST_SEED picks other data, scales and zero points."""
    cases, seen = {}, Counter()
    for family in FAMILIES:
        for label, op in family.cases(Draw(int(os.environ.get("ARMPY_TEST_SEED", 0)))):
            name = f"{op.kind}-{label}"
            cases[f"{name}-{seen[name]}"] = op
            seen[name] += 1
    return cases


CASES = _all_cases()

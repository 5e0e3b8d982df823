"""One-operator models. Each module's `cases(draw)` yields (label, Op), and `draw` makes its tensors."""

import os
from collections import Counter
from importlib import import_module

from tflite_reader.cases.draw import Draw

FAMILIES = (
    *("assorted", "control_flow", "elementwise", "movement", "products", "recurrent", "reductions"),
    *("scattering", "spectra", "stablehlo", "storage", "suppression"),
)


def _all_cases():
    """ARMPY_TEST_SEED picks other data, scales and zero points."""
    cases, seen = {}, Counter()
    for family in FAMILIES:
        draw = Draw(int(os.environ.get("ARMPY_TEST_SEED", 0)))
        for label, op in import_module(f"{__name__}.{family}").cases(draw):
            name = f"{op.kind}-{label}"
            cases[f"{name}-{seen[name]}"] = op
            seen[name] += 1
    return cases


CASES = _all_cases()

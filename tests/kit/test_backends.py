"""ref and cl answer to the same cases."""

import pytest

from armpy_core.testing import check
from armpy_core.testing.cases import select

SCHEDULES = ["cpu", "gpu"]
PRECISIONS = ["float32", "float16"]
PARTS = 24


def require_pass(report):
    assert report.ok, str(report)
    assert not report.declined, "\n".join(map(str, report.declined))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_ref_passes_every_case(precision):
    require_pass(check("ref", precision=precision))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_cl_passes_a_sample(schedule):
    require_pass(check("cl", {"schedule": schedule}, sample=40))


@pytest.mark.sweep
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_cl_passes_every_case(schedule, part):
    """Compiling is nearly all the cost. Neighbouring cases and the two precisions share programs."""
    names = select()
    names = names[part * len(names) // PARTS : (part + 1) * len(names) // PARTS]
    for precision in PRECISIONS:
        require_pass(check("cl", {"schedule": schedule}, precision, keywords=names))

"""ref and cl answer to the same cases."""

import pytest

from armpy_core.testing import check
from armpy_core.testing.cases import select

SCHEDULES = ["cpu", "gpu"]
PRECISIONS = ["float32", "float16"]
PARTS = 24


def require_pass(report):
    assert report.ok, str(report)
    # cl leaves box suppression to the host.
    left = "non_max_suppression/" if report.backend == "cl" else ()
    assert not [str(result) for result in report.declined if not result.name.startswith(left)]


@pytest.mark.parametrize("precision", ["float32", pytest.param("float16", marks=pytest.mark.sweep)])
def test_ref_passes_every_case(precision):
    report = check("ref", precision=precision)
    require_pass(report)
    assert report.checked["resizes"] > len(report.passed)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_cl_passes_a_sample(schedule):
    report = check("cl", {"schedule": schedule}, sample=24)
    require_pass(report)
    assert report.checked["resizes"] and report.checked["foreign imports"]


@pytest.mark.sweep
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_cl_passes_every_case(schedule, part):
    """Compiling is nearly all the cost. Neighbouring cases and the two precisions share programs."""
    names = select()
    names = names[part * len(names) // PARTS : (part + 1) * len(names) // PARTS]
    for precision in PRECISIONS:
        require_pass(check("cl", {"schedule": schedule}, precision, keywords=names))

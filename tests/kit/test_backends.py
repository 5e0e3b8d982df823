"""ref and cl answer to the same cases."""

import pytest

from armpy_core.testing import check, load_case
from armpy_core.testing.cases import select

SCHEDULES = ["cpu", "gpu"]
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


def has_float32(case):
    """The precision changes nothing for any other."""
    return any(
        x.dtype == "float32" for node in load_case(case)[0].nodes for x in (*node.inputs, *node.outputs)
    )


@pytest.mark.sweep
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_cl_passes_every_case(schedule, part):
    """Compiling is nearly all the cost. Neighbouring cases and the two precisions share programs."""
    names = select()
    names = names[part * len(names) // PARTS : (part + 1) * len(names) // PARTS]
    require_pass(check("cl", {"schedule": schedule}, keywords=names))
    if halved := list(filter(has_float32, names)):
        require_pass(check("cl", {"schedule": schedule}, "float16", keywords=halved))

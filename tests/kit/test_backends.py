"""ref and cl answer to the same cases."""

import pytest

from armpy_core.testing import check

SCHEDULES = ["cpu", "gpu"]
PRECISIONS = ["float32", "float16"]


def require_pass(report):
    assert report.ok, str(report)
    # cl leaves this one to the host.
    declined = [
        each
        for each in report.declined
        if (report.backend, each.name.partition("/")[0]) != ("cl", "non_max_suppression")
    ]
    assert not declined, "\n".join(map(str, declined))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_ref_passes_every_case(precision):
    require_pass(check("ref", precision=precision))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_cl_passes_a_sample(schedule):
    # One seed for both, so that they share the kernels that do not depend on the schedule.
    require_pass(check("cl", {"schedule": schedule}, sample=40))


@pytest.mark.sweep
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_cl_passes_every_case(schedule, precision):
    require_pass(check("cl", {"schedule": schedule}, precision))

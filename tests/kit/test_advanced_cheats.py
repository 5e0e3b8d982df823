"""The kit on leaks, fused rounding, device arrays, resizing and engines; tolerances, and shrinking."""

import numpy as np
import pytest
from kit import advanced_cheats as advanced
from kit import cheats

import armpy_core as armpy
from armpy_core.testing import check
from armpy_core.testing.faults import Fault

ADD = "add/float32/33,33"
CHAIN = "graph/chain/float32"


@pytest.fixture(autouse=True)
def no_store_on_disk(monkeypatch):
    """All these engines have one name and one source file."""
    monkeypatch.setattr(armpy.limits, "store_bytes", 0)


@pytest.mark.parametrize(
    ("backend", "met"),
    [
        (advanced.WithScratch(), "reconfigures"),
        (advanced.RemembersWorkloads(most=8), "reconfigures"),
        (advanced.RemembersArrays(most=8), "shared imports"),
        (advanced.ImportsForeign(), "foreign imports"),
        (advanced.Resizes(), "resizes"),
        (advanced.Copies(), "reconfigures"),
        (advanced.Engine(), "reloaded programs"),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_a_right_backend_passes(backend, met):
    report = check(backend, keywords=[ADD, CHAIN, "less/uint8/3x5x17"])
    assert len(report.passed) == 3 and report.checked[met], str(report)


@pytest.mark.parametrize(
    ("cheat", "fault", "words"),
    [
        (advanced.ForgetsScratch(), Fault.LEAKED_BLOCKS, "each workload allocates"),
        (advanced.NeverFrees(), Fault.LEAKED_BLOCKS, "after their allocator is closed"),
        (advanced.RemembersWorkloads(), Fault.LEAKED_WORKLOADS, "after its release"),
        (advanced.ForgetsImports(), Fault.LEAKED_BLOCKS, "each import allocates"),
        (advanced.RemembersArrays(), Fault.LEAKED_ARRAYS, "each array"),
        (advanced.RemembersDeviceArrays(), Fault.LEAKED_ARRAYS, "each array"),
        (advanced.TrustsAnyObject(), Fault.EXCEPTION, "armpy_import_foreign"),
        (advanced.TrustsTheType(), Fault.WRONG_FOREIGN, "float32 as int32"),
        (advanced.CopiesForeign(), Fault.WRONG_FOREIGN, "33 of 33"),
        (advanced.CountsRegionsInElements(), Fault.WRONG_FOREIGN, "would miss overlaps"),
        (advanced.ResizesOnce(), Fault.WRONG_RESIZE, "at [50], [50], planned for [33], [33]"),
        (advanced.SharesSizes(), Fault.WRONG_RESIZE, "after a reconfigured workload"),
        (advanced.Copies(shift=-4), Fault.WRONG_COPY, "132 bytes"),
        (advanced.KeepsProgramsInTheDevice(), Fault.WRONG_RELOAD, "armpy_load"),
        (advanced.KnowsTensorsByIdentity(), Fault.WRONG_RELOAD, "KeyError"),
    ],
    ids=lambda x: "" if isinstance(x, str) else type(x).__name__,
)
def test_each_fault_is_named(cheat, fault, words):
    (failure,) = check(cheat, keywords=[ADD]).failed
    assert failure.fault == fault and words in failure.detail, str(failure)


def test_saying_that_it_resizes_is_not_enough():
    class Boasts(cheats.Honest):
        armpy_backend = advanced.Resizes.armpy_backend

    (failure,) = check(Boasts(), keywords=[ADD]).failed
    assert failure.fault == Fault.WRONG_RESIZE and "a method `resize`" in failure.detail


def wide(x):
    return x.astype(np.int64)


ROUNDINGS = {
    "shift, ties up": {"rounding_shift": lambda x, bits: (wide(x) + (1 << wide(bits) >> 1)) >> bits},
    "shift, ties to even": {"rounding_shift": lambda x, bits: np.rint(x / 2.0**bits)},
    "product, ties away": {"mul_high": lambda x, m: np.sign(x) * ((np.abs(wide(x) * m) + 2**30) >> 31)},
    "product, cut off": {"mul_high": lambda x, m: wide(x) * m >> 31},
    "floats, ties away": {"round": lambda x: np.trunc(x + np.copysign(0.5, x))},
}


@pytest.mark.parametrize("layer", ["matmul/*/9x16", "conv2d/*pointwise", "conv2d/*3x3", "conv2d/*depthwise"])
def test_a_fused_requantization_that_rounds_otherwise_needs_a_stated_step(layer):
    cases = [f"quantized_{layer}*ties"]
    assert check(advanced.FusesRequantization(), keywords=cases).ok
    for name, functions in ROUNDINGS.items():
        cheat = advanced.FusesRequantization(**functions)
        assert {failure.fault for failure in check(cheat, keywords=cases).failed} == {Fault.WRONG_FUSION}, (
            name
        )
        assert check(cheat, keywords=cases, steps=1).ok, name


def test_steps_allow_no_more_than_stated_and_nothing_to_exact_integers():
    cheat = advanced.FusesRequantization(rounding_shift=lambda x, bits: (x >> bits) + 3)
    cases = ["quantized_matmul/int8-int32/9x16*fixed_point-ties"]
    assert [check(cheat, keywords=cases, steps=steps).ok for steps in (2, 3)] == [False, True]
    assert not check(cheats.Replaces("add", lambda a, b: (a + b) | 1), keywords=["add/int32"], steps=3).passed


def test_a_stated_tolerance_admits_tf32_and_is_reported():
    cases = ["matmul/float32/*128"]
    report = check(cheats.RoundsTo(bits=10), keywords=cases, tolerance=3e-3)
    assert report.ok and report.summary.endswith("0 failed (tolerance 0.003)")
    report = check(cheats.RoundsTo(bits=6), keywords=cases, tolerance=3e-3)
    assert not report.passed and "--tolerance 0.003" in report.failed[0].command


@pytest.mark.parametrize("stated", [{"tolerance": -1}, {"tolerance": np.nan}, {"steps": -1}, {"steps": 0.5}])
def test_a_senseless_tolerance_is_refused(stated):
    with pytest.raises(armpy.InputError, match="from 0 up"):
        check("ref", keywords=[ADD], **stated)


def test_a_failure_shrinks_to_one_node_and_one_element():
    engine = advanced.Engine(lambda op, result: result / 2 if op == "tanh" else result)
    (failure,) = check(engine, keywords=[CHAIN]).failed
    whole, _, shrunk = failure.detail.partition("shrunk: ")
    assert whole.count("  of ") == 6
    assert shrunk.count("  of ") == 1 and "of tanh(float32[1, 1, 1])" in shrunk and "input 0 = [[[" in shrunk


def test_shrinking_keeps_the_size_that_the_fault_needs():
    class ShortTile(cheats.Honest):
        def compute(self, work):
            super().compute(work)
            work.outputs[0][..., 16:] = 0

    (failure,) = check(ShortTile(), keywords=["graph/bias-activation/matmul/none/float32"]).failed
    assert "(float32[1, 1, 1, 17], constant float32[17, 17]" in failure.detail.partition("shrunk: ")[2]

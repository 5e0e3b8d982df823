"""The fixed-point shortcuts against Python's integers: at ties, at the ends of int32, and near misses."""

import numpy as np
import pytest

import armpy_core as armpy

LOWEST, HIGHEST = -(2**31), 2**31 - 1


def rescaled(x, mantissa, count, floor):
    high = min((x * mantissa + 2**30) >> 31, HIGHEST)
    magnitude = (2 * abs(high) + 2**count) >> (count + 1)
    return max(-magnitude if high < 0 else magnitude, floor)


@pytest.mark.parametrize(
    ("least_mantissa", "least_count", "floor", "shortcuts"),
    [
        (0, 1, 0, {"rescale_above"}),
        (0, 1, 3, {"rescale_above"}),
        (0, 1, -5, {"wrapping_mul_high", "rounding_shift"}),
        (0, 0, 0, {"wrapping_mul_high", "rounding_shift"}),
        (LOWEST, 1, 0, {"mul_high", "wrapping_mul_high", "rounding_shift"}),
    ],
)
def test_rescaling(least_mantissa, least_count, floor, shortcuts, schedule, sources_used):
    random = np.random.default_rng(0)
    powers = [sign * 2**bit + step for sign in (-1, 1) for bit in range(31) for step in (-1, 0, 1)]
    x = np.int32([LOWEST, HIGHEST, *range(-40, 40), *powers, *random.integers(LOWEST, HIGHEST, 50)])
    mantissas = np.int32([least_mantissa, 1, 2**30, 2**30 + 1, 1518500250, HIGHEST]).repeat(32)
    counts = np.tile(np.arange(32, dtype=np.int32).clip(least_count), 6)
    x = x[:, None].repeat(len(counts), axis=1)

    b = armpy.GraphBuilder()
    y = b.rounding_shift(b.mul_high(b.input("x", x.shape, "int32"), mantissas), counts)
    with armpy.load(b.build({"y": b.maximum(y, floor)}), ["cl"], {"cl": {"schedule": schedule}}) as net:
        actual = net.run({"x": x})["y"]
    expected = np.frompyfunc(rescaled, 4, 1)(*(each.astype(object) for each in (x, mantissas, counts)), floor)
    np.testing.assert_array_equal(actual, expected.astype(np.int32), strict=True)
    assert {name for source in sources_used for name, _ in source.helpers} == shortcuts

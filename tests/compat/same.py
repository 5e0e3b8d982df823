"""Compares what a script saw under two runtimes."""

import numpy as np
import pytest


def assert_same(ours, theirs):
    """Types, order and values are equal. Floats may differ by 1e-4 of the array's largest."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_same([*ours.items()], [*theirs.items()])
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, 0, 1e-4 * np.abs(theirs).max(initial=0), strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def error_of(function, *arguments, kind=Exception, **named):
    with pytest.raises(kind):
        function(*arguments, **named)
    return kind

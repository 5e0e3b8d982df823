"""Views merge and split as NumPy's indexing says."""

import numpy as np
import pytest
from armpy_cl.codegen.views import identity, view_of

from armpy_core import GraphBuilder


def addresses(view):
    result = np.array([view.offset])
    for size, stride in view.dims:
        result = (result[:, None] + stride * np.arange(size)).ravel()
    return result


def move(b, x, random):
    kind = random.integers(4)
    if kind == 0:
        return b.transpose(x, perm=random.permutation(x.ndim))
    if kind == 1:
        first = random.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        return b.reshape(x, shape=(first, 1, -1) if random.integers(2) else (-1, first))
    if kind == 2 and x.size < 500:
        return b.broadcast(x, shape=[2, *(3 if size == 1 else size for size in x.shape)])
    picks = [range(size)[random.integers(size) :: random.choice([1, 1, 2, -1, -2])] for size in x.shape]
    return b.slice(x, starts=[p.start for p in picks], steps=[p.step for p in picks], shape=map(len, picks))


@pytest.mark.parametrize("seed", range(4))
def test_a_merged_view_is_the_chain(seed):
    random, merged = np.random.default_rng(seed), 0
    for _ in range(400):
        b = GraphBuilder()
        x = b.input("x", random.choice([1, 2, 3, 4, 6], 4))
        for _ in range(3):
            x = move(b, x, random)
        view, expected = identity(x.size), np.arange(x.size)
        for node in reversed(b.build({"y": x}).nodes):
            expected = addresses(view_of(node))[expected]
            if not (view := view.then(view_of(node))):
                break
            np.testing.assert_array_equal(addresses(view), expected)
        else:
            merged += 1
            if strides := view.strides(x.shape):
                by_axis = view.offset + np.tensordot(strides, np.indices(x.shape), 1)
                np.testing.assert_array_equal(by_axis.ravel(), expected)
    assert merged > 200

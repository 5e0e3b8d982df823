"""Einsum, as transposes and matrix products from left to right."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from armpy_core.graph import Tensor
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.onnx.operators.registry import operator
from armpy_core.readers.shared.arithmetic import drop_axes
from armpy_core.readers.shared.indexing import move_axis, slice_axes


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[str]


@operator("Einsum")
def _einsum(b: Lowering, first: Tensor, *rest: Tensor, equation: str) -> Tensor:
    tensors = (first, *rest)
    inputs, output = _parse(equation, [x.ndim for x in tensors])
    terms = [_diagonals(b, _Term(x, labels)) for x, labels in zip(tensors, inputs, strict=True)]
    # An axis of size 1 broadcasts, which is the same as not having the label.
    terms = [
        _sum_all_but(b, term, [label for label, size in _sizes(term).items() if size != 1]) for term in terms
    ]
    result = terms[0]
    for done, term in enumerate(terms[1:], start=2):
        result = _contract(
            b, result, term, {*output, *(label for later in terms[done:] for label in later.labels)}
        )
    result = _sum_all_but(b, result, output)
    sizes = _sizes(result)
    y = _grouped(b, result, *([label] if label in sizes else [] for label in output))
    return b.cast(y, dtype=first.dtype)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each input and of the output. An ellipsis gets numbers, counted from its right end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(ranks), f"{equation!r} is not for {len(ranks)} inputs")
    hidden = [rank - len(text) + 3 if "..." in text else 0 for text, rank in zip(texts, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(
            sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha())
        )

    def labels(text: str, count: int) -> list[str]:
        before, ellipsis, after = text.partition("...")
        require(all(map(str.isalpha, before + after)), f"{equation!r} has labels that are not letters")
        return [*before, *map(str, range(count if ellipsis else 0, 0, -1)), *after]

    inputs, output = list(map(labels, texts, hidden)), labels(right, max(hidden))
    require(list(map(len, inputs)) == list(ranks), f"{equation!r} does not fit the ranks of the inputs")
    known = {label for term in inputs for label in term}
    require(
        len(known.intersection(output)) == len(output), f"{equation!r} has unknown or repeated output labels"
    )
    return inputs, output


def _sizes(term: _Term) -> dict[str, int]:
    return dict(zip(term.labels, term.tensor.shape, strict=True))


def _diagonals(b: Lowering, term: _Term) -> _Term:
    """Make each label name one axis."""
    x, labels = term.tensor, list(term.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        for _ in range(2):
            axis = labels.index(repeated[0])
            x = move_axis(b, x, axis, -1)
            labels.append(labels.pop(axis))
        size = x.shape[-1]
        require(x.shape[-2] == size, "axes of one label differ in size")
        x = slice_axes(b, b.reshape(x, shape=(*x.shape[:-2], size * size)), {-1: slice(None, None, size + 1)})
        labels.pop()
    return _Term(x, labels)


def _sum_all_but(b: Lowering, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    summed = [axis for axis in axes if term.tensor.shape[axis] != 1]
    x = b.reduce_sum(term.tensor, axes=summed) if summed else term.tensor
    return _Term(drop_axes(b, x, axes), [label for label in term.labels if label in kept])


def _grouped(b: Lowering, term: _Term, *groups: Sequence[str]) -> Tensor:
    """One axis for each group of labels."""
    sizes, perm = _sizes(term), [term.labels.index(label) for group in groups for label in group]
    x = term.tensor if perm == sorted(perm) else b.transpose(term.tensor, perm=perm)
    return b.reshape(x, shape=[math.prod(sizes[label] for label in group) for group in groups])


def _contract(b: Lowering, x: _Term, y: _Term, needed: set[str]) -> _Term:
    x = _sum_all_but(b, x, needed.union(y.labels))
    y = _sum_all_but(b, y, needed.union(x.labels))
    shared = [label for label in x.labels if label in y.labels]
    require(all(_sizes(x)[label] == _sizes(y)[label] for label in shared), "axes of one label differ in size")
    batch, inner = ([label for label in shared if (label in needed) == kept] for kept in (True, False))
    rows, columns = ([label for label in term.labels if label not in shared] for term in (x, y))
    leading = [batch] if batch else []
    product = b.matmul(_grouped(b, x, *leading, rows, inner), _grouped(b, y, *leading, inner, columns))
    labels, sizes = batch + rows + columns, _sizes(x) | _sizes(y)
    return _Term(
        b.cast(b.reshape(product, shape=[sizes[label] for label in labels]), dtype=x.tensor.dtype), labels
    )

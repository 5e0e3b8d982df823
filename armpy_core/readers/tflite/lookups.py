"""Rows of a table, chosen by number or by key."""

import numpy as np
from tflite import CombinerType

from armpy_core.graph import Tensor, is_float
from armpy_core.ops.registry import require
from armpy_core.readers.model import Lowering
from armpy_core.readers.shared.indexing import insert_axis, scatter_nd, slice_axes
from armpy_core.readers.shared.stored_weights import lookup
from armpy_core.readers.shared.values import ints_of
from armpy_core.readers.tflite.operator import Operator, builtin
from armpy_core.readers.tflite.products import channel_scales


def _rows(b: Lowering, table: Tensor, numbers: Tensor) -> Tensor:
    require(table.ndim >= 2, f"the table needs rows, and {table.info} has none")
    b.check_indices(numbers, 0, table.shape[0])
    return lookup(b, table, numbers, 0)


def _for_each_row(b: Lowering, values: Tensor, table: Tensor) -> Tensor:
    return b.reshape(values, shape=(*values.shape, *[1] * (table.ndim - 1)))


@builtin("EMBEDDING_LOOKUP")
def _embedding_lookup(b: Lowering, op: Operator, numbers: Tensor, table: Tensor) -> Tensor:
    rows = _rows(b, table, numbers)
    if not is_float(op.output.dtype):
        return rows
    if not is_float(table.dtype):
        scales = b.constant(channel_scales(table, 0))
        scales = _for_each_row(b, b.gather(scales, numbers), table) if scales.ndim else scales
        # Old files declare these signed weights as uint8.
        signed = b.cast(rows, dtype=np.int8) if rows.dtype == np.uint8 else rows
        rows = b.mul(b.cast(signed, dtype=np.float32), scales)
    return b.cast(rows, dtype=op.output.dtype)


@builtin("EMBEDDING_LOOKUP_SPARSE")
def _embedding_lookup_sparse(
    b: Lowering, op: Operator, numbers: Tensor, places: Tensor, shape: Tensor, weights: Tensor, table: Tensor
) -> Tensor:
    """`numbers` are the elements of a sparse tensor. Their weighted rows are summed over its last axis."""
    require(places.shape == (numbers.size, shape.size) and shape.size, "the places do not fit")
    sizes, owners = ints_of(b, shape)[:-1], slice_axes(b, places, {1: slice(-1)})

    def summed(values: Tensor) -> Tensor:
        zeros = b.broadcast(np.float32(0), shape=(*sizes, *values.shape[1:]))
        return scatter_nd(b, zeros, owners, values, "add", from_end=False)

    weights = _for_each_row(b, weights, table)
    sums = summed(b.mul(_rows(b, table, numbers), weights))
    if op.options["Combiner"] == CombinerType.SUM:
        return sums
    is_mean = op.options["Combiner"] == CombinerType.MEAN
    totals = summed(weights) if is_mean else b.sqrt(summed(b.mul(weights, weights)))
    counts = summed(b.broadcast(np.float32(1), shape=weights.shape))
    return b.div(sums, b.where(b.equal(counts, 0), 1, totals))


@builtin("HASHTABLE_LOOKUP")
def _hashtable_lookup(b: Lowering, op: Operator, wanted: Tensor, keys: Tensor, table: Tensor) -> list[Tensor]:
    """The rows, which are zero for a missing key, and whether each was found. The keys are in order."""
    require(wanted.ndim == keys.ndim == 1 and table.shape[:1] == keys.shape, "each row needs one key")
    smaller = b.cast(b.less(insert_axis(b, keys, 1), wanted), dtype=np.int32)
    numbers = b.reshape(b.reduce_sum(smaller, axes=[0]), shape=wanted.shape)
    found = b.equal(b.gather(keys, numbers), wanted)
    rows = b.where(_for_each_row(b, found, table), b.gather(table, numbers), np.zeros((), table.dtype))
    return [rows, b.cast(found, dtype=np.uint8)]

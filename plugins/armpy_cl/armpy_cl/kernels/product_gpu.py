"""Products in tiles of local memory, multiplied in plain OpenCL C or on matrix units."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Launch, Packed
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels.gpu_tiles import (
    SHORTEST_SPLIT_SUM,
    Limits,
    Method,
    Problem,
    Tile,
    least_cycles,
    tiles_for,
)
from armpy_cl.kernels.leads import WIDEST_DENSE
from armpy_cl.kernels.product import Product
from armpy_cl.kernels.variants import Variant
from armpy_cl.sizes import is_multiple, roughly
from armpy_cl.target import Target, ceil_div
from armpy_core.backend import Array, Tensor, same_size

# They are more work than the product after them, and plain tiles have more work-items to share it.
_HEAVY_LEADS = ("window", "dense")
_DENSE_BYTES = 16 * 256 + 4 * WIDEST_DENSE  # Of local memory, for that lead.
_LAUNCH_CYCLES = 12000  # About 7 µs, which a launch costs a quick host of an H200.
_STEP_CYCLES = 5000  # What one more step costs a relay.


def takes_lead(p: Product, target: Target) -> bool:
    assert p.lead
    return (
        same_size(p.lead.width, p.inner)
        and is_multiple(p.inner, _quickest(p, target).unit)
        and _cycles(p, target) < math.inf
    )


def lead_pays(p: Product, target: Target) -> bool:
    """Whether it adds less to the product than a launch of its own would cost."""
    return _cycles(p, target) < _cycles_apart(p, target)


def _tiles(method: Method, p: Product, target: Target) -> list[Tile]:
    """There are none unless the method is the usual one for this product, or promises to be quicker."""
    if method is not _usual_method(p, target) and method is not _quickest(p, target).method:
        return []
    problem = _problem(p, target, method)
    tiles = tiles_for(problem, _limits(problem, target))
    if p.lead and p.lead.kind == "dense":
        # All work-items share that layer, which is most of the work.
        tiles = [tile for tile in tiles if tile.local_bytes(problem) + _DENSE_BYTES <= target.local_bytes]
        tiles.sort(key=lambda tile: -tile.threads(False))
    earlier = target.packing(p.b.tensor, (p.b.form, problem.unit))
    sharing = [tile for tile in tiles if earlier and _packing(p, tile, problem).fits_in(earlier, tile)]
    return sharing or ([] if earlier and method is Method.WARPGROUPS else tiles)


def _plan(method: Method, p: Product, target: Target, tile: Tile) -> list[Launch]:
    is_fixed, problem = p.b.tensor.is_constant, _problem(p, target, method)
    mma, unit = problem.mma, problem.unit
    own = _packing(p, tile, problem)
    earliest = target.packing(p.b.tensor, (p.b.form, unit), own)
    b_height, b_width, run = earliest if own.fits_in(earliest, tile) else own
    threads, out_lanes = (
        tile.threads(mma),
        8 if mma and _has_eights(p, tile) and run != 4 else target.lanes(p.columns),
    )

    kernel, launches = p.kernel(out_lanes, shapes_compiled_in=is_fixed), []
    kernel.sizes(is_fixed, b_width=b_width, b_size=b_height * b_width)
    b: Packed | Tensor
    if is_fixed:
        b = Packed(
            p.b.tensor,
            _stored_type(p, target),
            (p.b.form, b_height, b_width, run),
            partial(_pack, p.b.matrices, b_height, b_width, run),
        )
    else:
        packing, b = p.packing_in_rows(b_height, b_width, target)
        launches.append(packing)
    kernel.pointer("b", b)
    if p.lead:
        p.lead.define(kernel, unit)
    tile = tile._replace(stages=min(tile.stages, own.height // tile.depth) if mma else tile.stages)
    launch = kernel.launch(
        {Method.PLAIN: "product_gpu", Method.WARPGROUPS: "product_warpgroups"}.get(method, "product_mma"),
        (ceil_div(p.rows, tile.tile_rows) * b_width // tile.tile_cols, p.batch),
        threads,
        t=ctype(p.dtype, 4),
        a_type=p.a.memory.dtype,
        b_type=b.dtype,
        window=bool(p.window),
        lead=p.lead.form if p.lead else None,
        unit=unit,
        a_in_vectors=p.is_aligned(unit),
        whole_tiles=is_fixed and p.inner == own.height,
        out_lanes=out_lanes,
        threads=threads,
        **tile._asdict(),
        **({"wide_b": p.b.tensor.dtype != np.int8, "splits": method is Method.SPLIT_FLOATS} if mma else {}),
    )
    return [*launches, launch._replace(local_bytes=tile.local_bytes(problem))]


class _Packing(NamedTuple):
    """Of B, as `_pack` takes them."""

    height: int
    width: int
    run: int

    def fits_in(self, other: _Packing, tile: Tile) -> bool:
        is_alike = self.run == other.run or (self.run, other.run) == (8, 4)
        return self.height <= other.height and other.width % tile.tile_cols == 0 and is_alike


def _has_eights(p: Product, tile: Tile) -> bool:
    """Whether a work-item of matrix units ends with runs of eight neighbouring results."""
    return tile.slices == 1 and tile.item_cols >= 32 and is_multiple(p.columns, 8)


def _packing(p: Product, tile: Tile, problem: Problem) -> _Packing:
    height, width = (
        ceil_div(size, step) * step for size, step in ((p.inner, tile.depth), (p.columns, tile.tile_cols))
    )
    return _Packing(height, width, 0 if problem.unit == 4 else 8 if _has_eights(p, tile) else 4)


def _stored_type(p: Product, target: Target) -> np.dtype[Any]:
    """Of B. Matrix units take it in 16 bits."""
    b = p.b.tensor
    if not b.is_constant:
        return p.dtype
    if p.dtype == np.float32 and (target.half_storage or b.dtype == np.float16):
        return np.dtype(np.float16)
    in_shorts = p.dtype == np.int32 and p.a.memory.dtype == np.int16 and np.can_cast(b.dtype, np.int16)
    return np.dtype(np.int16) if in_shorts else p.dtype


def _usual_method(p: Product, target: Target) -> Method:
    """Matrix units get whatever they can take in 16 bits, unless only plain tiles make a lead pay."""
    if _stored_type(p, target).itemsize != 2 or _has_heavy_lead(p) or not target.matrix_units:
        return Method.PLAIN
    if p.lead:
        plain, mma = (
            _least_cycles(target, _problem(p, target, x)) for x in (Method.PLAIN, Method.MATRIX_UNITS)
        )
        if plain < _cycles_apart(p, target) <= mma:
            return Method.PLAIN
    return Method.MATRIX_UNITS


def _has_heavy_lead(p: Product) -> bool:
    return bool(p.lead and p.lead.kind in _HEAVY_LEADS)


def _problem(p: Product, target: Target, method: Method) -> Problem:
    kind, steps = (p.lead.form.kind, p.lead.steps) if p.lead else ("", 0)
    is_in_vectors = p.is_aligned(method.unit) and p.a.memory.dtype.itemsize * method.unit == 16
    is_gathered = method is not Method.PLAIN and not is_in_vectors
    batch, rows, columns, inner = map(roughly, (p.batch, p.rows, p.columns, p.inner))
    return Problem(batch, rows, columns, inner, p.dtype, method, is_gathered, steps, kind == "normalization")


def _quickest(p: Product, target: Target) -> Problem:
    """Splitting floats, and warpgroups, pay where multiplying takes most of the time."""
    usual = _problem(p, target, _usual_method(p, target))
    if usual.mma:
        method, applies = Method.WARPGROUPS, p.dtype == np.float32 and not (p.lead or usual.is_gathered)
    else:
        is_plain_float = _stored_type(p, target) == np.float32 and not _has_heavy_lead(p)
        method, applies = Method.SPLIT_FLOATS, is_plain_float and target.matrix_units
        applies = applies and p.inner >= SHORTEST_SPLIT_SUM
    if not applies or method.value in target.without:
        return usual
    quickest = min(usual, _problem(p, target, method), key=partial(_least_cycles, target))
    return quickest if all(map(target.has, quickest.method.needs)) else usual


def _cycles(p: Product, target: Target) -> float:
    return _least_cycles(target, _quickest(p, target))


def _cycles_apart(p: Product, target: Target) -> float:
    # By itself a normalization is light enough for a relay, and so is a product of halves.
    is_step = p.lead and p.lead.kind == "normalization" and _stored_type(p, target) == np.float16
    launch = _STEP_CYCLES if is_step and target.has("relays") else _LAUNCH_CYCLES
    return _cycles(replace(p, lead=None), target) + launch


def _least_cycles(target: Target, problem: Problem) -> float:
    return least_cycles(problem, _limits(problem, target))


def _limits(problem: Problem, target: Target) -> Limits:
    local_bytes = problem.method.local_bytes if problem.mma else target.local_bytes
    return Limits(target.compute_units, target.largest_group, local_bytes)


def _pack(matrices: Callable[[Array], Array], height: int, width: int, run: int, value: Array) -> Array:
    """Matrix units give a work-item two of every eight columns, which are to make a `run` of neighbours."""
    b = matrices(value)
    if b.shape[1:] != (height, width):
        b = np.pad(b, ((0, 0), (0, height - b.shape[1]), (0, width - b.shape[2])))
    return b.reshape(len(b), height, -1, 4, run // 2, 2).swapaxes(3, 4) if run else b


def _variant(method: Method, suffix: str | None = None) -> Variant[Product]:
    tiles, plan = partial(_tiles, method), partial(_plan, method)
    return Variant(
        method.value, tiles, plan, None, method.needs, suffix=suffix, is_newer=method is Method.WARPGROUPS
    )


VARIANTS = (
    _variant(Method.MATRIX_UNITS, " on matrix units"),
    _variant(Method.SPLIT_FLOATS),
    _variant(Method.WARPGROUPS),
    _variant(Method.PLAIN, " in tiles"),
)

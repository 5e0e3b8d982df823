"""Products whose tiles lie in registers alone, for GPUs with few of them or with slow local memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Image, Launch, Packed
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels.product import Product
from armpy_cl.kernels.variants import DOT_FORMS, SUBGROUP, Form, Variant, pack_bytes
from armpy_cl.sizes import roughly
from armpy_cl.target import Target, ceil_div
from armpy_core.backend import Array, Tensor

# B is padded to this whatever the tile, so that the plans of a network share one copy.
_COLUMN_STEP = 16
# Qualcomm's dot product saturates, which no sum of so many bytes reaches.
_LONGEST_DOT = 1 << 16
_SHAPES = ((4, 4), (4, 8), (8, 4), (8, 8), (2, 4), (2, 8), (1, 4), (1, 8))


class Tile(NamedTuple):
    """As templates/product_registers.cl.j2 explains them."""

    item_rows: int
    item_cols: int
    across: int
    slices: int
    threads: int

    @property
    def rows(self) -> int:
        return self.threads // (self.slices * self.across) * self.item_rows


def _candidates(form: Form, p: Product, target: Target) -> list[Tile]:
    if p.lead or not _computes(form, p, target):
        return []
    sizes = tuple(dict.fromkeys(map(target.group_size, (target.profile.threads, 64, 128))))
    if form.weights == "subgroups":
        return [Tile(rows, SUBGROUP, 1, 1, size) for size in sizes for rows in (1, 2) if size >= SUBGROUP]
    tiles = _tiles(sizes, target.local_bytes // p.dtype.itemsize)
    is_narrow = form.dots and target.profile.is_short_of_registers
    return [tile for tile in tiles if tile.item_cols == 4] if is_narrow else tiles


def _computes(form: Form, p: Product, target: Target) -> bool:
    b = p.b.tensor
    if form.dots:
        are_bytes = p.a.memory.dtype == np.uint8 and b.dtype == np.int8 and p.dtype == np.int32
        return are_bytes and b.is_constant and p.inner <= _LONGEST_DOT and p.is_aligned(4)
    if form.arithmetic == "halves" and not (
        target.half_arithmetic and p.dtype == np.float32 and b.is_constant and p.is_aligned(4)
    ):
        return False
    if form.weights == "images":
        is_float = b.is_constant and p.dtype == np.float32
        return is_float and max(p.b.count * p.inner, _width(p) // 4) <= target.largest_image
    # With fewer rows most of a subgroup would idle.
    return form.weights != "subgroups" or (p.dtype.itemsize == 4 and roughly(p.rows) >= 2 * SUBGROUP)


@cache
def _tiles(group_sizes: tuple[int, ...], local_elements: int) -> list[Tile]:
    return [
        Tile(rows, cols, across, slices, threads)
        for threads, (rows, cols), across, slices in product(group_sizes, _SHAPES, (16, 8, 4, 1), (1, 4, 16))
        if across * slices <= threads
        and (slices == 1 or (rows * cols <= 16 and rows * cols * threads <= local_elements))
    ]


def _costs(p: Product, target: Target) -> Callable[[Tile], float]:
    """The steps of one work-item, times the rounds in which the device takes them all."""
    batch, rows, columns, inner, channels = map(roughly, (p.batch, p.rows, p.columns, p.inner, p.channels))
    profile, words = target.profile, p.dtype.itemsize // 4

    def cost(tile: Tile) -> float:
        sums, cols = tile.item_rows * tile.item_cols, tile.across * tile.item_cols
        items = batch * ceil_div(rows, tile.rows) * ceil_div(columns, cols) * tile.threads
        # What a work-item loads comes from the cache, and what its group loads from further away.
        loads = tile.item_rows + tile.item_cols + 4 * (tile.rows + cols) * tile.slices / tile.threads
        steps = inner // channels * ceil_div(channels, 4 * tile.slices) * 4
        work = steps * (sums + loads) + 8 * sums * tile.slices + 200 * (tile.slices > 1)
        rounds = max(items / (target.compute_units * profile.busy_items), 1)
        return (
            work
            * rounds
            * (10 if sums * words > profile.sums else 1)
            * (1 + (tile.threads != profile.threads))
        )

    return cost


def _plan(form: Form, p: Product, target: Target, tile: Tile) -> list[Launch]:
    width, per_step = _width(p), 4 if form.dots else 1
    is_offset = form.is_offset
    height = p.inner // per_step + is_offset
    wanted = (8, 4) if form.arithmetic == "halves" else (4,)
    if form.dots:
        wanted = (2,) if target.profile.is_short_of_registers else (4, 2)
    steps = next((count for count in wanted if p.is_aligned(count * per_step)), 1)
    out_lanes = target.lanes(p.columns)
    col_groups = ceil_div(p.columns, tile.across * tile.item_cols)

    kernel, launches = p.kernel(out_lanes, shapes_compiled_in=False), []
    kernel.sizes(b_width=width, b_height=height, col_groups=col_groups)
    kernel.sizes(across_bits=tile.across.bit_length() - 1)
    b: Packed | Tensor
    if form.dots:
        pack = partial(pack_bytes, p.b.matrices, width, is_offset)
        b = Packed(p.b.tensor, p.dtype, (p.b.form, "bytes", is_offset), pack)
    elif p.b.tensor.is_constant:
        memory = Image if form.weights == "images" else Packed
        b = memory(
            p.b.tensor, _stored_type(p, target), (p.b.form, "rows"), partial(_pack, p.b.matrices, width)
        )
    else:
        packing, b = p.packing_in_rows(height, width, target)
        launches.append(packing)
    kernel.pointer("b", b)
    launch = kernel.launch(
        "product_registers",
        (ceil_div(p.rows, tile.rows) * col_groups, p.batch),
        tile.threads,
        t=ctype(p.dtype, 4),
        a_type=p.a.memory.dtype,
        b_type=b.dtype,
        window=bool(p.window),
        steps=steps,
        is_offset=is_offset,
        out_lanes=out_lanes,
        **form._asdict(),
        **{name: value for name, value in tile._asdict().items() if name != "across"},
    )
    return [*launches, launch]


def _width(p: Product) -> int:
    return ceil_div(p.columns, _COLUMN_STEP) * _COLUMN_STEP


def _stored_type(p: Product, target: Target) -> np.dtype[Any]:
    """Of a constant B."""
    if p.dtype == np.float32 and target.half_storage:
        return np.dtype(np.float16)
    return p.b.tensor.dtype


def _pack(matrices: Callable[[Array], Array], width: int, value: Array) -> Array:
    """[z and k, col]"""
    b = matrices(value)
    b = b.reshape(-1, b.shape[2])
    return b if b.shape[1] == width else np.pad(b, ((0, 0), (0, width - b.shape[1])))


def _variant(name: str, form: Form) -> Variant[Product]:
    return Variant(name, partial(_candidates, form), partial(_plan, form), _costs, form.needs)


DOTS = tuple(_variant(name, Form(arithmetic=name)) for name in DOT_FORMS)
VARIANTS = (
    _variant("registers", Form()),
    _variant("images", Form("images")),
    _variant("subgroups", Form("subgroups")),
    _variant("halves", Form(arithmetic="halves")),
    _variant("halves_in_images", Form("images", "halves")),
    *DOTS,
)

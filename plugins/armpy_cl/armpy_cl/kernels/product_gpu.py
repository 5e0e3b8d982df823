"""The GPU schedule of a product: tiles in local memory."""

from functools import partial
from typing import Any

import numpy as np

from armpy_cl.codegen.kernel import Launch, Packed
from armpy_cl.codegen.types import ctype
from armpy_cl.kernels.gpu_tiles import Problem, tiles_for
from armpy_cl.kernels.product import Product
from armpy_cl.target import Target, ceil_div
from armpy_core.backend import Array, Tensor


def plan(p: Product, target: Target) -> list[Launch]:
    problem = Problem(p.batch, p.rows, p.columns, p.inner, p.dtype.itemsize)
    tile = target.choose(
        p.name, tiles_for(problem, target.compute_units, target.largest_group, target.local_bytes)
    )
    b_width = ceil_div(p.columns, tile.tile_cols) * tile.tile_cols
    b_height = ceil_div(p.inner, tile.depth) * tile.depth
    is_fixed, out_lanes = p.b.tensor.is_constant, target.lanes(p.columns)

    kernel, launches = p.kernel(out_lanes, shapes_compiled_in=is_fixed), []
    kernel.sizes(is_fixed, b_width=b_width, b_size=b_height * b_width)
    b: Packed | Tensor
    if is_fixed:
        stored = np.dtype(np.float16) if p.a.memory.dtype == p.b.tensor.dtype == np.float16 else p.dtype
        b = Packed(
            p.b.tensor, stored, (p.b.form, b_height, b_width), partial(_pack, p.b.matrices, b_height, b_width)
        )
    else:
        packer, b = p.packing_kernel(b_height * b_width, 1)
        packer.sizes(b_width=b_width, b_size=b_height * b_width)
        threads = target.group_size(256)
        launches.append(
            packer.launch("pack", (ceil_div(b_height * b_width, threads), p.b.count), threads, cpu=False)
        )
    kernel.pointer("b", b)
    launch = kernel.launch(
        "product_gpu",
        (ceil_div(p.rows, tile.tile_rows) * b_width // tile.tile_cols, p.batch),
        tile.threads,
        t=ctype(p.dtype, 4),
        a_type=ctype(p.a.memory.dtype).stored,
        b_type=ctype(b.dtype).stored,
        window=bool(p.window),
        a_in_vectors=_is_aligned(p, 4),
        whole_tiles=is_fixed and p.inner == b_height,
        out_lanes=out_lanes,
        threads=tile.threads,
        **tile._asdict(),
    )
    return [*launches, launch]


def _is_aligned(p: Product, lanes: int) -> bool:
    """Whether A can be read in aligned vectors along k."""
    steps = [p.channels, p.a.row, p.a.batch.offset, *(stride for _, stride in p.a.batch.dims)]
    steps += [p.window["a_image"], p.window["a_line"]] if p.window else []
    return p.a.channel == 1 and not any(step % lanes for step in steps)


def _pack(matrices: Any, height: int, width: int, value: Array) -> Array:
    b: Array = matrices(value)
    return (
        b
        if b.shape[1:] == (height, width)
        else np.pad(b, ((0, 0), (0, height - b.shape[1]), (0, width - b.shape[2])))
    )

"""Attention for a few queries over many keys, as in a step of decoding; see templates/decoding.cl.j2."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from armpy_cl.codegen.kernel import Kernel, Launch
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import ctype
from armpy_cl.codegen.views import broadcast_view
from armpy_cl.kernels.variants import Family, Variant
from armpy_cl.sizes import is_fixed, larger, smaller
from armpy_cl.target import Target, ceil_div
from armpy_core import TensorInfo
from armpy_core.backend import Node, Tensor, same_size

_MOST_QUERIES = 8
_FEWEST_FIXED_KEYS = 128
_MOST_SPLITS = 32  # So that the memory between the two launches need not grow with the cache.


class Split(NamedTuple):
    """A work-group of `threads` has `span` keys, or more of a very long cache."""

    threads: int
    span: int


class Decoding(NamedTuple):
    region: Region

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Queries, and the depths of keys and of values."""
        q, _, v = self.region.anchor.inputs[:3]
        return q.shape[-2], q.shape[-1], v.shape[-1]

    @property
    def name(self) -> str:
        return "decoding {} queries of {}, {}".format(*self.sizes)

    @property
    def appends(self) -> list[Node]:
        return [node for node in self.region.producers.values() if node.op == "append"]


def takes(region: Region, target: Target) -> bool:
    """It leaves no guard, so that one plan serves a cache as it grows."""
    if region.op != "attention":
        return False
    problem, keys = Decoding(region), region.anchor.inputs[1].shape[-2]
    queries, depth, value_depth = problem.sizes
    if problem.appends:
        return True
    if not all(map(is_fixed, problem.sizes)) or depth % 4 or value_depth % 4 or queries > _MOST_QUERIES:
        return False
    return (not is_fixed(keys) or keys >= _FEWEST_FIXED_KEYS) and bool(DECODINGS.chosen(problem, target))


def plan(region: Region, target: Target) -> list[Launch]:
    return DECODINGS.plan(Decoding(region), target)


def _plan(problem: Decoding, target: Target, split: Split) -> list[Launch]:
    region, node, (queries, depth, value_depth) = problem.region, problem.region.anchor, problem.sizes
    q, k, v, *mask = node.inputs
    heads, keys = math.prod(q.shape[:-2]), k.shape[-2]
    lanes = math.gcd(depth, value_depth, target.vector_bytes // 4) if target.cpu_schedule else 4
    span = larger(split.span, ceil_div(keys, _MOST_SPLITS))
    splits = ceil_div(keys, span)
    parts = Tensor(
        TensorInfo(
            (heads, splits if is_fixed(splits) else _MOST_SPLITS, queries, value_depth + 2), np.float32
        )
    )
    settings = {"queries": queries, "value_depth": value_depth, "lanes": lanes}
    settings["nan_as_zero"] = node.attrs["nan_as_zero"]

    def finishing_kernel() -> Kernel:
        # The caches are read from memory.
        kernel = Kernel(Region([each for each in region.producers.values() if each.op != "append"]))
        kernel.sizes(splits=splits)
        kernel.pointer("parts", parts, writable=True)
        by_query = {"z": heads, "row": queries, "d": value_depth}
        kernel.writer("finish", node.output, region.output, by_query, lanes, region.place_in_output())
        kernel.helper("exp", ctype(np.float32))
        return kernel

    kernel = finishing_kernel()
    kernel.sizes(keys=keys, span=span)
    kernel.scalar(np.array(node.attrs["scale"], np.float32), "scale")
    kernel.helper("exp", ctype(np.float32, lanes))
    for i, append in enumerate(problem.appends):
        (new,) = append.inputs
        kernel.sizes(**{f"earlier{i}": keys - new.shape[0]})
        by_key = dict(zip(("row", "z", "d"), new.shape, strict=True))
        kernel.writer(f"append{i}", None, new, by_key, lanes, at_end_of=append.output)
    for name, x in (("query", q), ("key", k), ("value_at", v)):
        kernel.reader(name, x, {"z": heads, "row": x.shape[-2], "d": x.shape[-1]}, lanes)
    for x in mask:
        index = broadcast_view(x.shape, (*q.shape[:-1], keys))
        kernel.reader("mask", x, {"z": heads, "row": queries, "col": keys}, 1, index)
    launch = kernel.launch(
        "decoding_cpu" if target.cpu_schedule else "decoding_gpu",
        (splits, heads),
        split.threads,
        depth=depth,
        threads=split.threads,
        has_mask=bool(mask),
        appended_widths=tuple(int(append.output.shape[2]) for append in problem.appends),
        **settings,
    )
    if same_size(splits, 1):
        return [launch]
    threads = target.group_size(64)
    groups = (ceil_div(queries * value_depth // lanes, threads), heads)
    join = finishing_kernel().launch("decoding_join", groups, threads, **settings)
    return [launch, join._replace(rounds=smaller(splits - 1, 1), is_optional=True)]


def _for_cores(problem: Decoding, target: Target) -> list[Split]:
    return [Split(1, span) for span in (256, 128, 512, 1024)]


def _for_groups(problem: Decoding, target: Target) -> list[Split]:
    queries, depth, value_depth = problem.sizes
    sizes = dict.fromkeys((2 * target.profile.threads, 256, 512, 128, 64, 32))
    return [
        Split(threads, threads * chunks)
        for threads, chunks in product(sizes, (2, 1, 4))
        if value_depth // 4 <= threads <= target.largest_group
        and 4 * queries * (5 * threads + depth + 16) <= target.local_bytes
    ]


DECODINGS = Family(
    "decoding",
    (Variant("vectors", _for_cores, _plan, cpu_schedule=True), Variant("split_keys", _for_groups, _plan)),
)

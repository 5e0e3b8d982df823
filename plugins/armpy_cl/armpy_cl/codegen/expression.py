"""Writes the C statements that compute a few neighbouring elements of a tensor, from tensors in memory.

This one generator serves elementwise kernels, and the prologues and epilogues of all others.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from armpy_cl.codegen.formulas import formula
from armpy_cl.codegen.shortcuts import shortened
from armpy_cl.codegen.types import CType, ctype
from armpy_cl.codegen.views import (
    VIEW_OPS,
    Dims,
    View,
    broadcast_view,
    contiguous_strides,
    digit_view,
    view,
    view_of,
)
from armpy_cl.sizes import is_multiple
from armpy_core.backend import Node, Tensor, same_size

if TYPE_CHECKING:
    from armpy_cl.codegen.kernel import Kernel

# Views applied in turn to the flat index of the coordinates. There is more than one where they do not merge.
Index: TypeAlias = tuple[View, ...]


class Address(NamedTuple):
    """`step` leads from one lane to the next, if they are evenly spaced. `aligned` is to whole vectors."""

    code: str
    step: int | None
    aligned: bool


def followed_by(index: Index, inner: View) -> Index:
    merged = index[-1].then(inner)
    return (*index[:-1], merged) if merged else (*index, inner)


class Expression:
    """`coordinates` maps C variables to their sizes. The lanes run along the last, and stay within it."""

    def __init__(
        self,
        kernel: Kernel,
        producers: Mapping[Tensor, Node],
        coordinates: Mapping[str, int],
        lanes: int,
        given: Mapping[Tensor, str] | None = None,
    ) -> None:
        self.lines: list[str] = []
        self._kernel, self._producers, self._lanes = kernel, producers, lanes
        self._names, self._sizes = list(coordinates), list(coordinates.values())
        self._given = given or {}
        self._values: dict[tuple[Tensor, Index], str] = {}
        self._addresses: dict[Index, Address] = {}

    def value(self, tensor: Tensor, index: Index) -> str:
        """The name of a variable that holds the elements."""
        if tensor in self._given:
            return self._given[tensor]
        if (tensor, index) not in self._values:
            self._values[tensor, index] = self._compute(tensor, index)
        return self._values[tensor, index]

    def store(self, tensor: Tensor, index: Index, value: str) -> None:
        t, pointer = ctype(tensor.dtype, self._lanes), self._kernel.buffer(tensor, writable=True)
        address = self.address(index)
        assert self._lanes == 1 or address.step == 1
        value = f"ONE_IF({value})" if t.kind == "b" else value
        value = t.narrow(value)
        if t.lanes == 1:
            self.lines.append(f"{pointer}[{address.code}] = {value};")
        elif address.aligned and t.like(t.stored) == "ushort8":
            self.lines.append(f"STORE_EIGHT_SHORTS({pointer} + {address.code}, {value});")
        else:
            macro = "STORE_ALIGNED" if address.aligned else "STORE"
            self.lines.append(f"{macro}({t.stored}, {t.lanes}, {pointer} + {address.code}, {value});")

    def place(self, tensor: Tensor, index: Index) -> tuple[Tensor, Address]:
        """Where the elements come from, past all views and any widening of float16."""
        while node := self._producers.get(tensor):
            if node.op in VIEW_OPS:
                index = index if node.op == "reshape" else followed_by(index, view_of(node))
            elif not (node.op == "cast" and node.inputs[0].dtype == np.float16 and tensor.dtype.kind == "f"):
                break
            tensor = node.inputs[0]
        return tensor, self.address(index)

    def _define(self, t: CType | str, code: str) -> str:
        name = self._kernel.variable()
        self.lines.append(f"const {t} {name} = {code};")
        return name

    def _compute(self, tensor: Tensor, index: Index) -> str:
        t, node = ctype(tensor.dtype, self._lanes), self._producers.get(tensor)
        if node is None:
            if tensor.is_constant and tensor.size == 1:
                return self._define(t, t.splat(self._kernel.scalar(tensor.value)))
            address = self.address(index)
            if address.step is None:
                return self._lane_by_lane(tensor, index)
            return self._define(t, self._load(tensor, address))
        if node.op == "reshape":
            return self.value(node.inputs[0], index)
        if node.op in VIEW_OPS:
            return self.value(node.inputs[0], followed_by(index, view_of(node)))
        if node.op == "gather":
            return self._gather(node, index)
        if node.op in ("pad", "concat"):
            return self._choose(node, index)
        node, operands = shortened(node, self._producers), []
        for x in node.inputs:
            needs_view = not same_size(x.size, tensor.size) and not (x.size == 1 and x.is_constant)
            operands.append(
                self.value(
                    x, followed_by(index, broadcast_view(x.shape, tensor.shape)) if needs_view else index
                )
            )
        return self._define(t, formula(node, operands, self._lanes, self._kernel.helper))

    def _load(self, tensor: Tensor, address: Address, offsets: Sequence[str] = ()) -> str:
        """`offsets`, if given, are added to the address, one for each lane."""
        t, pointer = ctype(tensor.dtype, self._lanes), self._kernel.buffer(tensor)

        def element(at: str) -> str:
            return ctype(t.dtype).widen(f"{pointer}[{at}]")

        if t.lanes == 1 or (address.step == 0 and not offsets):
            code = t.splat(element(" + ".join([address.code, *offsets])))
        elif address.step == 1 and not offsets and address.aligned and t.like(t.stored) == "ushort8":
            code = t.widen(f"LOAD_EIGHT_SHORTS({pointer} + {address.code})")
        elif address.step == 1 and not offsets:
            code = f"LOAD{'_ALIGNED' * address.aligned}({t.stored}, {t.lanes}, {pointer} + {address.code})"
            code = t.widen(code)
        else:
            assert address.step is not None
            step = self._kernel.stride(address.step)
            places = [
                " + ".join([address.code, f"{i} * {step}", *offsets[i : i + 1]]) for i in range(t.lanes)
            ]
            code = t.splat(", ".join(map(element, places)))
        # Any byte but 0 is true.
        return (f"-({code} != 0)" if t.lanes == 1 else f"{code} != 0") if t.kind == "b" else code

    def _gather(self, node: Node, index: Index) -> str:
        (data, indices), axis = node.inputs, node.attrs["axis"]
        outer, size, inner = math.prod(data.shape[:axis]), data.shape[axis], math.prod(data.shape[axis + 1 :])
        in_data = followed_by(index, view([(outer, size * inner), (indices.size, 0), (inner, 1)]))
        in_indices = followed_by(index, view([(outer, 0), (indices.size, 1), (inner, 0)]))
        address = self.address(in_data)
        while widening := self._producers.get(data):
            assert widening.op == "cast", "fusion leaves the data of a gather in memory"
            data = widening.inputs[0]
        if address.step is None:
            return self._lane_by_lane(node.output, index)
        t, count = ctype(indices.dtype, self._lanes), self._kernel.number(size)
        position = f"{self._kernel.helper('position', t)}({self.value(indices, in_indices)}, {count})"
        offset = self._define(t.like("int"), f"{position} * {self._kernel.stride(inner)}")
        if self._lanes > 1 and self.address(in_indices).step != 0:
            code = self._load(data, address, [f"{offset}.s{i:x}" for i in range(self._lanes)])
        else:
            aligned = address.aligned and is_multiple(inner, self._lanes)
            first = offset if self._lanes == 1 else f"{offset}.s0"
            code = self._load(data, Address(f"{address.code} + {first}", address.step, aligned))
        return self._define(ctype(data.dtype, self._lanes), code)

    def _choose(self, node: Node, index: Index) -> str:
        """A pad or a concat: each input has a box of the output, and is read only there."""
        shape, t, number = node.output.shape, ctype(node.output.dtype, self._lanes), self._kernel.number
        name, statements = self._kernel.variable(), []
        for x, corner in _boxes(node):
            strides = contiguous_strides(x.shape)
            offset = -sum(start * stride for start, stride in zip(corner, strides, strict=True))
            in_box = followed_by(index, view(zip(shape, strides, strict=True), offset))
            conditions, lanes_inside = [], ""
            for axis, (start, size) in enumerate(zip(corner, x.shape, strict=True)):
                if same_size(size, shape[axis]):
                    continue
                at = self.address(followed_by(index, digit_view(shape, axis)))
                within, count = f"{at.code} - {number(start)}", number(size)
                if (
                    t.lanes == 1
                    or at.step == 0
                    or (
                        at.step == 1
                        and at.aligned
                        and is_multiple(start, t.lanes)
                        and is_multiple(size, t.lanes)
                    )
                ):
                    conditions.append(f"(uint)({within}) < (uint){count}")
                elif (
                    at.step == 1
                    and x not in self._producers
                    and x.size >= t.lanes
                    and self.address(in_box).step == 1
                ):
                    conditions.append(f"{within} > -{t.lanes} && {within} < {count}")
                    lanes_inside = f"as_{t.like('uint')}({_lane_numbers(t)} + {within}) < (uint){count}"
                else:
                    return self._lane_by_lane(node.output, index)
            branch = self._nested(self._names, self._lanes)
            if lanes_inside:
                mask = t.convert(lanes_inside, "long") if t.bits == 64 else lanes_inside
                value = f"{mask} ? {self._load_across_edge(x, self.address(in_box))} : {name}"
            else:
                value = branch.value(x, in_box)
            statements.append(
                f"if ({' && '.join(conditions) or 1}) {{ {' '.join(branch.lines)} {name} = {value}; }}"
            )
        fill = self._kernel.scalar(np.array(node.attrs["value"], t.dtype)) if node.op == "pad" else 0
        self.lines += [f"{t} {name} = {t.splat(fill)};", *statements]
        return name

    def _load_across_edge(self, tensor: Tensor, address: Address) -> str:
        """A vector of which some lanes are not wanted, and may lie outside the tensor."""
        at, size, lanes = address.code, self._kernel.number(tensor.size), self._lanes
        clamped = [f"MIN({at} + {i} < 0 ? 0 : {at} + {i}, {size} - 1)" for i in range(lanes)]
        whole, by_lane = (
            self._load(tensor, Address(at, 1, False)),
            self._load(tensor, Address("0", 0, False), clamped),
        )
        return f"((uint){at} <= (uint)({size} - {lanes}) ? {whole} : {by_lane})"

    def _lane_by_lane(self, tensor: Tensor, index: Index) -> str:
        t = ctype(tensor.dtype, self._lanes)
        lanes, lane = self._kernel.variable(), self._kernel.variable()
        single = self._nested([*self._names[:-1], f"({self._names[-1]} + {lane})"], 1)
        value = single.value(tensor, index)
        self.lines += [
            f"{t.scalar} {lanes}[{t.lanes}];",
            f"for (int {lane} = 0; {lane} < {t.lanes}; {lane}++) {{",
            *single.lines,
            f"{lanes}[{lane}] = {value}; }}",
        ]
        return self._define(t, t.splat(", ".join(f"{lanes}[{i}]" for i in range(t.lanes))))

    def _nested(self, names: Sequence[str], lanes: int) -> Expression:
        return Expression(self._kernel, self._producers, dict(zip(names, self._sizes, strict=True)), lanes)

    def address(self, index: Index) -> Address:
        if index not in self._addresses:
            code, step, aligned = (
                self._first_address(index[0]) if len(index) == 1 else self._later_address(index)
            )
            self._addresses[index] = Address(self._define("int", code), step, aligned)
        return self._addresses[index]

    def _first_address(self, first: View) -> Address:
        lanes, parts = self._lanes, first.split(self._sizes)
        if parts is None:
            strides = map(self._kernel.stride, contiguous_strides(self._sizes))
            flat = " + ".join(f"{name} * {stride}" for name, stride in zip(self._names, strides, strict=True))
            return Address(
                self._sum([(f"({flat})", first.dims)], first.offset), 0 if lanes == 1 else None, False
            )
        code = self._sum(list(zip(self._names, parts, strict=True)), first.offset)
        if lanes == 1 or not parts[-1]:
            return Address(code, 0, False)
        (size, step), others = parts[-1][-1], [dim for part in parts for dim in part][:-1]
        if not is_multiple(size, lanes) and len(parts[-1]) > 1:
            return Address(code, None, False)
        return Address(
            code, step, all(is_multiple(n, lanes) for n in (size, first.offset, *(s for _, s in others)))
        )

    def _later_address(self, index: Index) -> Address:
        earlier, last = self.address(index[:-1]), index[-1]
        code = self._sum([(earlier.code, last.dims)], last.offset)
        if earlier.step == 0 or not last.dims:
            return Address(code, 0, False)
        size, step = last.dims[-1]
        stays_in_one_dim = earlier.step == 1 and (
            len(last.dims) == 1 or (earlier.aligned and is_multiple(size, self._lanes))
        )
        return Address(code, step if stays_in_one_dim else None, False)

    def _sum(self, coordinates: Sequence[tuple[str, Dims]], offset: int) -> str:
        kernel = self._kernel
        terms = [] if same_size(offset, 0) else [kernel.number(offset)]
        for name, dims in coordinates:
            extents = contiguous_strides([size for size, _ in dims])
            for i, ((size, stride), extent) in enumerate(zip(dims, extents, strict=True)):
                if stride:
                    digit = f"(uint){name}" if extent == 1 else f"(uint){name} / {kernel.number(extent)}"
                    digit = f"{digit} % {kernel.number(size)}" if i else digit
                    digit = name if len(dims) == 1 else f"(int)({digit})"
                    terms.append(digit if stride == 1 else f"{digit} * {kernel.number(stride)}")
        return " + ".join(terms) or "0"


def _lane_numbers(t: CType) -> str:
    return f"({t.like('int')})({', '.join(map(str, range(t.lanes)))})"


def _boxes(node: Node) -> list[tuple[Tensor, list[int]]]:
    """Each input of a pad or a concat, with the output's coordinates of its first element."""
    if node.op == "pad":
        return [(node.inputs[0], [before for before, _ in node.attrs["pads"]])]
    boxes, start, axis = [], 0, node.attrs["axis"]
    for x in node.inputs:
        boxes.append((x, [start * (i == axis) for i in range(x.ndim)]))
        start += x.shape[axis]
    return boxes

"""Collects a kernel's parameters and generated functions, and describes its launch. Nothing here compiles."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from armpy_cl.codegen.expression import Expression, Index
from armpy_cl.codegen.region import Region
from armpy_cl.codegen.types import CType, ctype
from armpy_cl.codegen.views import View, identity
from armpy_cl.sizes import is_fixed
from armpy_core.backend import Array, Size, Tensor, typical_size

MOST_ARGUMENT_BYTES = 1024  # All that a device need take.


class Packed(NamedTuple):
    """A constant, rearranged by `pack`. `form` tells one arrangement from another."""

    constant: Tensor
    dtype: np.dtype[Any]
    form: Hashable
    pack: Callable[[Array], Array]


class Image(Packed):
    """Floats in a two-dimensional image. `pack` gives its rows, and four neighbours make a texel."""


class Zeros(NamedTuple):
    """A buffer of at least this many zero bytes."""

    nbytes: int


class Counters(Zeros):
    """A kernel may change them, if it leaves them zero. Only the launches of one queue share them."""


# A Tensor that is no constant, input or output of the workload is scratch memory between its launches.
Memory: TypeAlias = Tensor | Packed | Zeros


class Source(NamedTuple):
    """All that a program's text depends on."""

    template: str
    settings: tuple[tuple[str, Any], ...]
    pointers: tuple[tuple[str, str], ...]
    numbers: tuple[tuple[str, str], ...]
    constants: tuple[tuple[str, int], ...]
    helpers: tuple[tuple[str, CType], ...]
    functions: tuple[str, ...]
    numbers_in_memory: bool = False  # They are then in one more buffer, being too many for an argument.


class Launch(NamedTuple):
    """The arguments are `buffers`, and then `numbers` as one struct: each argument slows a launch.

    With `rounds` it is launched that many times, and `get_global_id(len(groups))` tells which this is.
    With `slices` its groups are shared among that many launches, which the kernel does not notice.
    """

    source: Source
    buffers: tuple[Memory, ...]
    numbers: bytes
    groups: tuple[int, ...]
    group_size: int
    rounds: int = 1
    ints: tuple[int, ...] = ()  # The last of the numbers, from the byte `ints_at` on. They may be symbolic.
    ints_at: int = 0
    variant: str = ""  # Of kernels/variants.py, if its family has any.
    slices: int = 1
    is_optional: bool = False  # It has one round or none.
    local_bytes: int = 0  # Of a work-group, where that limits how many a compute unit holds.

    @property
    def argument_bytes(self) -> int:
        return 8 * len(self.buffers) + len(self.numbers)


class Kernel:
    def __init__(self, region: Region | None = None) -> None:
        self._producers = region.producers if region else {}
        self._pointers: dict[tuple[str, str], Memory] = {}
        self._numbers: dict[tuple[str, str], float] = {}
        self._buffers: dict[Tensor, str] = {}
        self._constants: dict[str, int] = {}
        self._helpers: dict[tuple[str, CType], None] = {}
        self._functions: list[str] = []
        self._variables = itertools.count()

    def enter(self, region: Region) -> None:
        """Functions that are defined from now on compute the nodes of `region`."""
        self._producers = region.producers

    def sizes(self, compiled_in: bool = False, /, **sizes: int) -> None:
        """Name ints for the template. They are arguments, so that a new size needs no new program."""
        if compiled_in:
            self._constants.update({name: int(value) for name, value in sizes.items()})
        else:
            for name, value in sizes.items():
                self._numbers["int", name] = value

    def pointer(self, name: str, memory: Memory, dtype: Any = None, writable: bool = False) -> str:
        """Name a buffer for the template."""
        stored = ctype(memory.dtype if dtype is None else dtype).stored  # type: ignore[union-attr]
        declared = f"global {'' if writable else 'const '}{stored} *"
        self._pointers["read_only image2d_t " if isinstance(memory, Image) else declared, name] = memory
        return name

    def reader(
        self, name: str, tensor: Tensor, coordinates: Mapping[str, int], lanes: int, index: View | None = None
    ) -> None:
        """Define `name(ARGUMENTS, *coordinates)`, which gives elements of `tensor`, through `index`."""
        expression = Expression(self, self._producers, coordinates, lanes)
        value = expression.value(tensor, (index or identity(math.prod(coordinates.values())),))
        self._function(ctype(tensor.dtype, lanes), name, coordinates, [*expression.lines, f"return {value};"])

    def locator(self, name: str, tensor: Tensor, coordinates: Mapping[str, int], stored: CType) -> bool:
        """Define `name(ARGUMENTS, *coordinates)`, which points at elements of `tensor`. False, and nothing is
        defined, unless they lie in memory as aligned vectors of that type.
        """
        index = (identity(math.prod(coordinates.values())),)
        memory, address = Expression(Kernel(), self._producers, coordinates, stored.lanes).place(
            tensor, index
        )
        if memory in self._producers or memory.dtype != stored.dtype or address[1:] != (1, True):
            return False
        expression = Expression(self, self._producers, coordinates, stored.lanes)
        result = f"return {self.buffer(memory)} + {expression.place(tensor, index)[1].code};"
        self._function("global const void *", name, coordinates, [*expression.lines, result])
        return True

    def mapping(self, name: str, index: View, size: int) -> None:
        """Define `name(ARGUMENTS, i)`, which applies `index` to an int below `size`."""
        expression = Expression(self, {}, {"i": size}, 1)
        address = expression.address((index,))
        self._function("int", name, {"i": size}, [*expression.lines, f"return {address.code};"])

    def writer(
        self,
        name: str,
        given: Tensor | None,
        output: Tensor,
        coordinates: Mapping[str, int],
        lanes: int,
        index: View | None = None,
        at_end_of: Tensor | None = None,
        moved: View | None = None,
    ) -> None:
        """Define `name(ARGUMENTS, *coordinates, value)`, which computes and stores elements of `output` from
        those of `given`. `index` and then `moved` lead from the coordinates to the output, which may lie
        `at_end_of` another.
        """
        expression = Expression(self, self._producers, coordinates, lanes, {given: "value"} if given else {})
        at: Index = (index or identity(math.prod(coordinates.values())),)
        if moved:
            merged = at[0].then(moved)
            at = (merged,) if merged and merged.split(list(coordinates.values())) else (*at, moved)
        place = (at[0]._replace(offset=at_end_of.size - output.size),) if at_end_of else at
        expression.store(
            at_end_of or output, place, expression.value(self._before_narrowing(output, given), at)
        )
        value = [f"{ctype(given.dtype, lanes)} value"] if given else []
        self._function("void", name, coordinates, expression.lines, *value)

    def converter(
        self, name: str, given: Tensor | None, output: Tensor, coordinates: Mapping[str, int], lanes: int
    ) -> None:
        """As `writer`, but the function returns what that would store."""
        expression = Expression(self, self._producers, coordinates, lanes, {given: "value"} if given else {})
        result = expression.value(self._before_narrowing(output, given), (identity(output.size),))
        t, value = ctype(output.dtype, lanes), [f"{ctype(given.dtype, lanes)} value"] if given else []
        lines = [*expression.lines, f"return {t.narrow(result)};"]
        self._function(t.like(t.stored), name, coordinates, lines, *value)

    def launch(
        self, template: str, groups: tuple[int, ...], group_size: int = 1, /, **settings: Hashable
    ) -> Launch:
        """Work-groups are one-dimensional. `settings` are the template's variables."""
        # With the wide ones first, no compiler puts padding between them.
        wide_first = sorted(self._numbers, key=lambda number: number[0] not in ("long", "ulong", "double"))
        numbers = sorted(wide_first, key=lambda number: number[0] == "int")
        layout = "".join([_STRUCT_CODES[declared] for declared, _ in numbers])
        values: list[Any] = [self._numbers[number] for number in numbers]
        packed = struct.pack(f"={layout}", *map(typical_size, values))
        ints = tuple(values[len(values) - layout.count("i") :])
        source = Source(
            template,
            tuple((name, int(x) if isinstance(x, Size) else x) for name, x in settings.items()),
            tuple(self._pointers),
            tuple(numbers),
            tuple(self._constants.items()),
            tuple(self._helpers),
            tuple(self._functions),
        )
        padded, buffers = packed + bytes(-len(packed) % 8), tuple(self._pointers.values())
        return Launch(
            source, buffers, padded, groups, int(group_size), ints=ints, ints_at=len(packed) - 4 * len(ints)
        )

    def helper(self, name: str, t: CType) -> str:
        """The name of a function from templates/functions.cl.j2."""
        t = ctype(t.held, t.lanes)
        for needed in _HELPERS_USED.get(name, ()):
            self.helper(needed, t)
        self._helpers[name, t] = None
        return f"{name}_{t}"

    def buffer(self, tensor: Tensor, writable: bool = False) -> str:
        if tensor not in self._buffers:
            self._buffers[tensor] = self.pointer(f"p{len(self._pointers)}", tensor, writable=writable)
        return self._buffers[tensor]

    def number(self, value: int) -> str:
        name = f"n{len(self._numbers)}"
        self._numbers["int", name] = value
        return name

    def stride(self, value: int) -> str:
        return str(value) if is_fixed(value) and value in (0, 1) else self.number(value)

    def scalar(self, value: Array, name: str = "") -> str:
        t, name = ctype(value.dtype), name or f"c{len(self._numbers)}"
        self._numbers[t.scalar, name] = -value.item() if t.kind == "b" else value.item()
        return name

    def variable(self) -> str:
        return f"v{next(self._variables)}"

    def _before_narrowing(self, output: Tensor, given: Tensor | None) -> Tensor:
        """Storing as float16 rounds anyway."""
        last = self._producers.get(output) if output is not given else None
        narrows = last and last.op == "cast" and last.inputs[0].dtype == "f4" and output.dtype == "f2"
        return last.inputs[0] if last and narrows else output

    def _function(
        self, result: CType | str, name: str, coordinates: Mapping[str, int], lines: list[str], *more: str
    ) -> None:
        parameters = ", ".join(["PARAMETERS", *(f"int {each}" for each in coordinates), *more])
        self._functions.append("\n    ".join([f"INLINE {result} {name}({parameters}) {{", *lines]) + "\n}")


_HELPERS_USED = {
    "sigmoid": ("exp",),
    "erf": ("normal_tail",),
    "gelu": ("normal_tail",),
    "gelu_by_tanh": ("exp",),
    "mul_high": ("wrapping_mul_high",),
}
_STRUCT_CODES = {"int": "i", "uint": "I", "long": "q", "ulong": "Q", "float": "f", "double": "d"}

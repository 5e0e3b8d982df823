"""Joins the sources of kernels into one, because much of a build's cost is the same for any program."""

import re
from collections.abc import Iterable, Mapping, Sequence

from armpy_cl.device.nvidia import ON_HOPPER

MOST_KERNELS = 12
WANTS_MANY_REGISTERS = "#define WANTS_MANY_REGISTERS"  # That takes an option, which holds for a whole batch.


def shared_out(texts: Mapping[str, str], builders: int) -> list[Sequence[str]]:
    """Their names in batches of about equal size, and as many for each builder."""
    # A chain or a relay redefines words of the language, and is as long as a batch anyway.
    alone = [name for name, text in texts.items() if "#define kernel " in text]
    greedy = [name for name, text in texts.items() if WANTS_MANY_REGISTERS in text and name not in alone]
    # Their batches are assembled twice.
    for_hopper = [name for name, text in texts.items() if ON_HOPPER in text and name not in alone]
    others = [name for name in texts if name not in (*alone, *greedy, *for_hopper)]
    shared = (*_in_parts(greedy, 1), *_in_parts(for_hopper, builders), *_in_parts(others, builders))
    return [*([name] for name in alone), *shared]


def _in_parts(names: Sequence[str], builders: int) -> list[Sequence[str]]:
    count = min(builders * -(-len(names) // (builders * MOST_KERNELS)), len(names))
    return [names[i::count] for i in range(count)]


def joined(texts: Iterable[str]) -> str:
    """Macros give each text's declarations names of their own, and none of its macros outlives it."""
    first, *others = texts
    lines = []
    for place, text in enumerate(others):
        declared, macros = names_in(text)
        lines += [f"#define {name} {name}_in_{place}" for name in declared]
        lines += [text, *(f"#undef {name}" for name in declared + macros)]
    return "\n".join([*lines, first])


def with_locals_in_struct(text: str) -> str:
    """Only a kernel can declare local memory. So the program's one gets its arrays as `Locals *locals`."""
    fields = []

    def pointers(declaration: re.Match[str]) -> str:
        kind, arrays = declaration.groups()
        fields.append(f"{kind} {arrays};")
        named = re.findall(r"(\w+)\[[^]]*\]((?:\[[^]]*\])*)", arrays)
        return "".join(f"local {kind} (*const {name}){inner} = locals->{name};" for name, inner in named)

    text = re.sub(r"^ *(?:volatile )?local (\w+) (\w+\[.*);$", pointers, text, flags=re.MULTILINE)
    return re.sub(
        r"^ *kernel ",
        f"typedef struct {{ {' '.join(fields) or 'int none;'} }} Locals;\nkernel ",
        text,
        flags=re.MULTILINE,
    )


def names_in(text: str) -> tuple[list[str], list[str]]:
    """The functions and types that a program declares, and its macros."""
    functions = re.findall(r"^ *(?:INLINE|static) [^(]*?(\w+)\(", text, re.MULTILINE)
    types = re.findall(r"^ *typedef .* (\w+);$", text, re.MULTILINE)
    return functions + types, re.findall(r"^ *#define (\w+)", text, re.MULTILINE)

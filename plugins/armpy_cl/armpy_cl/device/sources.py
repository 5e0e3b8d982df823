"""Renders the templates, and names what they would give."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from armpy_cl.codegen.formulas import extreme
from armpy_cl.codegen.kernel import Source
from armpy_cl.codegen.types import ctype
from armpy_cl.device.batches import names_in, with_locals_in_struct

if TYPE_CHECKING:
    import jinja2

_PACKAGE = Path(__file__).parent.parent


class Compiler(NamedTuple):
    """What templates may know of the device's compiler."""

    is_cpu: bool
    clang_for_cpu: bool
    divides_exactly: bool
    vnni: str = ""  # The encoding of those instructions, "avx512" or "avx", if the program is to use them.
    in_slices: bool = False
    is_nvidia: bool = False


def name_of(label: str, *inputs: object) -> str:
    """A kernel's name, which stands for its text. It needs no Jinja, which would slow a warm start."""
    return f"{label}_{hashlib.sha256(_templates_digest() + repr(inputs).encode()).hexdigest()[:32]}"


def render(source: Source, compiler: Compiler, **more: object) -> str:
    """`more` is the kernel's name as `unique_name`, or its number as a `member` of a chain."""
    template = _environment().get_template(f"{source.template}.cl.j2")
    return template.render(dict(source.settings), **source._asdict(), compiler=compiler, **more)


def plain(name: str) -> str:
    return (_PACKAGE / "templates" / f"{name}.cl").read_text("utf-8")


@cache
def _templates_digest() -> bytes:
    """The store's keys tell of edits to the Python files alone."""
    paths = sorted((_PACKAGE / "templates").iterdir())
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


@cache
def _environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("armpy_cl"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(ctype=ctype, extreme=extreme, program_text=render, names_in=names_in)
    environment.globals.update(with_locals_in_struct=with_locals_in_struct)
    return environment

"""Renders the templates."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from armpy_cl.codegen.formulas import extreme
from armpy_cl.codegen.kernel import Source
from armpy_cl.codegen.types import ctype
from armpy_cl.device.caches import cached_text

if TYPE_CHECKING:
    import jinja2


class Compiler(NamedTuple):
    """What templates may know of the device's compiler."""

    is_cpu: bool
    clang_for_cpu: bool
    divides_exactly: bool
    has_vnni: bool = False


def render(source: Source, compiler: Compiler) -> str:
    # Importing Jinja and parsing templates would be a fifth of a warm start.
    return cached_text(repr((source, compiler)), lambda: _program_text(source, compiler))


def _program_text(source: Source, compiler: Compiler, **more: object) -> str:
    template = _environment().get_template(f"{source.template}.cl.j2")
    return template.render(dict(source.settings), **source._asdict(), compiler=compiler, **more)


def _names_in(text: str) -> tuple[list[str], list[str]]:
    """The functions and types that a program declares, and its macros."""
    functions = re.findall(r"^ *(?:INLINE|static) [^(]*?(\w+)\(", text, re.MULTILINE)
    types = re.findall(r"^ *typedef .* (\w+);$", text, re.MULTILINE)
    return functions + types, re.findall(r"^ *#define (\w+)", text, re.MULTILINE)


def plain(name: str) -> str:
    return files("armpy_cl").joinpath("templates", name).read_text("utf-8")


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
    environment.globals.update(ctype=ctype, extreme=extreme, program_text=_program_text, names_in=_names_in)
    return environment

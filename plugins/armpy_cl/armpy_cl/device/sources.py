"""Renders the templates."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import jinja2

from armpy_cl.codegen.formulas import extreme
from armpy_cl.codegen.kernel import Source
from armpy_cl.codegen.types import ctype


class Compiler(NamedTuple):
    """What templates may know of the device's compiler."""

    is_cpu: bool
    clang_for_cpu: bool
    divides_exactly: bool


def render(source: Source, compiler: Compiler) -> str:
    template = _environment().get_template(f"{source.template}.cl.j2")
    return template.render(dict(source.settings), **source._asdict(), compiler=compiler)


def plain(name: str) -> str:
    return files("armpy_cl").joinpath("templates", name).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("armpy_cl"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(ctype=ctype, extreme=extreme)
    return environment

"""Renders the templates."""

from __future__ import annotations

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
    def from_template() -> str:
        template = _environment().get_template(f"{source.template}.cl.j2")
        return template.render(dict(source.settings), **source._asdict(), compiler=compiler)

    # Importing Jinja and parsing templates would be a fifth of a warm start.
    return cached_text(repr((source, compiler)), from_template)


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
    environment.globals.update(ctype=ctype, extreme=extreme)
    return environment

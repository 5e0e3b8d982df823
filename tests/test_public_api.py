"""What is public is kept for good. After a deliberate change, run this file to write public_api.txt anew."""

import inspect
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path

from armpy_core.backend import hooks
from armpy_core.tools import comparing, inspection, nans, profiling, timing

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = (
    "",
    ".backend",
    ".compat",
    ".compat.litert",
    ".compat.onnx",
    ".compat.onnxruntime",
    ".testing",
    ".tools",
)
MADE_BY_ARMPY = (
    "Binding",
    "IOBinding",
    "Size",
    "Stream",
    "Network",
    "OrtValue",
    "SignatureRunner",
    "StandaloneBackend",
    "Tensor",
)
# The tools return these, so their fields are public though their names are not.
REPORTS = (
    nans.NanOrigin,
    *(comparing.Comparison, comparing.Divergence, profiling.Profile, profiling.Entry, timing.Timing),
    *(inspection.Inspection, inspection.NodeReport, inspection.WorkloadReport, inspection.CopyReport),
)


def parameters(function):
    """Without annotations, and without the address that a function as a default would show."""
    bare = [
        each.replace(annotation=each.empty, default=... if inspect.isfunction(each.default) else each.default)
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare))


def members(kind):
    if is_dataclass(kind):
        yield from (field.name for field in fields(kind) if not field.name.startswith("_"))
    if issubclass(kind, Enum):
        yield from kind.__members__
        return
    for name, member in vars(kind).items():
        made_by_users = not is_dataclass(kind) and kind.__name__ not in MADE_BY_ARMPY
        if name.startswith("_") and name != "__call__" and not (name == "__init__" and made_by_users):
            continue
        if inspect.isroutine(member) and not isinstance(member, cached_property):
            yield name + parameters(getattr(kind, name))
        elif isinstance(member, property | cached_property) or inspect.ismemberdescriptor(member):
            yield name


def described(name, value):
    if inspect.isroutine(value):
        yield name + parameters(value)
        return
    kind = value if inspect.isclass(value) else type(value)
    is_ours = kind.__module__.startswith("armpy_")
    bases = [base.__name__ for base in kind.__bases__ if base is not object] if is_ours else []
    yield f"{name} < {', '.join(bases)}" if bases else name
    if is_ours:
        yield from (f"{name}.{member}" for member in sorted(set(members(kind))))


def public_api():
    lines = []
    for module in map(import_module, [*(f"armpy_core{suffix}" for suffix in MODULES), "armpy_cl"]):
        for name in sorted(module.__all__):
            lines += described(f"{module.__name__}.{name}", getattr(module, name))
    for name in sorted(name for name in vars(hooks) if name.startswith("armpy_")):
        lines += described(f"hook {name}", getattr(hooks, name))
    for report in REPORTS:
        lines += described(f"report {report.__name__}", report)
    return lines


def test_the_public_api_is_as_pinned():
    assert public_api() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")

"""Who may import whom."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import armpy_core
import armpy_core.backend

ROOT = Path(__file__).parents[2]
PUBLIC = {"armpy_core": armpy_core.__all__, "armpy_core.backend": armpy_core.backend.__all__}
# Public too, but for users alone: a backend has no need of them.
PUBLIC_FOR_EXAMPLES = ("armpy_core.compat", "armpy_core.testing", "armpy_core.tools")
PLUGINS = {"armpy_cl", "armpy_ref"}

# Each part of the core may import itself and the parts on earlier rows.
LAYERS = [
    {"errors", "_defaults", "_limits", "_text"},
    {"_files", "_progress"},
    {"graph"},
    {"ops"},
    {"quantization"},
    {"passes", "backend"},
    {"traces"},
    {"readers"},
    {"planning"},
    {"runtime"},
    {"__init__"},
    {"compat", "tools"},
    {"testing"},
    {"cli"},
    {"__main__"},
]


def sources(folder):
    paths = (ROOT / folder).rglob("*.py")
    return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(ROOT).parts)]


def imports(source):
    """(module, name) of each import, wherever it stands. The name is None for `import module`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (("." * node.level + (node.module or ""), alias.name) for alias in node.names)


def private_imports(source, also_public=()):
    return [
        (module, name)
        for module, name in imports(source)
        if module.partition(".")[0] == "armpy_core"
        and not (module in PUBLIC and name in (None, *PUBLIC[module]))
        and not f"{module}.{name}".startswith(also_public)
    ]


def plugins_imported(path):
    return {module.partition(".")[0] for module, _ in imports(path.read_text())} & PLUGINS


def part_of_core(module, name):
    if module != "armpy_core":
        return module.split(".")[1]
    return name if name and name not in PUBLIC[module] and not name.startswith("__") else "__init__"


def test_the_core_imports_no_backend():
    for path in sources("armpy_core"):
        assert not plugins_imported(path), path
        assert "pyopencl" not in {module.partition(".")[0] for module, _ in imports(path.read_text())}, path


def test_the_parts_of_the_core_import_one_way():
    layer = {part: row for row, parts in enumerate(LAYERS) for part in parts}
    for path in sources("armpy_core"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        assert own in layer, f"give {own} its place in LAYERS"
        for module, name in imports(path.read_text()):
            assert not module.startswith("."), f"{path} has a relative import, which these rules cannot see"
            if module.partition(".")[0] == "armpy_core":
                other = part_of_core(module, name)
                assert other == own or layer[other] < layer[own], f"{path} imports {module}"


@pytest.mark.parametrize("part", ["planning", "runtime"])
def test_no_files_need_each_other(part):
    needs = {
        f"armpy_core.{part}.{path.stem}": {
            full for module, name in imports(path.read_text()) for full in (module, f"{module}.{name}")
        }
        for path in sources(f"armpy_core/{part}")
    }
    assert needs.keys() <= set(TopologicalSorter(needs).static_order())


@pytest.mark.parametrize("part", ["tools", "cli"])
def test_tools_and_commands_touch_nothing_private_of_a_network(part):
    for path in sources(f"armpy_core/{part}"):
        assert not re.search(r"\b(net|network|reference)\._[a-z]", path.read_text()), path


def test_the_drop_ins_use_networks_as_any_program_does():
    for path in sources("armpy_core/compat"):
        source = path.read_text()
        assert not [module for module, _ in imports(source) if module.startswith("armpy_core.runtime")], path
        assert "network._" not in source, path


@pytest.mark.parametrize("plugin", sorted(PLUGINS))
def test_a_plugin_imports_only_what_a_stranger_can(plugin):
    paths = sources(f"plugins/{plugin}/{plugin}")
    assert paths
    for path in paths:
        assert not private_imports(path.read_text()), path
        assert plugins_imported(path) <= {plugin}, path


def test_examples_import_only_what_is_public():
    for path in sources("examples"):
        assert not private_imports(path.read_text(), PUBLIC_FOR_EXAMPLES), path
        assert not plugins_imported(path), path


@pytest.mark.parametrize(
    "line",
    [
        "import armpy_core.runtime",
        "from armpy_core import runtime",
        "from armpy_core.backend import releasing",
        "def f():\n    from armpy_core.graph import Node",
    ],
)
def test_a_private_import_is_noticed(line):
    assert private_imports(line)


def test_importing_the_core_loads_no_backend_and_no_file_format():
    code = "import sys, armpy_core; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {*PLUGINS, "pyopencl", "onnx", "tflite", "typer", "PIL"}

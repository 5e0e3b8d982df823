"""Lays packages out as pip would, without its seconds of waiting."""

import importlib
import sys
import tomllib
from importlib.metadata import MetadataPathFinder
from shutil import copy, copytree

from armpy_core.backend import discovery

WORKING = """
import numpy as np
from armpy_core.backend import *

@hookimpl
def armpy_backend():
    return BackendInfo(NAME, api_version=1)

@hookimpl
def armpy_supports(node):
    return node.op == "neg"

@hookimpl
def armpy_create_workload(device, node, inputs, outputs):
    return HostWorkload(device, node, np.negative, inputs, outputs)
"""


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.folder.mkdir()
        self._modules = []

    def add(self, name, changes="", distribution=None):
        """A working backend, with `changes` appended to its source."""
        distribution = distribution or f"armpy-{name}"
        module = distribution.replace("-", "_")
        (self.folder / f"{module}.py").write_text(f"NAME = {name!r}\n{WORKING}\n{changes}\n")
        self.declare(distribution, {name: module})

    def add_project(self, project, source):
        """`source` is the project's module or package."""
        settings = tomllib.loads((project / "pyproject.toml").read_text())["project"]
        (copytree if (project / source).is_dir() else copy)(project / source, self.folder / source)
        self.declare(settings["name"], settings["entry-points"]["armpy"])

    def declare(self, distribution, entry_points):
        metadata = self.folder / f"{distribution.replace('-', '_')}-1.2.3.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.2.3\n")
        lines = [f"{name} = {module}" for name, module in entry_points.items()]
        (metadata / "entry_points.txt").write_text("\n".join(["[armpy]", *lines]))
        self._modules += [module.partition(".")[0] for module in entry_points.values()]
        _look_again()

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] in self._modules]:
            del sys.modules[name]
        _look_again()


def _look_again():
    importlib.invalidate_caches()
    MetadataPathFinder().invalidate_caches()
    discovery._installed.cache_clear()

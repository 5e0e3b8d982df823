import importlib.util
from pathlib import Path

import pytest


@pytest.fixture
def example():
    """Imports an example by name. It is not in sys.modules, so it pickles by value, as a script does."""

    def load(name):
        spec = importlib.util.spec_from_file_location(
            name, Path(__file__).parents[2] / "examples" / f"{name}.py"
        )
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load

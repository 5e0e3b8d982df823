"""What the commands inspect, bench, profile, compare, tune and compile do, from Python."""

from armpy_core.tools.comparing import compare
from armpy_core.tools.inspecting import inspect
from armpy_core.tools.preparing import prepare
from armpy_core.tools.profiling import profile
from armpy_core.tools.samples import random_inputs
from armpy_core.tools.timing import bench
from armpy_core.tools.tuning import tune

__all__ = ["bench", "compare", "inspect", "prepare", "profile", "random_inputs", "tune"]

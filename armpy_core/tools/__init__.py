"""What the commands inspect, bench, profile and compare do, from Python."""

from armpy_core.tools.samples import random_inputs

__all__ = ["random_inputs"]

"""Other runtimes, each as a function that runs one model on fixed inputs."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

Feeds = dict[str, np.ndarray]


def tinygrad_run(path: Path, feeds: Feeds) -> Callable[[], np.ndarray]:
    """The first output, on OpenCL."""
    os.environ["DEV"] = "CL"
    from tinygrad import Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(path)
    step = TinyJit(lambda **inputs: next(iter(runner(inputs).values())).realize())
    return lambda: step(**{name: Tensor(x) for name, x in feeds.items()}).numpy()

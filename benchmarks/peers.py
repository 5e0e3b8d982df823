"""Other runtimes, each as a function that runs one model on fixed inputs and returns its outputs."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]

THREADS = os.cpu_count()


def onnxruntime_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def onnxruntime(path: Path, feeds: Feeds) -> Run:
    session = onnxruntime_session(path)
    return lambda: session.run(None, feeds)


def openvino(path: Path, feeds: Feeds) -> Run:
    sys.modules["openvino_telemetry"] = None  # Without that module it reports nothing.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: x.shape for name, x in feeds.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(feeds).values())


def litert(path: Path, feeds: Feeds, reference_kernels: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference_kernels else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=THREADS, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run() -> list[np.ndarray]:
        for detail, x in zip(inputs, feeds.values(), strict=True):
            interpreter.set_tensor(detail["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in outputs]

    return run


def tinygrad(path: Path, feeds: Feeds) -> Run:
    """On OpenCL, untuned."""
    os.environ["DEV"] = "CL"
    from tinygrad import Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(path)
    step = TinyJit(lambda **inputs: [y.realize() for y in runner(inputs).values()])
    return lambda: [y.numpy() for y in step(**{name: Tensor(x) for name, x in feeds.items()})]

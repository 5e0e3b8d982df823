"""Times armpy on a GPU beside its peers, from pinned host memory to pinned host memory. It needs CUDA.

python benchmarks/gpu.py [--models resnet50 ...] [--sides portable compiled ...] [--json FILE]

Each cell is a process, so that they compile side by side. When all are ready they take turns at the GPU.
"""

import argparse
import copy
import json
import multiprocessing
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import networks
import numpy as np
import peers
import torch
from armpy_cl.device.fallbacks import NodeWorkload
from measuring import quickest_seconds_of, relative_error, seconds_of
from torch.utils.flop_counter import FlopCounterMode

import armpy_core as armpy

Run = Callable[[], np.ndarray]
# Beyond these a side is broken, and is not timed. Each error is reported.
TOLERANCES = {"float32": 1e-4, "float16": 1e-1}
LARGER_BATCHES = {"resnet50": 32, "mobilenet_v2": 32, "minilm": 32, "vit_b_16": 16}


class Cell(NamedTuple):
    model: str
    batch: int
    precision: str


class Case(NamedTuple):
    cell: Cell
    module: torch.nn.Module
    feeds: dict[str, torch.Tensor]
    path: Path
    facts: dict[str, Any]


def _armpy(case: Case, **options: object) -> Run:
    options = {"device": "gpu", "tuning": False, **options}
    with mock.patch("armpy_cl.device.fallbacks.NodeWorkload", wraps=NodeWorkload) as workloads:
        net = armpy.load(case.path, ["cl"], {"cl": options}, case.cell.precision)
    launches = sum(len(call.args[2]) for call in workloads.call_args_list)
    arrays = {name: net.empty(name) for name in net.inputs}
    for name, array in arrays.items():
        array[...] = case.feeds[name].numpy()
    binding = net.bind(arrays, {"y": net.empty("y")}, copy="never")
    case.facts["device"] = net.backends["cl"]
    case.facts["launches"] = launches
    return lambda: binding.run()["y"]


def portable(case: Case) -> Run:
    return _armpy(case, without=["matrix_units", "relays"])


def matrix_units(case: Case) -> Run:
    return _armpy(case)


def _pytorch(case: Case, compiles: bool) -> Run:
    dtype = getattr(torch, case.cell.precision)
    module = copy.deepcopy(case.module).to("cuda", dtype)
    pinned = [x.pin_memory() for x in case.feeds.values()]
    on_device = [x.cuda() for x in pinned]

    def forward(*inputs: torch.Tensor) -> torch.Tensor:
        return module(*(x.to(dtype) if x.is_floating_point() else x for x in inputs)).float()

    function = torch.compile(forward, options={"freezing": True}) if compiles else forward
    result = torch.empty_like(function(*on_device), device="cpu").pin_memory()

    def enqueue() -> None:
        for to, source in zip(on_device, pinned, strict=True):
            to.copy_(source, non_blocking=True)
        result.copy_(function(*on_device), non_blocking=True)

    for _ in range(3):
        enqueue()
    graph = torch.cuda.CUDAGraph()
    if compiles:
        with torch.cuda.graph(graph):
            enqueue()

    def run() -> np.ndarray:
        graph.replay() if compiles else enqueue()
        torch.cuda.synchronize()
        return result.numpy()

    return run


def compiled(case: Case) -> Run:
    return _pytorch(case, compiles=True)


def eager(case: Case) -> Run:
    return _pytorch(case, compiles=False)


def webgpu(case: Case) -> Run | None:
    """From pageable memory: it has no other."""
    import onnxruntime

    if case.cell.precision != "float32":
        return None
    session = onnxruntime.InferenceSession(case.path, providers=["WebGpuExecutionProvider"])
    if session.get_providers()[0] != "WebGpuExecutionProvider":
        raise RuntimeError("this needs the package onnxruntime-webgpu, and Vulkan")
    feeds = {name: x.numpy() for name, x in case.feeds.items()}
    return lambda: session.run(None, feeds)[0]


def tinygrad(case: Case) -> Run | None:
    """On OpenCL, untuned, from pageable memory."""
    if case.cell.precision != "float32":
        return None
    feeds = {name: x.numpy() for name, x in case.feeds.items()}
    run = peers.tinygrad(case.path, feeds)
    from tinygrad import Device

    if (name := Device["CL"].device_name) != torch.cuda.get_device_name():
        raise RuntimeError(f"it took {name}: let OCL_ICD_VENDORS name only the GPU's driver")
    return lambda: run()[0]


SIDES = {side.__name__: side for side in (portable, matrix_units, compiled, eager, webgpu, tinygrad)}


@torch.no_grad()
def measure(cell: Cell, sides: list[str], ready: threading.Barrier, turn: threading.Lock) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    runs, facts = {}, {**cell._asdict(), "failed": {}, "error": {}}
    try:
        module, feeds = networks.module(cell.model), networks.inputs(cell.model, cell.batch)
        with FlopCounterMode(display=False) as counter:
            exact = copy.deepcopy(module).to("cuda", torch.float64)
            expected = exact(
                *(x.cuda().double() if x.is_floating_point() else x.cuda() for x in feeds.values())
            )
        facts["flop"] = counter.get_total_flops()
        with tempfile.TemporaryDirectory() as folder:
            case = Case(cell, module, feeds, Path(folder, "model.onnx"), facts)
            networks.export(module, feeds, case.path)
            for name in sides:
                try:
                    if run := SIDES[name](case):
                        errors = [relative_error(run(), expected.cpu().numpy()) for _ in range(3)]
                        facts["error"][name] = max(errors)
                        if not max(errors) <= TOLERANCES[cell.precision]:
                            raise ValueError(f"its relative error is {max(errors):.1e}")
                        runs[name] = run
                        print(*cell, name, "is ready", file=sys.stderr, flush=True)
                except Exception as error:
                    facts["failed"][name] = f"{type(error).__name__}: {error}"[:400]
    except Exception as error:
        facts["failed"]["all"] = f"{type(error).__name__}: {error}"[:400]
    ready.wait()
    with turn:
        times = quickest_seconds_of(*runs.values(), rounds=5, pause=0)
    facts["ms"] = {name: round(1000 * seconds, 4) for name, seconds in zip(runs, times, strict=True)}
    print(*cell, "ms:", facts["ms"], facts["failed"] or "", flush=True)
    return facts


def peak_teraflops(precision: str) -> float:
    """What cuBLAS reaches on a large product."""
    a = torch.randn(8192, 8192, device="cuda", dtype=getattr(torch, precision))
    (seconds,) = seconds_of(lambda: (a @ a, torch.cuda.synchronize()), repeats=2, rounds=5)
    return 2 * 8192**3 / seconds / 1e12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(networks.TITLES))
    parser.add_argument("--batches", nargs="+", type=int, help="by default 1, and for some a larger one")
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--json", type=Path, help="also write the results here")
    arguments = parser.parse_args()
    cells = [
        Cell(model, batch, precision)
        for precision, model in product(arguments.precisions, arguments.models)
        for batch in arguments.batches or dict.fromkeys([1, LARGER_BATCHES.get(model, 1)])
    ]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cells), context) as pool:
        shared = arguments.sides, manager.Barrier(len(cells)), manager.Lock()
        results = [future.result() for future in [pool.submit(measure, cell, *shared) for cell in cells]]
    peaks = {precision: peak_teraflops(precision) for precision in arguments.precisions}
    print(torch.cuda.get_device_name(), "peak TFLOP/s:", peaks)
    if arguments.json:
        report = {"peak_teraflops": peaks, "torch": torch.__version__, "cells": results}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()

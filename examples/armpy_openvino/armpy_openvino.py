"""The armpy backend `openvino`: it hands whole subgraphs, as ONNX, to Intel's OpenVINO."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from armpy_core import Graph, InputError
from armpy_core.backend import Array, BackendInfo, Device, Node, Workload, hookimpl, partition, to_onnx

_CORE = ov.Core()
_TYPES = ("float32", "bool", "int8", "uint8", "int32")
# OpenVINO does integer arithmetic in floats, so integers are only moved and converted.
_MOVES = ("reshape", "transpose", "broadcast", "slice", "pad", "concat", "gather", "dequantize")
_INEXACT = ("rem", "top_k", "non_max_suppression")


class OpenVino(Device):
    def __init__(self, target: str, precision: str, quantized: bool, properties: Mapping[str, Any]) -> None:
        name = f"{target}: {_CORE.get_property(target, 'FULL_DEVICE_NAME').strip()}"
        super().__init__(name, speed=5, driver=ov.get_version())
        # Unasked, it computes in 16 bits where it can, and lets 8-bit sums saturate on a CPU without VNNI.
        safe = {"INFERENCE_PRECISION_HINT": "f32" if precision == "float32" else "f16"}
        safe |= {"LP_TRANSFORMS_MODE": "NO"} if target == "CPU" else {}
        self.settings, self.quantized = (target, {**safe, **properties}), quantized


class Program:
    def __init__(self, device: OpenVino, graph: Graph, compiled: bytes) -> None:
        self._graph, self._settings = graph, device.settings
        self.quick = _CORE.import_model(compiled, *device.settings)

    @cached_property
    def careful(self) -> ov.CompiledModel:
        """OpenVINO's kernels turn a NaN into a number. Guards undo that, but stand in the way of fusion."""
        model = _CORE.read_model(to_onnx(self._graph))
        for op in model.get_ops():
            # A guard keeps Erf out of a fused GELU, which with AVX-512 turns infinity into a NaN.
            if op.get_type_name() in ("Relu", "Clamp", "Maximum", "Minimum", "Exp", "Softmax", "Erf"):
                result, readers = op.output(0), op.output(0).get_target_inputs()
                for x in (x for x in op.input_values() if x.get_element_type().is_real()):
                    if op.get_type_name() == "Softmax":
                        axis = op.get_attributes()["axis"]
                        x = ops.reduce_sum(ops.subtract(x, ops.reduce_max(x, axis, True)), axis, True)
                    result = ops.select(ops.not_equal(x, x), x, result).output(0)
                for reader in readers:
                    reader.replace_source_output(result)
        return _CORE.compile_model(model, *self._settings)


class Inference(Workload):
    """Works in the arrays that it is given, which may be the caller's own."""

    def __init__(self, program: Program, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.program, self._inputs, self._outputs = program, inputs, outputs
        self._floats = [x.reshape(-1) for x in inputs if x.dtype == np.float32]
        self._quick = self._request(program.quick)

    def run(self) -> None:
        is_finite = all(np.isfinite(np.einsum("i->", x)) for x in self._floats)
        (self._quick if is_finite else self._careful).infer(share_outputs=True)

    @cached_property
    def _careful(self) -> ov.InferRequest:
        return self._request(self.program.careful)

    def _request(self, model: ov.CompiledModel) -> ov.InferRequest:
        request = model.create_infer_request()
        request.set_input_tensors(dict(enumerate(map(_shared, self._inputs))))
        request.set_output_tensors(dict(enumerate(map(_shared, self._outputs))))
        return request


def _shared(array: Array) -> ov.Tensor:
    """OpenVINO shares only writable arrays, though it writes to no input."""
    memory = (ctypes.c_byte * array.nbytes).from_address(array.ctypes.data)
    return ov.Tensor(np.ndarray(array.shape, array.dtype, memory), shared_memory=True)


@hookimpl
def armpy_backend() -> BackendInfo:
    return BackendInfo("openvino", api_version=2)


@hookimpl
def armpy_devices() -> list[str]:
    return [OpenVino(target, "float32", False, {}).name for target in _CORE.available_devices]


@hookimpl
def armpy_open(options: Mapping[str, Any], precision: str, thread_limit: int | None) -> OpenVino:
    if unknown := options.keys() - {"device", "quantized", "properties"}:
        raise InputError(f"openvino has no option {unknown.pop()!r}, only device, quantized and properties")
    target = str(options.get("device", "CPU")).upper()
    if not any(target in (each, each.partition(".")[0]) for each in _CORE.available_devices):
        raise InputError(f"OpenVINO has no device {target!r}, only {', '.join(_CORE.available_devices)}")
    threads = {"INFERENCE_NUM_THREADS": thread_limit} if thread_limit and target == "CPU" else {}
    properties = {**threads, **options.get("properties", {})}
    return OpenVino(target, precision, options.get("quantized") is True, properties)


@hookimpl
def armpy_supports(device: OpenVino, node: Node) -> Literal[True] | str:
    tensors = [x for x in (*node.inputs, *node.outputs) if not x.is_constant]
    if rare := [x.dtype for x in tensors if x.dtype.name not in _TYPES]:
        return f"OpenVINO computes {rare[0]} in another type"
    if node.op.startswith("quantized_"):
        return device.quantized or "OpenVINO rounds otherwise: the option quantized=true accepts that"
    is_exact = node.op in _MOVES or (node.op == "cast" and node.output.dtype != np.int32)
    if not is_exact and any(x.dtype.kind in "iu" for x in tensors):
        return "OpenVINO's integer arithmetic is not exact"
    if node.op == "gru" and not node.attrs["linear_before_reset"]:
        return "OpenVINO's kernel for this kind of GRU is wrong for some batches"
    is_root = node.op == "pow" and node.inputs[1].is_constant and (node.inputs[1].value == 0.5).any()
    return f"OpenVINO's {node.op} has another meaning" if node.op in _INEXACT or is_root else True


@hookimpl
def armpy_claim(graph: Graph, nodes: Sequence[Node]) -> dict[Node, int | str]:
    return partition(graph, nodes, work_per_byte=1)


@hookimpl
def armpy_compile(device: OpenVino, graph: Graph) -> bytes:
    return _CORE.compile_model(_CORE.read_model(to_onnx(graph)), *device.settings).export_model().getvalue()


@hookimpl
def armpy_load(device: OpenVino, graph: Graph, compiled: bytes) -> Program:
    return Program(device, graph, compiled)


@hookimpl
def armpy_create_workload(program: Program, inputs: Sequence[Array], outputs: Sequence[Array]) -> Inference:
    return Inference(program, inputs, outputs)


@hookimpl
def armpy_reconfigure(workload: Inference, inputs: Sequence[Array], outputs: Sequence[Array]) -> Inference:
    return Inference(workload.program, inputs, outputs)

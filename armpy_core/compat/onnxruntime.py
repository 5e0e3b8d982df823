"""ONNX Runtime's interface: `import armpy_core.compat.onnxruntime as ort`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

from armpy_core import Network
from armpy_core.compat._errors import BadArgument
from armpy_core.compat._networks import Choice
from armpy_core.compat._ort_values import IOBinding, OrtValue, type_name
from armpy_core.errors import InputError
from armpy_core.graph import Array, TensorInfo
from armpy_core.readers import read

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """These tune ONNX Runtime, and change nothing here."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """These set ONNX Runtime's logging, and change nothing here."""

    log_severity_level: int = -1
    logid: str = ""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """The usable backends, the fastest first, and the name that every script may ask for."""
    return [*Choice().usable_backends(), "CPUExecutionProvider"]


def get_device() -> str:
    """Where arrays live. The providers choose where the work is done."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """armpy keeps no log. Its warnings go through Python's `warnings`."""


class InferenceSession:
    """`providers` are armpy's backends, and `provider_options` their options.

    ONNX Runtime's own providers are passed over. If no other is named, every usable backend takes part.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        if self._options.enable_profiling or self._options.optimized_model_filepath:
            message = (
                "armpy writes no profile or optimized model here: see `armpy profile` and `armpy inspect`"
            )
            warnings.warn(message, stacklevel=2)
        self._source, self._choice = path_or_bytes, _choice(providers, provider_options)
        model = read(path_or_bytes)
        self._header, self._defaults = model.header, {name: x.info for name, x in model.defaults.items()}
        self._output_names = model.header.output_names or tuple(model.outputs)
        self.network: Network = self._choice.load(model)
        self._input_names = [*model.inputs, *model.defaults]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        feeds = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        for name in output_names or ():
            self._require_output(name)
        try:
            results = self.network.run(feeds)
        except InputError as error:
            raise BadArgument(str(error)) from None
        return [results[name] for name in output_names or self._output_names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(y) for y in self.run(output_names, input_dict_ort_values)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self.network)

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self.network.inputs)

    def get_outputs(self) -> list[NodeArg]:
        by_name = {arg.name: arg for arg in _node_args(self.network.outputs)}
        return [by_name[name] for name in self._output_names]

    def get_overridable_initializers(self) -> list[NodeArg]:
        # Before IR version 4 every weight had to be listed as an input.
        return _node_args(self._defaults if self._header.ir_version >= 4 else {})

    def get_modelmeta(self) -> ModelMetadata:
        header = self._header
        # The largest version is ONNX Runtime's word for none.
        return ModelMetadata(
            producer_name=header.producer_name,
            domain=header.domain,
            version=2**63 - 1 if header.model_version is None else header.model_version,
            description=header.doc_string,
            graph_name=header.graph_name,
            graph_description=header.graph_doc_string,
            custom_metadata_map=self.network.metadata,
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.network.backends)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {name: dict(self._choice.options.get(name, {})) for name in self.network.backends}

    def set_providers(
        self, providers: _Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """If this fails, the earlier providers stay."""
        choice = _choice(providers, provider_options)
        earlier, self.network, self._choice = self.network, choice.load(read(self._source)), choice
        earlier.close()

    def _require_input(self, name: str) -> None:
        if name not in self._input_names:
            raise BadArgument(f"the model has no input {name!r}, only {list(self.network.inputs)}")

    def _require_output(self, name: str) -> None:
        if name not in self._output_names:
            raise BadArgument(f"the model has no output {name!r}, only {self._output_names}")


def _choice(providers: _Providers, provider_options: Sequence[Mapping[str, Any]] | None) -> Choice:
    if isinstance(providers, str):
        raise BadArgument(f"providers is a list of names, not {providers!r}")
    if provider_options and len(provider_options) != len(providers or ()):
        raise BadArgument("providers and provider_options must be of the same length")
    chosen = {}
    for i, provider in enumerate(providers or ()):
        name, options = (
            (provider, provider_options[i] if provider_options else {})
            if isinstance(provider, str)
            else provider
        )
        if not name.endswith("ExecutionProvider"):
            chosen[name] = options
    return Choice(list(chosen) or None, chosen)


def _node_args(infos: Mapping[str, TensorInfo]) -> list[NodeArg]:
    """A size that the file leaves nameless is None here, where armpy names it after its tensor and axis."""
    return [
        NodeArg(
            name,
            type_name(info.dtype),
            [None if size == f"{name}_{axis}" else size for axis, size in enumerate(info.shape)],
        )
        for name, info in infos.items()
    ]

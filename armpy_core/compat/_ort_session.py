"""ONNX Runtime's InferenceSession."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

from armpy_core import Network
from armpy_core.compat import _ort_errors as errors
from armpy_core.compat._networks import Choice, choose, installed, new_use
from armpy_core.compat._ort_options import RunOptions, SessionOptions
from armpy_core.compat._ort_values import IOBinding, OrtValue, type_name
from armpy_core.errors import ArmpyError
from armpy_core.graph import Array, TensorInfo
from armpy_core.readers import read
from armpy_core.readers.model import Model

_Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None

CPU_PROVIDER = "CPUExecutionProvider"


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


class InferenceSession:
    """`providers` are armpy's backends, and `provider_options` their options.

    ONNX Runtime's own providers are passed over. If no other is named, the default backends take part.
    """

    # For sessions without threads of their own: see `set_global_thread_pool_sizes`.
    _shared_threads = 0

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        **ignored: object,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        if self._sess_options.enable_profiling or self._sess_options.optimized_model_filepath:
            message = (
                "armpy writes no profile or optimized model here: see `armpy profile` and `armpy inspect`"
            )
            warnings.warn(message, stacklevel=2)
        # Libraries read these two, and `_sess_options`, `_providers` and `_provider_options`.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if self._model_path is None else None
        self._use = new_use(path_or_bytes)
        self.network: Network = self._load(_choice(providers, provider_options))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        feeds = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        for name in output_names or ():
            self._require_output(name)
        _stop_if_asked(run_options)
        try:
            results = self.network.run(feeds)
        except ArmpyError as error:
            raise errors.translated(error, errors.RuntimeException) from error.__cause__
        self._use.count_run(self.network)
        return [results[name] for name in output_names or self._output_names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, "")`, or `callback([], user_data, error)`."""
        if missing := [name for name in self.network.inputs if name not in input_feed]:
            raise errors.InvalidArgument(f"the inputs {missing} are missing")
        feeds = dict(input_feed)

        def run_and_call_back() -> None:
            try:
                results, problem = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                results, problem = [], f"{type(error).__name__}: {error}"
            callback(results, user_data, problem)

        # Asking for the result gets an exception of the callback logged.
        _background(os.getpid()).submit(run_and_call_back).add_done_callback(Future.result)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(y) for y in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        _stop_if_asked(run_options)
        iobinding._run(self.network)
        self._use.count_run(self.network)

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(name, info) for name, info in self.network.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        infos = self.network.outputs
        return [_node_arg(name, infos[name]) for name in self._output_names]

    def get_overridable_initializers(self) -> list[NodeArg]:
        # Before IR version 4 every weight had to be listed as an input.
        defaults = self._defaults if self._header.ir_version >= 4 else {}
        return [_node_arg(name, info) for name, info in defaults.items()]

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
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: _Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """The model is read again. If this fails, the earlier providers stay."""
        earlier, self.network = self.network, self._load(_choice(providers, provider_options))
        earlier.close()

    def disable_fallback(self) -> None:
        """armpy never changes the providers of a session by itself."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty when there is none."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def _load(self, choice: Choice) -> Network:
        options, path = self._sess_options, self._model_path
        threads = options.intra_op_num_threads if options.use_per_session_threads else self._shared_threads
        fault: type[errors.Fail] = errors.InvalidProtobuf
        if path is not None and not os.path.exists(path):
            fault = errors.NoSuchFile
        try:
            model = _with_sizes(read(self._model_bytes if path is None else path), options._sizes)
            fault = errors.InvalidGraph
            choice = choice.with_thread_limit(threads)
            network = choice.load(model)
        except ArmpyError as error:
            raise errors.translated(error, fault) from error.__cause__
        self._header, self._defaults = model.header, {name: x.info for name, x in model.defaults.items()}
        self._input_names = {*model.inputs, *model.defaults}
        # A graph may list one output twice.
        listed = model.header.output_names
        self._output_names = list(listed if set(listed) == network.outputs.keys() else network.outputs)
        # Libraries that believe they are on ONNX Runtime go by the name of the first provider.
        self._providers = [CPU_PROVIDER] * bool(installed) + list(network.backends)
        self._provider_options = {name: choice.options.get(name, {}) for name in self._providers}
        self._use.backends = network.backends
        return network

    def _require_input(self, name: str) -> None:
        if name not in self._input_names:
            raise errors.InvalidArgument(f"the model has no input {name!r}, only {list(self.network.inputs)}")

    def _require_output(self, name: str) -> None:
        if name not in self._output_names:
            raise errors.InvalidArgument(f"the model has no output {name!r}, only {self._output_names}")


def _stop_if_asked(run_options: RunOptions | None) -> None:
    if run_options is not None and run_options.terminate:
        raise errors.Fail("the run did not begin, because its options have terminate set")


@cache
def _background(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="armpy-run-async")


def _choice(providers: _Providers, provider_options: Sequence[Mapping[str, Any]] | None) -> Choice:
    if isinstance(providers, str):
        raise errors.InvalidArgument(f"providers is a list of names, not {providers!r}")
    if provider_options and len(provider_options) != len(providers or ()):
        raise errors.InvalidArgument("providers and provider_options must be of the same length")
    chosen = {}
    for i, provider in enumerate(providers or ()):
        name, options = (
            (provider, provider_options[i] if provider_options else {})
            if isinstance(provider, str)
            else provider
        )
        if not name.endswith("ExecutionProvider"):
            chosen[name] = options
    return choose(list(chosen) or None, chosen)


def _with_sizes(model: Model, sizes: Mapping[str, int]) -> Model:
    def fixed(infos: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        return {
            name: TensorInfo([sizes.get(n, n) if isinstance(n, str) else n for n in x.shape], x.dtype)
            for name, x in infos.items()
        }

    return replace(model, inputs=fixed(model.inputs), outputs=fixed(model.outputs)) if sizes else model


def _node_arg(name: str, info: TensorInfo) -> NodeArg:
    """A size that the file leaves nameless is None here, where armpy names it after its tensor and axis."""
    shape = [None if size == f"{name}_{axis}" else size for axis, size in enumerate(info.shape)]
    return NodeArg(name, type_name(info.dtype), shape)

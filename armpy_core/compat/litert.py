"""LiteRT's (TensorFlow Lite's) interface: `from armpy_core.compat.litert import Interpreter`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from armpy_core._defaults import FLOAT32
from armpy_core.compat._errors import BadArgument, BadModel, NoDelegate
from armpy_core.compat._litert_subgraph import Subgraph, tensor_details
from armpy_core.compat._networks import choose, new_use
from armpy_core.errors import ModelError
from armpy_core.graph import Array
from armpy_core.readers import read
from armpy_core.readers.model import Files, Model, Saved
from armpy_core.readers.tflite.file import File

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]


class OpResolverType(Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Delegate:
    """Making one fails as it does in LiteRT where the device is missing, so libraries go on without it."""

    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        raise NoDelegate(f"armpy runs no delegates such as {library!r}: its backends choose the device")


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)


class Interpreter:
    """`backends`, `options` and `precision` are those of `armpy.load`, and take the place of delegates.

    The resolver type and the last five experimental switches tune LiteRT, and change nothing here.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        backends: Sequence[str | object] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        precision: str = FLOAT32,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise BadArgument("give either model_path or model_content")
        if experimental_delegates:
            raise BadArgument("armpy runs no delegates: choose with backends= and options=")
        if not isinstance(num_threads, int | np.integer | None):
            raise BadArgument(f"num_threads is an int, not {num_threads!r}")
        self._use = new_use(model_path or model_content)
        self._choice = choose(backends, options, precision).with_thread_limit(num_threads)
        self._keep_all = experimental_preserve_all_tensors
        try:
            model = read(model_path or model_content)
            files = model.content and model.content()
            if not (isinstance(files, Files) and files.model[4:8] == b"TFL3"):
                raise ModelError("this is not a TFLite file")
        except ModelError as error:
            raise BadModel(str(error)) from None
        self._files, self._file = files, File(files.model)
        # Each resize closes a network, and what a saved file has compiled must outlast that.
        self._saved = model.saved and Saved(model.saved.compiled, model.saved.precision)
        if model.saved:
            model = read(files)
        self._resources: dict[str, Array] = {}
        self._main = self._subgraph(model, self._file.main_key)
        self._runners: dict[str, SignatureRunner] = {}

    def allocate_tensors(self) -> None:
        """Compile for the inputs' present shapes."""
        self._main.allocate()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(i) for i in self._main.graph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(i) for i in self._main.graph.outputs]

    def num_subgraphs(self) -> int:
        return self._file.subgraph_count

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        if subgraph := self._running(subgraph_index):
            return [subgraph.details(i) for i in range(len(subgraph.tensors))]
        tensors = self._file.subgraph(subgraph_index).tensors
        return [tensor_details(tensor, i, tensor.info.shape) for i, tensor in enumerate(tensors)]

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        if not (subgraph := self._running(subgraph_index)):
            raise BadArgument(f"subgraph {subgraph_index} keeps no tensors: it has no signature runner")
        return subgraph.value(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's present memory. Write to an input's to set it."""
        return lambda: self._main.array(tensor_index)

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has just one signature."""
        signatures = self._file.signatures
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key is None or key not in signatures:
            raise BadArgument(f"there is no signature {key!r}: the model has {list(signatures) or 'none'}")
        if key not in self._runners:
            signature = signatures[key]
            # The first signature of the main subgraph shares its tensors and variables, as in LiteRT.
            is_main = key == self._file.main_key
            subgraph = self._main if is_main else self._subgraph(read(self._files, key), key)
            self._runners[key] = SignatureRunner(subgraph, signature.inputs, signature.outputs)
        return self._runners[key]

    # LiteRT documents none of the next three, but libraries call them.
    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        return self.get_tensor_details(subgraph_index)[tensor_index]

    def _get_ops_details(self) -> list[dict[str, Any]]:
        tensors = self._main.tensors
        return [
            {
                "index": i,
                "op_name": operator.kind,
                "inputs": np.array(operator.inputs, np.int32),
                "outputs": np.array(operator.outputs, np.int32),
                "operand_types": [tensors[x].info.dtype.type for x in operator.inputs if x >= 0],
                "result_types": [tensors[y].info.dtype.type for y in operator.outputs],
            }
            for i, operator in enumerate(self._main.graph.operators)
        ]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {"inputs": dict(sorted(each.inputs.items())), "outputs": dict(sorted(each.outputs.items()))}
            for key, each in self._file.signatures.items()
        }

    def _running(self, subgraph_index: int) -> Subgraph | None:
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise BadArgument(f"there is no subgraph {subgraph_index}: the model has {self.num_subgraphs()}")
        runners = {self._file.signatures[key].subgraph: each._subgraph for key, each in self._runners.items()}
        return (runners | {0: self._main}).get(subgraph_index)

    def _subgraph(self, model: Model, key: str | None) -> Subgraph:
        model = replace(model, saved=self._saved)
        return Subgraph(model, self._file, key, self._choice, self._use, self._keep_all, self._resources)


class InterpreterWithCustomOps(Interpreter):
    """The registerers are not called. A model with a custom operator that armpy lacks is refused by name."""

    def __init__(self, custom_op_registerers: object = None, **arguments: Any) -> None:
        super().__init__(**arguments)


class SignatureRunner:
    """Made by `Interpreter.get_signature_runner`. Call it with an array for each input, by name."""

    def __init__(self, subgraph: Subgraph, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        self._subgraph = subgraph
        self._inputs, self._outputs = dict(sorted(inputs.items())), dict(sorted(outputs.items()))

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise BadArgument(f"the signature takes {list(self._inputs)}, not {list(inputs)}")
        for name, value in inputs.items():
            self._subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        self._subgraph.allocate()
        for name, value in inputs.items():
            self._subgraph.set(self._inputs[name], value)
        self._subgraph.invoke()
        return {name: self._subgraph.value(i) for name, i in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(i) for name, i in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(i) for name, i in self._outputs.items()}

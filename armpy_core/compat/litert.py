"""LiteRT's (TensorFlow Lite's) interface: `from armpy_core.compat.litert import Interpreter`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from armpy_core.compat._errors import BadArgument, BadModel
from armpy_core.compat._litert_subgraph import Subgraph
from armpy_core.compat._networks import Choice
from armpy_core.errors import ModelError
from armpy_core.graph import Array
from armpy_core.readers import read
from armpy_core.readers.model import Files, Model
from armpy_core.readers.tflite.file import File

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner"]


class OpResolverType(Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """`backends`, `options` and `precision` are those of `armpy.load`, and take the place of delegates.

    `num_threads` and the resolver type tune LiteRT, and change nothing here.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *,
        backends: Sequence[str | object] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        precision: str = "float32",
    ) -> None:
        if (model_path is None) == (model_content is None):
            raise BadArgument("give either model_path or model_content")
        if experimental_delegates:
            raise BadArgument("armpy runs no delegates: choose with backends= and options=")
        self._choice = Choice(backends, options or {}, precision)
        self._keep_all = experimental_preserve_all_tensors
        try:
            model = read(model_content if model_path is None else model_path)
            files = model.content and model.content()
            if not (isinstance(files, Files) and files.model[4:8] == b"TFL3"):
                raise ModelError("this is not a TFLite file")
        except ModelError as error:
            raise BadModel(str(error)) from None
        self._files, self._file = files, File(files.model)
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

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return [self._main.details(i) for i in range(len(self._main.tensors))]

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int) -> Array:
        return self._main.value(tensor_index)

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

    def _subgraph(self, model: Model, key: str | None) -> Subgraph:
        return Subgraph(model, self._file, key, self._choice, self._keep_all, self._resources)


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

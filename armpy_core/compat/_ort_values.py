"""ONNX Runtime's OrtValue and IOBinding, in host memory."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from armpy_core import BindError, Binding, Network
from armpy_core.compat._errors import BadArgument, BadCall
from armpy_core.graph import Array, TensorInfo
from armpy_core.readers.onnx.file.tensors import DTYPES

if TYPE_CHECKING:
    from armpy_core.compat._ort_session import InferenceSession


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype.name, dtype.name) })"


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """It shares the array's memory."""
        _require_host(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """The array's memory, read as another type of the same size."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise BadCall(f"an array of {data.dtype} cannot be read as {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls(np.from_dlpack(data))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_host(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def element_type(self) -> int:
        return int(next(number for number, dtype in DTYPES.items() if dtype == self._array.dtype))

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **arguments: Any) -> object:
        return self._array.__dlpack__(**arguments)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def update_inplace(self, data: Array | OrtValue) -> None:
        data = np.asarray(data)
        given, own = (TensorInfo(x.shape, x.dtype) for x in (data, self._array))
        if given != own:
            raise BadCall(f"the value is {own}, and cannot be updated with {given}")
        self._array[...] = data


class IOBinding:
    """Collects arrays, and hands them to `Network.bind` once their shapes repeat."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, Array | None] = {}
        self._results: list[Array] = []
        self._binding: Binding | None = None
        self._layout: object = None
        self._changed = True

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._session._require_input(name)
        self._inputs[name] = np.asarray(arr_on_cpu)
        self._changed = True

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive."""
        _require_host(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue.numpy())

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new array."""
        _require_host(device_type)
        self._bind_output(name, None if buffer_ptr is None else _array_at(buffer_ptr, shape, element_type))

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        return [OrtValue(array) for array in self._results]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [array.copy() for array in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs, self._changed = {}, True

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results, self._changed = {}, [], True

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: a run returns when it has finished."""

    synchronize_outputs = synchronize_inputs

    def _bind_output(self, name: str, array: Array | None) -> None:
        self._session._require_output(name)
        self._outputs[name] = array
        self._changed = True

    def _run(self, network: Network) -> None:
        if not self._outputs:
            raise BadCall("no output is bound")
        outputs = {name: array for name, array in self._outputs.items() if array is not None}
        layout = network, {name: x.shape for name, x in self._inputs.items()}, outputs.keys()
        if layout != self._layout:
            # A decoder's shapes change with each run, and a binding pays only once they repeat.
            earlier, self._binding = self._binding, None
            if earlier:
                earlier.close()
            results = _copied_into(outputs, network.run(self._inputs))
        else:
            if self._binding is None:
                self._binding = network.bind(self._inputs, outputs)
            elif self._changed:
                self._binding.replace(self._inputs, outputs)
            results = self._binding.run()
        self._layout, self._changed = layout, False
        self._results = [results[name] for name in self._outputs]


def _copied_into(targets: dict[str, Array], results: dict[str, Array]) -> dict[str, Array]:
    for name, target in targets.items():
        bound, made = (TensorInfo(x.shape, x.dtype) for x in (target, results[name]))
        if bound != made or not target.flags.writeable:
            raise BindError(
                f"output {name!r} is {made}, and needs a writable array of that type, not {bound}"
            )
    for name, target in targets.items():
        target[...] = results[name]
    return results | targets


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise BadArgument(f"bound arrays live on 'cpu', not {device_type!r}: providers choose where they run")


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or from ONNX's number for one."""
    if isinstance(element_type, int) and element_type not in DTYPES:
        raise BadArgument(f"the element type number {element_type} is not supported")
    return DTYPES[element_type] if isinstance(element_type, int) else np.dtype(element_type)


def _array_at(address: int, shape: Sequence[int] | None, element_type: Any) -> Array:
    if shape is None or element_type is None:
        raise BadArgument("buffer_ptr needs element_type and shape")
    info = TensorInfo(shape, _dtype(element_type))
    if info.nbytes and not address:
        raise BadArgument("buffer_ptr is null")
    memory = (ctypes.c_byte * info.nbytes).from_address(address)
    return np.frombuffer(memoryview(memory), info.dtype).reshape(info.shape)

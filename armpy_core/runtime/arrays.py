"""Turns what a caller hands over into arrays, and says what was expected when it does not fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from armpy_core.errors import BindError, InputError
from armpy_core.graph import Array, TensorInfo
from armpy_core.readers.model import Model

_DLPACK_HOST = (1, 3)  # kDLCPU and kDLCUDAHost


class Signature:
    """The inputs and outputs of a model, as a caller must give them."""

    def __init__(self, model: Model) -> None:
        self.inputs, self.outputs = model.inputs, model.outputs
        self.accepted = {**model.inputs, **{name: x.info for name, x in model.defaults.items()}}
        self._unranked = model.unranked

    def only(self, names: Collection[str]) -> Signature:
        """The same, for a caller that gives no other inputs."""
        other = copy(self)
        other.inputs = {name: info for name, info in self.inputs.items() if name in names}
        other.accepted = {name: info for name, info in self.accepted.items() if name in names}
        return other

    def feeds(self, given: Mapping[str, Any], complete: bool = True) -> dict[str, Array]:
        """The inputs of one run, C-contiguous and in the model's order."""
        if type(given) is not dict or given.keys() != self.inputs.keys():
            names = self.input_names(given, complete)
        else:
            names = self.inputs
        feeds = {}
        for name in names:
            array, info = given[name], self.accepted[name]
            is_plain = type(array) is np.ndarray and array.dtype == info.dtype
            if not (is_plain and (array.shape == info.shape or fits(array.shape, info.shape))):
                array = self._converted(name, array, info)
            feeds[name] = array if array.flags.c_contiguous and array.flags.aligned else array.copy()
        return feeds

    def input_names(self, given: object, complete: bool) -> Collection[str]:
        """The names in `given`, in the model's order."""
        names = _known(given, "input", self.accepted, self.inputs)
        if complete and (missing := [name for name in self.inputs if name not in names]):
            raise InputError(f"missing input {_listed({name: self.inputs[name] for name in missing})}")
        return names

    def output_names(self, given: object) -> Collection[str]:
        return _known(given, "output", self.outputs, self.outputs)

    def bindable(self, name: str, value: Any, is_output: bool, known: TensorInfo | None) -> Any:
        """An array over the memory of `value`; or `value` itself if it is another library's device array.

        `known` is the exact type, once a binding has fixed the symbolic sizes.
        """
        info = (self.outputs if is_output else self.accepted)[name]
        label = f"{'output' if is_output else 'input'} {name!r}"
        array = _host_array(label, value, known or info)
        if _gives_only_copies(value) or (array is None and not hasattr(value, "shape")):
            raise BindError(f"{label}: a {type(value).__name__} has no memory to bind; use net.empty()")
        if array is None:
            shape, dtype = tuple(value.shape), info.dtype
        else:
            shape, dtype = array.shape, array.dtype.newbyteorder("=")
            if is_output and not array.flags.writeable:
                raise BindError(f"{label} is read-only")
        if not (known and (shape, dtype) == (known.shape, known.dtype)):
            if not (known and is_output):
                self._require_fit(label, name, TensorInfo(shape, dtype), info)
            if known:
                raise BindError(f"{label} is {TensorInfo(shape, dtype)}, but this binding needs {known}")
        return value if array is None else array

    def _converted(self, name: str, value: object, info: TensorInfo) -> Array:
        label = f"input {name!r}"
        array = _host_array(label, value, info)
        if array is None:
            array = _from_python(label, value, info.dtype)
        self._require_fit(label, name, TensorInfo(array.shape, array.dtype.newbyteorder("=")), info)
        return array.astype(info.dtype, copy=False)

    def _require_fit(self, label: str, name: str, given: TensorInfo, info: TensorInfo) -> None:
        # Programs written for ONNX Runtime pass a scalar as an array of one element. It keeps its shape.
        is_one_number = not info.shape and given.size == 1
        shape_fits = name in self._unranked or is_one_number or fits(given.shape, info.shape)
        if given.dtype != info.dtype or not shape_fits:
            hints = _shape_hint(given.shape, info.shape) if not shape_fits else ""
            hints += _type_hint(given, info) if given.dtype != info.dtype else ""
            raise InputError(f"{label} must be {info}, not {given}.{hints}")


def fits(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> bool:
    return len(shape) == len(declared) and all(
        size == wanted or isinstance(wanted, str) for size, wanted in zip(shape, declared, strict=True)
    )


def _known(given: object, kind: str, accepted: Collection[str], shown: Mapping[str, TensorInfo]) -> list[str]:
    if not isinstance(given, Mapping):
        raise InputError(f"{kind}s are a dict from name to array, for {_listed(shown)}")
    names = [name for name in accepted if name in given]
    if len(names) < len(given):
        unknown = next(name for name in given if name not in accepted)
        raise InputError(f"the model has no {kind} {unknown!r}, only {_listed(shown)}")
    return names


def _listed(infos: Mapping[str, TensorInfo]) -> str:
    return ", ".join(f"{name!r} ({info})" for name, info in infos.items()) or "none"


def _host_array(label: str, value: Any, info: TensorInfo) -> Array | None:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] not in _DLPACK_HOST:
            return None
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"{label} cannot be read through DLPack: {error}") from None
    try:
        memory = memoryview(value)
    except TypeError:
        return np.asarray(value) if hasattr(value, "__array_interface__") else None
    except ValueError as error:
        raise InputError(f"{label} cannot be read: {error}") from None
    if memory.format != "B" or memory.ndim != 1 or not memory.c_contiguous:
        return np.asarray(memory)
    # Plain bytes, as from mmap or shared memory, take the tensor's type.
    if all(isinstance(size, int) for size in info.shape) and memory.nbytes == info.nbytes:
        return np.frombuffer(memory, info.dtype).reshape(info.shape)
    raise InputError(
        f"{label} must be {info}, which {memory.nbytes} plain bytes are not known to be: "
        "wrap them with np.frombuffer(...).reshape(...)"
    )


def _gives_only_copies(value: Any) -> bool:
    """True of NumPy's scalars and Pillow's images, where a binding would not see a later change."""
    if isinstance(value, np.ndarray):
        return False
    interface = getattr(value, "__array_interface__", {})
    return isinstance(value, np.generic) or isinstance(interface.get("data"), bytes)


def _from_python(label: str, value: object, dtype: np.dtype[Any]) -> Array:
    """Python's numbers have no width, so they take the input's type if nothing but precision is lost."""
    if not isinstance(value, list | tuple | int | float):
        raise InputError(f"{label} must be an array in host memory, not a {type(value).__name__}")
    with suppress(ValueError, OverflowError, TypeError), np.errstate(all="ignore"):
        array = np.array(value)
        if array.dtype.kind in "fiub" and (dtype.kind == "f" or np.array_equal(array.astype(dtype), array)):
            return array.astype(dtype)
    raise InputError(f"{label}: these values do not make an array of {dtype}")


def _shape_hint(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> str:
    if len(shape) == 4:
        for have, want, perm in (("NCHW", "NHWC", (0, 2, 3, 1)), ("NHWC", "NCHW", (0, 3, 1, 2))):
            if fits(tuple(shape[axis] for axis in perm), declared):
                return f" It looks like {have} where the model takes {want}: use x.transpose{perm}."
    return " It lacks the batch axis: use x[None]." if fits((1, *shape), declared) else ""


def _type_hint(given: TensorInfo, info: TensorInfo) -> str:
    if info.quantization and given.dtype.kind == "f":
        return " It is quantized: use armpy.quantize(x, info) with its info from net.inputs."
    return f" Convert it with x.astype(np.{info.dtype})."

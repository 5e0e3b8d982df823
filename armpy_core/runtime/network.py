"""A loaded model."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from operator import index
from typing import Any, Self

from armpy_core._limits import limits
from armpy_core.errors import InputError
from armpy_core.graph import Array, TensorInfo
from armpy_core.runtime.arrays import fits
from armpy_core.runtime.binding import Binding
from armpy_core.runtime.engine import Engine


class Network:
    """Made by `load`. Safe to use from many threads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._outputs = dict(engine.model.outputs)
        self._unranked = set(engine.model.unranked)
        self._bindings: weakref.WeakSet[Binding] = weakref.WeakSet()
        weakref.finalize(self, engine.close).atexit = False
        # With fixed shapes all can be planned and compiled now, and the outputs' shapes are certain.
        if engine.is_static and (stage := engine.first_stage(engine.model.inputs)):
            stage.give_back(stage.take())
            for name, info in self._outputs.items() if not stage.trace.next else ():
                y = stage.plan.graph.outputs[name]
                self._outputs[name] = TensorInfo(y.shape, y.dtype, info.quantization)
                self._unranked.discard(name)

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """In the model's order. A symbolic size is a str."""
        return dict(self._engine.model.inputs)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """In the model's order. A symbolic size is a str."""
        return dict(self._outputs)

    @property
    def backends(self) -> dict[str, str]:
        """The name of each backend's device, in order of preference."""
        return {backend.name: backend.device.name for backend in self._engine.backends}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order, as new arrays."""
        with self._engine.gate:
            return self._engine.run(inputs)

    def empty(self, name: str, shape: Sequence[int] | None = None) -> Array:
        """An array for an input or output, in memory that imports best. `shape` fixes symbolic sizes."""
        with self._engine.gate:
            declared = self.inputs.get(name) or self._outputs.get(name)
            if declared is None:
                names = ", ".join(map(repr, [*self.inputs, *self._outputs]))
                raise InputError(f"the model has no input or output {name!r}, only {names}")
            try:
                sizes = tuple(map(index, declared.shape if shape is None else shape))
            except TypeError:
                raise InputError(f"{name!r} is {declared}: give all its sizes as ints in shape=") from None
            if shape is None and name in self._unranked:
                raise InputError(f"the model does not give the shape of {name!r}: give it in shape=")
            if min(sizes, default=0) < 0 or not (name in self._unranked or fits(sizes, declared.shape)):
                raise InputError(f"{name!r} is {declared}, which the shape {sizes} does not fit")
            info = TensorInfo(sizes, declared.dtype)
            if info.nbytes > limits.tensor_bytes:
                raise InputError(f"a tensor {info} is larger than armpy.limits.tensor_bytes")
            backend = self._engine.backends[0]
            allocator = backend.allocator()
            with backend.blame(f"to allocate {info}"):
                try:
                    return allocator.empty(info)
                finally:
                    allocator.close()

    def bind(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None, *, copy: str = "auto"
    ) -> Binding:
        """Tie all inputs, and any outputs, to the caller's arrays.

        Arrays are imported where they can be and otherwise copied, which `copy="never"` refuses.
        """
        with self._engine.gate:
            binding = Binding(self, inputs, {} if outputs is None else outputs, copy)
            self._bindings.add(binding)
            return binding

    def reset_state(self) -> None:
        """Start the next run from fresh state. It matters only with `keep_state=True`."""
        with self._engine.gate:
            self._engine.reset_state()

    def close(self) -> None:
        """Wait for runs in progress, close all bindings and free the devices."""
        for binding in list(self._bindings):
            binding.close()
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

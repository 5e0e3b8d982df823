"""The `onnx.backend` interface. Pass this module, or its `Backend`, wherever an ONNX backend is wanted.

Keyword arguments go to `armpy.load`. The device is always called "CPU", since that is where the arrays
are; `backends` and `options` choose where the work is done.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import armpy_core as armpy

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    def __init__(self, network: armpy.Network) -> None:
        self.network = network
        self._listed_outputs = list(network.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the model's order, or a dict. Index the result by position or name."""
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            if len(arrays) != len(self.network.inputs):
                raise armpy.InputError(
                    f"expected arrays for {list(self.network.inputs)}, but got {len(arrays)}"
                )
            inputs = dict(zip(self.network.inputs, arrays, strict=True))
        results = self.network.run({name: np.asarray(array) for name, array in inputs.items()})
        names = self._listed_outputs
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs).network.close()
        except armpy.UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise armpy.UnsupportedError(f"the device must be 'CPU', not {device!r}: choose with `backends`")
        prepared = BackendRep(armpy.load(model, **kwargs))
        if isinstance(model, onnx.ModelProto):
            # A graph may list an output twice.
            prepared._listed_outputs = [value.name for value in model.graph.output]
        return prepared

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with prepared.network:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` is by default the newest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(
            node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        )
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", declared, results), opset_imports=[opset]
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

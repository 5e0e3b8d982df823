"""The outputs of a network, for interfaces that give them by position."""

from armpy_core.runtime.network import Network


def listed_outputs(network: Network) -> list[str]:
    """Their names as an ONNX file lists them, which may be one of them twice."""
    listed = network._engine.model.header.output_names
    return list(listed if set(listed) == network.outputs.keys() else network.outputs)

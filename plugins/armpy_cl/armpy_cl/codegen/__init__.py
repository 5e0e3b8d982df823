"""Writes the parts of kernels that depend on the graph: addresses, elementwise chains, parameters."""

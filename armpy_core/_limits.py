"""Bounds that stop a damaged or hostile model before it exhausts the machine."""

from dataclasses import dataclass


@dataclass(slots=True)
class Limits:
    """Assign to an attribute of `armpy.limits` to raise it."""

    tensor_bytes: int = 16 << 30
    nesting_depth: int = 32
    loop_iterations: int = 1_000_000
    nodes: int = 1_000_000
    # Of what backends have compiled, on disk. With 0 nothing is read from there or written.
    store_bytes: int = 2 << 30
    # Whether backends get the compiled bytes inside a saved network, which may be machine code.
    trust_saved_code: bool = True


limits = Limits()

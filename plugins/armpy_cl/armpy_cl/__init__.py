"""The OpenCL backend of armpy, which is found through its entry point. Only `DmaBuf` is public."""

from dataclasses import dataclass

__all__ = ["DmaBuf"]


@dataclass(frozen=True)
class DmaBuf:
    """A tensor in C order at the start of a Linux dma-buf, to bind in place of an array.

    The descriptor stays yours. Keep it open while it is bound.
    """

    fd: int
    shape: tuple[int, ...]

"""The terms on which a queue may use memory that is not the device's alone."""

from collections.abc import Callable
from typing import NamedTuple

import pyopencl as cl


class Loan(NamedTuple):
    """A queue calls `take` before its first command on the buffer, and `give_back` once it has finished.

    With `kernels_only`, the driver does not read, write or copy the buffer.
    """

    take: Callable[[cl.CommandQueue], object] = lambda queue: None
    give_back: Callable[[cl.CommandQueue], object] = lambda queue: None
    kernels_only: bool = False

"""The plain objects that hooks return. A run uses these alone, and calls no hook."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from armpy_core.backend.locking import holding
from armpy_core.backend.store import Store
from armpy_core.graph import Array, Sizes, Tensor, TensorInfo

# Whatever a backend's allocator uses to stand for one tensor's memory, which is in C order.
Handle: TypeAlias = Any

_T = TypeVar("_T")
_PAGE = 4096

# Answers yes while another backend could serve the caller instead, or once the caller has given up.
is_impatient: ContextVar[Callable[[], bool]] = ContextVar("is_impatient", default=lambda: False)


class WouldCompile(BaseException):
    """Unwinds an impatient load or run. As with Ctrl-C, no handler of errors may take it."""


@dataclass(frozen=True)
class BackendInfo:
    """`name` is also the name of the plugin's entry point. Write `api_version` as a literal number.

    With `only_when_named`, as for a simulator, the backend is never chosen by default.
    A backend that `resizes` is offered nodes with symbolic sizes, and its workloads have `resize`.
    One that `appends` is offered the node `append`, by which a stream's cache grows in place.
    These three are since API 2.
    """

    name: str
    api_version: int
    _: KW_ONLY
    only_when_named: bool = False
    resizes: bool = False
    appends: bool = False


class Device:
    """What a backend keeps for one network. All bindings of the network share it, from any thread.

    With no `backends` given, the highest `speed` goes first: plain NumPy is 0, tuned CPU code 10, a GPU 100.
    `driver` names the version of whatever compiles for the device, so that a new one gets no old bytes.
    """

    # A backend whose own keys say all that its bytes depend on turns this off, and shares them among options.
    options_in_store_keys = True

    def __init__(self, name: str = "host", speed: int = 1, *, driver: str = "") -> None:
        self.name = name
        self.speed = speed
        # Long names, which no subclass of API 1 will have taken.
        self._driver_in_store_keys = driver
        self._store_of_compiled_bytes: Store | None = None
        self._prepared: WeakKeyDictionary[Tensor, dict[Hashable, Any]] = WeakKeyDictionary()
        self._preparing: WeakKeyDictionary[Tensor, threading.RLock] = WeakKeyDictionary()

    def prepared(self, constant: Tensor, prepare: Callable[[Array], _T], form: Hashable) -> _T:
        """`prepare(constant.value)`, computed once for each `form` and kept while the constant is in use.

        Nodes share constants, so give each way of preparing one a `form` of its own.
        Several threads may prepare different constants at once.
        """

        def once() -> _T:
            forms = self._prepared.setdefault(constant, {})
            if form not in forms:
                forms[form] = prepare(constant.value)
            result: _T = forms[form]
            return result

        return holding(self._preparing.setdefault(constant, threading.RLock()), once)

    def stored(self, key: str) -> bytes | None:
        """What any process gave `store` under `key`, if it had the same backend version, device name, driver,
        options and precision. The store is there once `armpy_open` has returned.
        """
        store = self._store_of_compiled_bytes
        return store.get(f"own {key}") if store else None

    def store(self, key: str, compiled: bytes | Callable[[], bytes], *, on_disk: bool = True) -> None:
        """Keep bytes on disk, and in the network's file if it is saved. A function is called only then.

        Without `on_disk` they are for this network alone, and whatever is loaded from its file.
        """
        if store := self._store_of_compiled_bytes:
            store.put(f"own {key}", compiled, on_disk)

    def before_long_compile(self) -> None:
        """Call from a hook before compiling for a second or more, so that a stand-in may serve meanwhile.

        It may raise a BaseException. Let that pass: the core then sets up again, in another thread.
        Calling it again during long work lets Ctrl-C end that thread early.
        """
        if is_impatient.get()():
            raise WouldCompile

    def close(self) -> None:
        """Called once, after every allocator of the device is closed."""
        self._prepared.clear()


class Workload(ABC):
    """A node, compiled and pointed at its handles."""

    @abstractmethod
    def run(self) -> None:
        """Compute the outputs, or queue that behind all earlier work of the same allocator."""

    def resize(self, sizes: Sizes) -> None:
        """Make the next runs compute these sizes, with the same handles and compiling nothing.

        Called only if the node is symbolic: before the first run, and then whenever sizes change.
        No work is queued. A tensor of symbolic shape lies at the start of its handle, which has one axis.
        """
        raise NotImplementedError("a backend that resizes needs workloads with a method `resize`")

    def release(self) -> None:  # noqa: B027
        """Free what this workload shares with no other. Called once, when no work is queued."""


@dataclass(frozen=True)
class Import:
    """The caller's memory as a handle.

    `mode` is "shared" if kernels work in that memory, and "pinned" if the driver moves data straight
    between it and the device. Each run calls `before_run` before it reads an input or writes a foreign
    array, and `after_run` once an output's work is queued; both may queue work too. `region` is (owner, first
    byte, end) of a foreign array, by which the core finds overlaps.
    """

    handle: Handle
    mode: Literal["shared", "pinned"] = "shared"
    before_run: Callable[[], object] | None = None
    after_run: Callable[[], object] | None = None
    release: Callable[[], object] | None = None
    region: tuple[Hashable, int, int] | None = None


class Allocator(ABC):
    """The memory and the queue of one binding. One thread uses it at a time."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A block of at least `nbytes`, aligned for any type."""

    @abstractmethod
    def view(self, memory: Any, info: TensorInfo) -> Handle:
        """The handle of a tensor at the start of `memory`: a block, seen as any type that fits in it, or
        another handle, imported ones too, seen in another shape.
        """

    @abstractmethod
    def write(self, handle: Handle, array: Array) -> None:
        """Copy a C-contiguous array of the handle's shape and type into it, by the next `finish`."""

    @abstractmethod
    def read(self, handle: Handle, array: Array) -> None:
        """Copy the handle into a C-contiguous array of its shape and type, by the next `finish`."""

    def copy(self, handle: Handle, block: Any, offset: int, nbytes: int) -> None:
        """Queue a copy of the handle's `nbytes` to a byte offset in a block from `allocate`.

        Optional: without it, what a loop collects from its trips is stacked on the host.
        """
        raise NotImplementedError

    def finish(self) -> None:  # noqa: B027
        """Wait for all queued work."""

    def release(self, block: Any) -> None:  # noqa: B027
        """Free a block from `allocate`."""

    def close(self) -> None:  # noqa: B027
        """Called once, after every block is released."""

    def empty(self, info: TensorInfo) -> Array:
        """Host memory that this backend imports best. It must outlive the allocator."""
        return page_aligned(info)

    def measure(self, workload: Workload) -> float:
        """Run `workload` alone, and return the seconds that the device spent on it."""
        self.finish()
        start = time.perf_counter()
        workload.run()
        self.finish()
        return time.perf_counter() - start


def page_aligned(info: TensorInfo) -> Array:
    """An array on pages of its own, which drivers need in order to share or pin it."""
    memory = np.empty(info.nbytes + 2 * _PAGE, np.uint8)
    start = -memory.ctypes.data % _PAGE
    return memory[start : start + info.nbytes].view(info.dtype).reshape(info.shape)

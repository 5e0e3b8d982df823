"""Loads a saved network's programs on another core, while the first plans are made."""

import threading
from collections.abc import Callable
from contextlib import suppress

from armpy_cl.device.programs import Batch, Programs
from armpy_core import ArmpyError
from armpy_core.backend import Device

_ENTRY = "batches in order"
_MOST_BATCHES = 32  # A network that was prepared for many sizes has far more than one run needs.


class Preloader:
    """It lists the batches that a network uses, for the network's file alone.

    Errors are left to whoever needs a batch, and meets them again.
    """

    def __init__(self, programs: Programs, has_spare_core: bool) -> None:
        self._programs, self._has_spare_core = programs, has_spare_core
        self._used: dict[str, None] = {}
        self._waiting: list[Callable[[], None]] = []
        self._thread = threading.Thread(target=_load_all, args=[self._waiting], name="armpy-cl preloader")

    def start(self, store: Device) -> None:
        used = self._used
        store.store(_ENTRY, lambda: "\n".join(used.copy()).encode(), on_disk=False)
        # No thread starts twice, or while Python shuts down.
        with suppress(ArmpyError, RuntimeError):
            listed = (store.stored(_ENTRY) or b"").decode().splitlines()
            used.update(dict.fromkeys(listed))
            if self._has_spare_core and (loaders := self._programs.loaders(listed[:_MOST_BATCHES], store)):
                self._waiting += loaders
                self._thread.start()

    def note(self, batch: Batch) -> None:
        self._used[batch.key] = None

    def stop(self) -> None:
        """The batch in hand is finished, and needs nothing of the network."""
        self._waiting.clear()


def _load_all(loaders: list[Callable[[], None]]) -> None:
    while loaders and threading.main_thread().is_alive():
        with suppress(Exception):
            loaders.pop(0)()

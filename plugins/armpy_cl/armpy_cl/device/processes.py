"""Compilers in processes of their own, for PoCL.

In one process it builds one program at a time, keeps 150 MB for good, and exits if the disk is full.
"""

from __future__ import annotations

import atexit
import itertools
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress

import pyopencl as cl

from armpy_cl.device import compiling, folders
from armpy_cl.device.compiling import BuildError
from armpy_cl.device.library import LIBRARY_PATH

_log = logging.getLogger("armpy")
_numbers = itertools.count()


class _Ended(BuildError):
    """The process gave no answer."""


class _Process:
    def __init__(self, device: cl.Device) -> None:
        self._folder = folders.scratch() / str(next(_numbers))
        self._printed = tempfile.TemporaryFile(dir=self._folder.parent)  # noqa: SIM115
        script = [sys.executable, "-I", "-S", compiling.__file__]
        self._process = subprocess.Popen(
            [*script, LIBRARY_PATH, device.platform.version.strip(), device.name.strip()],
            env=os.environ | {"POCL_CACHE_DIR": str(self._folder), "POCL_KERNEL_CACHE": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )

    def ask(self, request: tuple[str, str] | None) -> bytes | str:
        """With None, wait until it is ready. If this raises, the process is closed."""
        assert self._process.stdin and self._process.stdout
        try:
            if request:
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
            answer: bytes | str = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._printed.seek(0)
            printed = self._printed.read()[-1000:].decode(errors="replace").strip()
            self.close()
            ending = f"ended with status {self._process.returncode}"
            raise _Ended(
                f"the compiler, which writes to {self._folder.parent}, {ending}: {printed}"
            ) from None
        except BaseException:
            self.close()
            raise
        return answer

    def close(self) -> None:
        self._process.kill()
        self._printed.close()
        with suppress(OSError), self._process:
            pass


class Processes:
    """As many as threads use at once. One that is left idle ends by itself."""

    def __init__(self, device: cl.Device) -> None:
        self._device, self._owner = device, os.getpid()
        self._idle: list[_Process] = []
        # In a frozen application, the executable is the application.
        self._can_start = bool(sys.executable) and not getattr(sys, "frozen", False)
        atexit.register(self._close)

    def compile(self, text: str, options: str) -> bytes | None:
        """None if this Python cannot start a compiler."""
        folders.require_room(folders.scratch(), folders.BUILD_BYTES)
        # It may have tired of waiting, so only a new one's end counts as a failure.
        with suppress(IndexError, _Ended):
            return self._compile_in(self._idle.pop(), text, options)
        process = self._start()
        return self._compile_in(process, text, options) if process else None

    def _start(self) -> _Process | None:
        if self._can_start:
            try:
                process = _Process(self._device)
                process.ask(None)
            except (OSError, _Ended) as error:
                _log.info("kernels are compiled in this process, as no other would start: %s", error)
                self._can_start = False
            else:
                return process
        return None

    def _compile_in(self, process: _Process, text: str, options: str) -> bytes:
        answer = process.ask((text, options))
        self._idle.append(process)
        if isinstance(answer, str):
            raise BuildError(answer)
        return answer

    def _close(self) -> None:
        while self._idle and os.getpid() == self._owner:
            self._idle.pop().close()

"""The kernels of one context, by name: found in memory, loaded from a network's store, or built.

The store has each batch's binary under "batch KEY", and that key under "kernel NAME" for each of its kernels.
A saved network may also have "machine code KEY".
"""

from __future__ import annotations

import hashlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyopencl as cl

from armpy_cl.device import batches, folders, nvidia, pocl
from armpy_cl.device.compiling import Builder, BuildError
from armpy_cl.device.host_cores import usable_cores
from armpy_cl.device.library import library
from armpy_core import BackendError
from armpy_core.backend import Device

if TYPE_CHECKING:
    from armpy_cl.device.processes import Processes

_GREEDY = " with many registers"  # Ends the key of a batch that needs that option when it is loaded too.
_MOST_REGISTERS = 255
_MOST_BUILDERS = 8
_KERNELS_WORTH_A_BUILDER = 5  # Each of PoCL's takes a second to start.
_POLL_SECONDS = 0.25  # How soon a build that nobody wants any more stops taking up batches.

_log = logging.getLogger("armpy")


class Batch(NamedTuple):
    key: str
    binary: bytes
    program: cl.Program
    loaded: bytes  # The binary as the driver was given it.
    machine_code: bytes = b""


class Programs:
    def __init__(self, device: cl.Device, context: cl.Context) -> None:
        self._device, self._is_pocl = device, pocl.drives(device)
        self._is_nvidia = nvidia.drives(device)
        self._builder = Builder(library, context.int_ptr, device.int_ptr)
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = "-w" + " -cl-fp32-correctly-rounded-divide-sqrt" * bool(exact)
        self._by_kernel: dict[str, Batch] = {}
        self._by_key: dict[str, Batch] = {}
        self._processes: Processes | None = None
        self._loading, self._building = threading.Lock(), threading.RLock()
        # A batch that is needed now goes before `loaders`, whose thread would take `_loading` back each time.
        self._right_of_way = threading.Lock()

    def find(self, name: str, store: Device | None) -> Batch | None:
        if batch := self._by_kernel.get(name):
            # Another network has paid for it, and this one may be saved.
            if store and batch.binary:
                store.store(f"kernel {name}", batch.key.encode)
                self._keep_for_saving(batch, store)
            return batch
        if not (store and (stored_key := store.stored(f"kernel {name}"))):
            return None
        key = stored_key.decode()
        if batch := self._by_key.get(key):
            self._keep_for_saving(batch, store)
        if batch := batch or self._load(key, store):
            self._by_kernel[name] = batch
        return batch

    def loaders(self, keys: Iterable[str], store: Device) -> list[Callable[[], None]]:
        """PoCL's part of loading each batch, for another thread.

        The rest is done here: each of its many system calls would make that thread wait for Python's lock.
        """

        def load(key: str, loaded: bytes) -> None:
            with self._right_of_way:
                pass
            with self._loading:
                if key not in self._by_key:
                    self._by_key[key] = self._loaded(key, found[key], loaded)

        missing = [key for key in keys if self._is_pocl and key not in self._by_key]
        found = {key: binary for key in missing if (binary := store.stored(f"batch {key}"))}
        return [partial(load, *each) for each in zip(found, pocl.safe_to_load(found.values()), strict=True)]

    def build(
        self, texts: Mapping[str, str], store: Device | None, meanwhile: Callable[[], object] | None = None
    ) -> Batch:
        """Build all on several cores, and give the first. Only a failure of that one is raised.

        The calling thread does `meanwhile` during the builds.
        """
        wanted = next(iter(texts))
        failures: dict[str, Exception] = {}

        def work() -> None:
            while names := _next_of(waiting):
                try:
                    self._build({name: texts[name] for name in names}, store)
                except Exception as error:
                    if len(names) == 1:
                        failures[names[0]] = error
                    else:
                        _log.info("kernels are built one by one, as their batch failed: %s", error)
                        waiting.extend([name] for name in names)

        with self._building:
            missing = {name: text for name, text in texts.items() if name not in self._by_kernel}
            count = self._builders_for(len(missing))
            waiting = deque(batches.shared_out(missing, count))
            threads = [threading.Thread(target=work, name="armpy-cl builder") for _ in range(count)]
            try:
                for thread in threads:
                    # No thread starts while Python shuts down.
                    with suppress(RuntimeError):
                        thread.start()
                if meanwhile:
                    meanwhile()
                for thread in threads:
                    while thread.is_alive():
                        thread.join(_POLL_SECONDS)
                        if store and waiting:
                            store.before_long_compile()
                work()
            finally:
                waiting.clear()
        if error := failures.get(wanted):
            raise BackendError(f"a kernel could not be built: {error}") from error
        if wanted not in missing:
            self.find(wanted, store)
        return self._by_kernel[wanted]

    def expect_launch(self, batch: Batch, kernel: str, group_size: int) -> None:
        if self._is_pocl:
            pocl.forestall_compiling(batch.loaded, kernel, group_size)

    def _load(self, key: str, store: Device) -> Batch | None:
        with self._right_of_way, self._loading:
            if batch := self._by_key.get(key):
                self._keep_for_saving(batch, store)
            elif binary := store.stored(f"batch {key}"):
                try:
                    batch = self._from_machine_code(key, binary, store) or self._loaded(key, binary)
                    self._by_key[key] = batch
                    self._promise_machine_code(batch, store)
                except BuildError as error:
                    _log.info("a stored program is compiled again, as the driver refused it: %s", error)
        return batch

    def _builders_for(self, kernels: int) -> int:
        # Oclgrind's programs share one compiler, without a lock.
        if "Oclgrind" in self._device.platform.name:
            return 1
        return max(min(usable_cores(), _MOST_BUILDERS, kernels // _KERNELS_WORTH_A_BUILDER), 1)

    def _build(self, texts: Mapping[str, str], store: Device | None) -> None:
        text = batches.joined(texts.values())
        key = hashlib.sha256(" ".join(texts).encode()).hexdigest()
        key += _GREEDY * (self._is_nvidia and batches.WANTS_MANY_REGISTERS in text)
        if self._is_pocl:
            binary = self._compiled_by_pocl(text)
            with self._loading:
                batch = self._loaded(key, binary)
        else:
            options = self._options_of(key) + " -cl-std=CL3.0" * ("#define NEEDS_OPENCL_C_3" in text)
            program = _owned(self._builder.from_source(text, options))
            binary = self._builder.binary(program.int_ptr)
            if nvidia.ON_HOPPER in text:
                binary = nvidia.for_hopper(binary)
                batch = self._loaded(key, binary)
            else:
                batch = Batch(key, binary, program, binary)
        self._by_key[key] = batch
        self._by_kernel.update(dict.fromkeys(texts, batch))
        if store and binary:
            store.store(f"batch {key}", binary)
            self._promise_machine_code(batch, store)
            for name in texts:
                store.store(f"kernel {name}", key.encode())

    def _keep_for_saving(self, batch: Batch, store: Device) -> None:
        store.store(f"batch {batch.key}", batch.binary.__bytes__)
        self._promise_machine_code(batch, store)

    def _promise_machine_code(self, batch: Batch, store: Device) -> None:
        if self._is_nvidia:
            registers = _MOST_REGISTERS * batch.key.endswith(_GREEDY)
            make = partial(nvidia.machine_code, batch.binary, self._device, registers)
            store.store(
                f"machine code {batch.key}", batch.machine_code.__bytes__ if batch.machine_code else make
            )

    def _from_machine_code(self, key: str, binary: bytes, store: Device) -> Batch | None:
        if self._is_nvidia and (code := store.stored(f"machine code {key}")):
            with suppress(BuildError):
                return self._loaded(key, code)._replace(binary=binary, machine_code=code)
        return None

    def _compiled_by_pocl(self, text: str) -> bytes:
        from armpy_cl.device.processes import Processes

        with self._loading:
            processes = self._processes = self._processes or Processes(self._device)
        if binary := processes.compile(text, self._options):
            return binary
        folders.require_room(pocl.cache_folder(), folders.BUILD_BYTES)
        program = _owned(self._builder.from_source(text, self._options))
        return self._builder.binary(program.int_ptr)

    def _loaded(self, key: str, binary: bytes, loaded: bytes = b"") -> Batch:
        loaded = loaded or (pocl.safe_to_load([binary])[0] if self._is_pocl else binary)
        return Batch(key, binary, _owned(self._builder.from_binary(loaded, self._options_of(key))), loaded)

    def _options_of(self, key: str) -> str:
        return self._options + f" -cl-nv-maxrregcount={_MOST_REGISTERS}" * key.endswith(_GREEDY)


def _owned(program: int) -> cl.Program:
    owned: cl.Program = cl.Program.from_int_ptr(program, retain=False)
    return owned


def _next_of(waiting: deque[Sequence[str]]) -> Sequence[str]:
    try:
        return waiting.popleft()
    except IndexError:
        return ()

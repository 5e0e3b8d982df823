"""Backends with memory of their own, and a watch that counts and sabotages what any backend does."""

import inspect
from collections import Counter
from dataclasses import replace
from functools import partial, wraps
from importlib.metadata import entry_points
from types import SimpleNamespace

import numpy as np
from armpy_ref import plugin as ref

from armpy_core.backend import Allocator, BackendInfo, Import, Workload, hookimpl


class LazyAllocator(Allocator):
    """Does nothing before `finish`, so that a missing wait gives stale data as it would on a GPU."""

    def __init__(self):
        self.queue = []

    def allocate(self, nbytes):
        return np.full(nbytes, 0xA5, np.uint8)

    def view(self, memory, info):
        return memory.reshape(-1).view(np.uint8)[: info.nbytes].view(info.dtype).reshape(info.shape)

    def write(self, handle, array):
        assert array.flags.c_contiguous and (array.shape, array.dtype) == (handle.shape, handle.dtype)
        self.queue.append(partial(np.copyto, handle, array))

    def read(self, handle, array):
        assert array.flags.c_contiguous and (array.shape, array.dtype) == (handle.shape, handle.dtype)
        self.queue.append(partial(np.copyto, array, handle))

    def finish(self):
        queue, self.queue = self.queue, []
        for work in queue:
            work()


class LazyWorkload(Workload):
    def __init__(self, allocator, work):
        self.allocator, self.work = allocator, work

    def run(self):
        self.allocator.queue.append(self.work.run)

    def resize(self, sizes):
        assert not any(work == self.work.run for work in self.allocator.queue)
        self.work.resize(sizes)


class Island:
    """Computes as ref does, but in its own memory. It imports nothing and cannot reconfigure."""

    name = "island"

    def __init__(self, ops=None):
        self.ops = ops

    @hookimpl
    def armpy_backend(self):
        return BackendInfo(self.name, 1)

    @hookimpl
    def armpy_supports(self, node):
        return ref.armpy_supports(node) if not self.ops or node.op in self.ops else f"it has no {node.op}"

    @hookimpl
    def armpy_allocator(self):
        return LazyAllocator()

    @hookimpl
    def armpy_create_workload(self, device, allocator, node, inputs, outputs):
        return LazyWorkload(allocator, ref.armpy_create_workload(device, node, inputs, outputs))


class Discrete(Island):
    """Behaves as a discrete GPU: imported memory is stale on either side until it is transferred."""

    name = "discrete"

    @hookimpl
    def armpy_reconfigure(self, workload, inputs, outputs):
        return LazyWorkload(workload.allocator, workload.work.reconfigured(inputs, outputs))

    @hookimpl
    def armpy_import_memory(self, allocator, array):
        if array.ctypes.data % 16:
            return "the address is not aligned to 16 bytes"
        mirror = np.full_like(array, 123)
        upload = partial(LazyAllocator.write, allocator, mirror, array)
        return Import(mirror, "pinned", upload, partial(LazyAllocator.read, allocator, mirror, array))


class Watch:
    """Sees each step that the core asks of the plugins from `over`, and calls `sabotage(step)` first."""

    def __init__(self):
        self.steps = []
        self.alive = Counter()
        self.sabotage = None
        self.release_error = None
        self.skip_transfers = False

    def over(self, plugin):
        if isinstance(plugin, str):
            plugin = Discrete() if plugin == "discrete" else entry_points(group="armpy")[plugin].load()
        name = plugin.armpy_backend().name
        hooks = {hook: getattr(plugin, hook) for hook in dir(plugin) if hook.startswith("armpy_")}
        return SimpleNamespace(**{hook: self._hook(name, hook, call) for hook, call in hooks.items()})

    def fail_at(self, index, error):
        """Make the step that is `index` steps from now raise."""
        self.steps.clear()

        def sabotage(step):
            if len(self.steps) == index + 1:
                raise error

        self.sabotage = sabotage

    def step(self, backend, what):
        self.steps.append((backend, what))
        if self.sabotage:
            self.sabotage((backend, what))

    def track(self, kind, release):
        """Count a resource as alive, until the result is called. A second call counts as an error."""
        self.alive[kind] += 1
        calls = []

        def released():
            calls.append(None)
            self.alive[kind if len(calls) == 1 else "released twice"] -= 1
            if release:
                release()
            if self.release_error:
                raise self.release_error

        return released

    def _hook(self, backend, hook, call):
        @wraps(call)
        def watched(*arguments):
            self.step(backend, hook.removeprefix("armpy_"))
            result = call(*(each.inner if isinstance(each, _WatchedWorkload) else each for each in arguments))
            if isinstance(result, Workload):
                return _WatchedWorkload(self, backend, result)
            if isinstance(result, Import):
                return self._import(result)
            return self._allocator(backend, result) if isinstance(result, Allocator) else result

        # pluggy reads the arguments from the signature, where a bound method's `self` is already left out.
        watched.__qualname__ = hook
        watched.__signature__ = inspect.signature(call)
        return watched

    def _import(self, imported):
        def unless_skipped(transfer):
            return transfer and (lambda: self.skip_transfers or transfer())

        return replace(
            imported,
            before_run=unless_skipped(imported.before_run),
            after_run=unless_skipped(imported.after_run),
            release=self.track("import", imported.release),
        )

    def _allocator(self, backend, allocator):
        def as_step(method, call, *arguments):
            self.step(backend, method)
            return call(*arguments)

        def allocate(nbytes, call=allocator.allocate, release=allocator.release):
            block = call(nbytes)
            releases[id(block)] = self.track("block", partial(release, block))
            return block

        releases = {}
        allocator.allocate = allocate
        allocator.release = lambda block: releases.pop(id(block))()
        allocator.close = self.track("allocator", allocator.close)
        for method in ("allocate", "view", "read", "write"):
            setattr(allocator, method, partial(as_step, method, getattr(allocator, method)))
        return allocator


class _WatchedWorkload(Workload):
    def __init__(self, watch, backend, inner):
        self.watch, self.backend, self.inner = watch, backend, inner
        self.released = False
        self._release = watch.track("workload", inner.release)

    def run(self):
        assert not self.released
        self.watch.step(self.backend, "run")
        self.inner.run()

    def resize(self, sizes):
        self.inner.resize(sizes)

    def release(self):
        self.released = True
        self._release()

"""A plugin with an open device: every hook call goes through here, and gets its default or its blame."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from armpy_core.backend.contract import Allocator, BackendInfo, Device, Handle, Import, Workload
from armpy_core.backend.discovery import Plugin, plugin_of, plugins
from armpy_core.backend.fingerprints import spelled_out
from armpy_core.backend.host import HostAllocator, read_only
from armpy_core.backend.partitions import partition
from armpy_core.backend.programs import Programs
from armpy_core.backend.store import Store
from armpy_core.errors import ArmpyError, BackendError, InputError, UnsupportedError
from armpy_core.graph import Array, Graph, Node, TensorInfo
from armpy_core.ops import OPS

PRECISIONS = ("float32", "float16")
HOW_TO_INSTALL = "`pip install armpy-cl` for OpenCL, or `pip install armpy-ref` for NumPy"
# The `op` of a node that stands for a group which an engine claimed.
SUBGRAPH = "subgraph"

_T = TypeVar("_T")


class ConcreteSizesNeeded(Exception):
    """A backend that does not resize was about to see a symbolic size."""


class Backend:
    """An opened backend. Whatever its plugin raises becomes a BackendError that names it and the node."""

    def __init__(self, plugin: Plugin, name: str, options: Mapping[str, Any], precision: str) -> None:
        self.name = name
        try:
            self._hooks = plugin.manager.hook
        except BackendError as error:
            raise BackendError(f"backend {name!r} is unusable: {error}") from error.__cause__
        self.info: BackendInfo = self._hooks.armpy_backend()
        self._implemented = {hook for hook, caller in vars(self._hooks).items() if caller.get_hookimpls()}
        self.can_reconfigure = "armpy_reconfigure" in self._implemented
        self.imports_foreign = "armpy_import_foreign" in self._implemented
        self.on_host = "armpy_allocator" not in self._implemented
        # An engine runs groups that it has claimed, and no single nodes.
        self.is_engine = not self._implemented.isdisjoint({"armpy_claim", "armpy_compile"})
        self.has_detail = self._takes("armpy_rewrite", "in_detail")
        self._declined = _operator_names(options.get("decline", ()))
        thread_limit = self._thread_limit(options.get("thread_limit"))
        options = _of_the_plugin(options)
        if "armpy_open" in self._implemented:
            self.device = self._open(options, precision, thread_limit)
        elif options:
            raise InputError(f"backend {name!r} has no option {next(iter(options))!r}")
        else:
            self.device = Device()
        identity = {
            "device": str(self.device.name),
            "driver": str(self.device._driver_in_store_keys),
            "options": spelled_out(options) if self.device.options_in_store_keys else "",
            "precision": precision,
        }
        self.store = Store(lambda: _versions(plugin) | identity)
        self.device._store_of_compiled_bytes = self.store
        self._programs = Programs(self.store)

    def devices(self) -> list[str]:
        """Every device that the plugin could open, in words."""
        if "armpy_devices" not in self._implemented:
            return [self.device.name]
        with self.blame("in armpy_devices"):
            return list(map(str, self._hooks.armpy_devices()))

    def refusal(self, node: Node) -> str | None:
        """Why the backend does not take `node`, or None if it does."""
        if node.op in self._declined:
            return f"the option 'decline' names {node.op}"
        if node.op in OPS and OPS[node.op].since > self.info.api_version:
            return f"{node.op} is newer than its hook API, {self.info.api_version}"
        if node.op == "append" and not (self.info.appends and self.can_reconfigure):
            return "it does not append"
        self._require_concrete([node])
        answer = self._call("armpy_supports", node, node=node)
        if answer is True or answer is np.True_:
            return None
        return answer if isinstance(answer, str) and answer else f"it does not support {node.op}"

    def rewrite(self, graph: Graph, in_detail: bool) -> Graph:
        """The graph with the backend's own fusions."""
        if "armpy_rewrite" not in self._implemented or self.is_engine:
            return graph
        self._require_concrete(graph.nodes)
        answer = self._call("armpy_rewrite", None, graph=graph, in_detail=in_detail)
        result = self._expect(answer, Graph, "armpy_rewrite")
        known = set(graph.inputs.values())
        for node in result.nodes:
            if not all(x.is_constant or x in known for x in node.inputs):
                raise BackendError(f"backend {self.name!r}: after its rewrite, {node.name!r} lacks an input")
            known.update(node.outputs)
        if not known.issuperset(graph.outputs.values()):
            raise BackendError(f"backend {self.name!r}: its rewrite lost an output")
        return result

    def claim(self, graph: Graph, nodes: Sequence[Node]) -> Mapping[Node, int | str]:
        """For any of `nodes`, the number of its group or the reason why it has none."""
        self._require_concrete(graph.nodes)
        if "armpy_claim" not in self._implemented:
            return partition(graph, nodes)
        claim = self._call("armpy_claim", None, graph=graph, nodes=nodes)
        if not isinstance(claim, Mapping) or not all(type(x) in (int, str) for x in claim.values()):
            raise BackendError(
                f"backend {self.name!r}: armpy_claim must return a dict with an int or a str for each node"
            )
        offered = set(nodes)
        if strangers := [node for node, x in claim.items() if node not in offered and type(x) is int]:
            raise BackendError(f"backend {self.name!r} claims {strangers[0]!r}, which it was not offered")
        return claim

    def group(self, body: Graph) -> Node | str:
        """The node that runs `body` on this engine, or its compiler's reason for refusing."""
        attrs = {}
        if "armpy_compile" in self._implemented:
            program = self._programs.of(body, partial(self.compile, body), partial(self.load, body))
            if isinstance(program, str):
                return program
            attrs["program"] = program
        inputs, outputs = tuple(body.inputs.values()), tuple(body.outputs.values())
        return Node(SUBGRAPH, inputs, outputs, attrs, body.nodes[-1].name, body)

    def compile(self, graph: Graph) -> bytes | str:
        answer = self._call("armpy_compile", None, graph=graph)
        if not isinstance(answer, bytes | str):
            kind = type(answer).__name__
            raise BackendError(f"backend {self.name!r}: armpy_compile must return bytes or a str, not {kind}")
        return answer

    def load(self, graph: Graph, compiled: bytes) -> object:
        if "armpy_load" not in self._implemented:
            return compiled
        return self._call("armpy_load", None, graph=graph, compiled=compiled)

    def allocator(self, held: list[Any] | None = None) -> Allocator:
        """A new allocator, which the caller closes.

        Here and below, the result is in `held` from the moment it exists, so that Ctrl-C cannot lose it.
        """
        held = [] if held is None else held
        if self.on_host:
            held.append(HostAllocator())
        else:
            self._make("armpy_allocator", None, Allocator, held)
        return held[-1]  # type: ignore[no-any-return]

    def can_copy(self, allocator: Allocator) -> bool:
        """An allocator of API 1 may have a `copy` that means something else."""
        return self.info.api_version > 1 and type(allocator).copy is not Allocator.copy

    def create_workload(
        self,
        allocator: Allocator,
        node: Node,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
        held: list[Any] | None = None,
    ) -> Workload:
        program = node.attrs["program"].loaded if self.is_engine and "program" in node.attrs else None
        given = {
            "allocator": allocator,
            "node": node,
            "inputs": inputs,
            "outputs": outputs,
            "program": program,
        }
        return self._make("armpy_create_workload", node, Workload, held, **given)  # type: ignore[no-any-return]

    def reconfigure(
        self,
        node: Node,
        workload: Workload,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
        held: list[Any] | None = None,
    ) -> Workload:
        if not self.can_reconfigure:
            raise BackendError(f"backend {self.name!r} cannot reconfigure node {node.name!r}")
        held = [] if held is None else held
        other: Workload = self._make(
            "armpy_reconfigure", node, Workload, held, workload=workload, inputs=inputs, outputs=outputs
        )
        if other is workload:
            held.pop()
            raise BackendError(f"backend {self.name!r}: armpy_reconfigure must return a new workload")
        return other

    def import_memory(
        self, allocator: Allocator, array: Array, writable: bool, held: list[Any] | None = None
    ) -> Import | str:
        """The import of a C-contiguous, aligned array, or the reason why there is none."""
        # A device's plugin gets the caller's own object, by which it may remember the import.
        if self.on_host and not writable:
            array = read_only(array)
        if "armpy_import_memory" not in self._implemented:
            return Import(array) if self.on_host else "it imports no memory"
        return self._import("armpy_import_memory", held, allocator=allocator, array=array, writable=writable)

    def import_foreign(
        self,
        allocator: Allocator,
        array: object,
        info: TensorInfo,
        writable: bool,
        held: list[Any] | None = None,
    ) -> Import | str:
        """The import of another library's device array, or the reason why there is none."""
        hook = "armpy_import_foreign"
        if hook not in self._implemented:
            return "it imports no device arrays"
        return self._import(hook, held, allocator=allocator, array=array, info=info, writable=writable)

    def export_foreign(self, allocator: Allocator, handle: Handle, info: TensorInfo) -> object | None:
        """A device array over the handle's memory, or None if there is no way to get one."""
        if "armpy_export_foreign" in self._implemented:
            array: object = self._call(
                "armpy_export_foreign", None, allocator=allocator, handle=handle, info=info
            )
            return array
        is_array = getattr(handle, "shape", None) == info.shape and not isinstance(handle, np.ndarray)
        return handle if is_array else None

    def tune(
        self, nodes: Sequence[Node], seconds: float, progress: Callable[[int, int], object]
    ) -> dict[str, Any] | None:
        """The backend's report, or None if it has nothing to tune."""
        if "armpy_tune" not in self._implemented or (not nodes and self.info.api_version < 2):
            return None
        return dict(self._call("armpy_tune", None, nodes=nodes, seconds=seconds, progress=progress))

    def describe(self) -> dict[str, Any]:
        return dict(self._call("armpy_describe", None) or {})

    def close(self) -> None:
        self.store.close()
        with self.blame("closing its device"):
            self.device.close()

    def failure(self, error: Exception, doing: str, node: Node | None = None) -> ArmpyError:
        """What to raise, `from error`, when the plugin's code has raised."""
        where = f" at node {node.name!r}, {node!r}" if node else ""
        kind = UnsupportedError if isinstance(error, UnsupportedError) else BackendError
        return kind(f"backend {self.name!r} failed {doing}{where}: {_describe(error)}")

    @contextmanager
    def blame(self, doing: str) -> Iterator[None]:
        """Turn errors from the backend's own objects, such as its allocator, into ones that name it."""
        try:
            yield
        except Exception as error:
            raise self.failure(error, doing) from error

    def _thread_limit(self, limit: object) -> int | None:
        """None if it limits nothing on this machine."""
        if limit is None:
            return None
        if type(limit) is not int or limit < 1:
            raise InputError(f"the option 'thread_limit' is a number from 1 up, not {limit!r}")
        if limit >= (os.cpu_count() or 1):
            return None
        if not self._takes("armpy_open", "thread_limit"):
            message = f"backend {self.name!r} may use more threads than {limit}: it takes no thread_limit"
            warnings.warn(message, stacklevel=2)
        return limit

    def _open(self, options: Mapping[str, Any], precision: str, thread_limit: int | None) -> Device:
        try:
            answer = self._hooks.armpy_open(options=options, precision=precision, thread_limit=thread_limit)
        except (Exception, SystemExit) as error:
            # Without options the caller has made no mistake, and other backends must still get their turn.
            if isinstance(error, InputError) and options:
                raise
            raise BackendError(f"backend {self.name!r} is unusable: {_describe(error)}") from error
        device = self._expect(answer, Device, "armpy_open")
        if not (hasattr(device, "_prepared") and isinstance(device.speed, int | float)):
            raise BackendError(
                f"backend {self.name!r} is unusable: its Device must call super().__init__(name, speed), "
                "with a number for speed"
            )
        return device

    def _takes(self, hook: str, argument: str) -> bool:
        return any(argument in each.argnames for each in getattr(self._hooks, hook).get_hookimpls())

    def _call(self, hook: str, about: Node | None, /, **arguments: object) -> Any:
        try:
            return getattr(self._hooks, hook)(device=self.device, **arguments)
        except Exception as error:
            raise self.failure(error, f"in {hook}", about) from error

    def _make(
        self, hook: str, about: Node | None, kind: type, held: list[Any] | None, /, **arguments: object
    ) -> Any:
        held, call = [] if held is None else held, getattr(self._hooks, hook)
        try:
            held.append(call(device=self.device, **arguments))
        except Exception as error:
            raise self.failure(error, f"in {hook}", about) from error
        if kind is Import and isinstance(held[-1], str):
            return held.pop()
        return held[-1] if isinstance(held[-1], kind) else self._expect(held.pop(), kind, hook)

    def _import(self, hook: str, held: list[Any] | None, **arguments: object) -> Import | str:
        return self._make(hook, None, Import, held, **arguments)  # type: ignore[no-any-return]

    def _require_concrete(self, nodes: Sequence[Node]) -> None:
        """An engine compiles for fixed sizes, whatever it says."""
        if (self.is_engine or not self.info.resizes) and any(node.is_symbolic for node in nodes):
            raise ConcreteSizesNeeded(f"backend {self.name!r} does not resize")

    def _expect(self, value: object, kind: type[_T], hook: str) -> _T:
        if not isinstance(value, kind):
            wanted = f"{'an' if kind.__name__[0] in 'AI' else 'a'} {kind.__name__}"
            raise BackendError(f"backend {self.name!r}: {hook} must return {wanted}, not {value!r}")
        return value


def open_plugin(
    backend: str | object, options: Mapping[str, Any] | None = None, precision: str = "float32"
) -> Backend:
    """Open a backend by name, or from a module or object with hooks. The caller closes it.

    "NAME:LABEL" opens backend NAME under a name of its own, so that one network can use two of its devices.
    """
    if precision not in PRECISIONS:
        raise InputError(f"precision must be 'float32' or 'float16', not {precision!r}")
    plugin = _plugin_for(backend)
    return Backend(plugin, backend if isinstance(backend, str) else plugin.name, options or {}, precision)


def wake_plugin(backend: str | object, options: Mapping[str, Mapping[str, Any]]) -> None:
    """Import it, and tell it that it is about to be opened with its part of `options`."""
    plugin = _plugin_for(backend)
    given = options.get(backend if isinstance(backend, str) else plugin.name, {})
    plugin.manager.hook.armpy_wake(options=_of_the_plugin(given))


def _of_the_plugin(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in ("decline", "thread_limit")}


def _plugin_for(backend: str | object) -> Plugin:
    if not isinstance(backend, str):
        return plugin_of(backend)
    available = plugins()
    for plugin in available:
        if plugin.name == backend.partition(":")[0]:
            return plugin
    installed = ", ".join(dict.fromkeys(plugin.name for plugin in available)) or "none"
    raise BackendError(f"there is no backend {backend!r} (installed: {installed}). Try {HOW_TO_INSTALL}.")


def _versions(plugin: Plugin) -> dict[str, str]:
    from importlib.metadata import version

    return {"release": version("armpy-core"), "backend": plugin.name, "version": plugin.revision}


def _operator_names(names: Any) -> frozenset[str]:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple | set | frozenset) or not all(name in OPS for name in names):
        raise InputError(f"the option 'decline' is a list of operators from {', '.join(OPS)}; not {names!r}")
    return frozenset(names)


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, ArmpyError) else f"{type(error).__name__}: {error}"

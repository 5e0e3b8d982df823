"""Reads a model, opens backends for it, and makes the network."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from armpy_core._defaults import FLOAT32
from armpy_core._progress import Progress, watching
from armpy_core.graph import Graph
from armpy_core.planning.garbage import collector_paused
from armpy_core.readers import label_of
from armpy_core.runtime.settings import Settings
from armpy_core.runtime.waking import wake_and_read

if TYPE_CHECKING:
    import onnx

    from armpy_core.runtime.network import Network


def load(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto | Graph,
    backends: Sequence[str | object] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    precision: str = FLOAT32,
    *,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    keep_state: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Network:
    """Load an ONNX or TFLite model, a Graph, or a network that `Network.save` wrote.

    `backends` are names or plugin objects in order of preference, and no other is used. By default they are
    those in the variable ARMPY_BACKENDS, or else all that are usable, the fastest first.
    `options` has each backend's options under its name.
    `precision="float16"` lets backends store float32 tensors in half their size.
    `outputs` names the tensors to return in place of the model's own outputs, from anywhere in its graph.
    `signature` picks one of a TFLite file's. `keep_state` carries its variable tensors from run to run.
    `progress(done, total)` is called as workloads are compiled, now and for each new input shape.
    Without it, work that passes two seconds shows on a terminal, or else in the log "armpy.progress".
    A saved network has its own `precision`, `outputs`, `signature` and `keep_state`, unless they are given.
    """
    settings = Settings(
        backends, {} if options is None else options, precision, signature, keep_state, outputs
    )
    return load_with(model, settings, progress, may_stand_in=True)


def load_with(
    model: object,
    settings: Settings,
    progress: Progress | None,
    when_open: Callable[[], object] = lambda: None,
    may_stand_in: bool = False,
) -> Network:
    """`when_open` is called between opening the devices and compiling.

    Commands and tools must wait for the compiler, so a stand-in would only cost them time and memory.
    """
    with nullcontext() if progress else watching(label_of(model)), collector_paused():
        content = wake_and_read(model, settings)
        # The planner and the runtime are imported while the drivers start.
        from armpy_core.runtime.network import Network
        from armpy_core.runtime.opening import open_runner

        runner = open_runner(content, settings, progress)
        when_open()
        return Network(runner, settings, may_stand_in)

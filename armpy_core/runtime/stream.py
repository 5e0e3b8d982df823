"""A network whose outputs are carried back into its inputs, on the device."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from operator import index
from typing import Any, Self, TypeVar

import numpy as np

from armpy_core.errors import ArmpyError, InputError
from armpy_core.graph import Array, Shape
from armpy_core.runtime.arrays import Signature
from armpy_core.runtime.engine import Engine

_T = TypeVar("_T")


class Stream:
    """Made by `Network.stream`. It shares weights and plans with the network, and has memory of its own.

    Its methods may be called from any thread. One that raises leaves the state as it was.
    """

    def __init__(self, network: object, engine: Engine, state: Mapping[str, str]) -> None:
        self._network = network  # Dropping a network closes it.
        self._engine, self._feedback = engine, _feedback(engine, state)
        self._infos = {name: engine.signature.accepted[name] for name in self._feedback}
        self._signature = engine.signature.only(engine.signature.accepted.keys() - self._feedback.keys())
        self._outputs = [name for name in engine.model.outputs if name not in self._feedback.values()]
        # A network that keeps state of its own gives each stream a fresh copy of that too.
        self._hidden = {
            name: np.asarray(first, order="C") for name, (_, first) in engine.hidden_state.items()
        }
        self._first_shapes: dict[str, Shape] = {}
        self._workspace = engine.take_workspace(shares_state=False)
        self._release = partial(engine.give_back, self._workspace, None)
        weakref.finalize(self, self._release).atexit = False

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """As `Network.run`, but without the inputs and outputs that are state."""
        return self._use(self._run, inputs)

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state input, on the host. A symbolic size that no run has set yet is 0."""
        return self._use(self._copies)

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Start again from the given arrays, and from zeros for the rest."""
        given = self._engine.signature.only(self._feedback).feeds(
            {} if state is None else state, complete=False
        )
        self._use(self._set, {name: np.array(x) for name, x in given.items()})

    def truncate(self, length: int) -> None:
        """Cut each state that grows, such as a decoder's cache, back to its first `length` entries."""
        self._use(self._truncate, length)

    def close(self) -> None:
        """Let go of the state and the scratch memory."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _use(self, work: Callable[..., _T], *arguments: Any) -> _T:
        def if_open() -> _T:
            if self._workspace.is_closed:
                raise ArmpyError("the stream is closed")
            return work(*arguments)

        return self._engine.use(self._workspace, if_open)

    def _run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        workspace, feeds = self._workspace, self._signature.feeds(inputs)
        if len(workspace.state) == len(self._feedback) + len(self._hidden):
            return self._step(feeds)
        named = {
            label: size
            for name, x in feeds.items()
            for label, size in zip(self._signature.accepted[name].shape, x.shape, strict=False)
        }
        try:
            return self._step(feeds | self._zeros(named, 0))
        except InputError as error:
            # Where a file leaves its batch unnamed, an empty state cannot be what is meant.
            batch = next((x.shape[0] for x in feeds.values() if x.ndim), 0)
            try:
                return self._step(feeds | self._zeros(named, batch))
            except InputError:
                raise error from error.__cause__

    def _step(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        workspace = self._workspace
        workspace.feedback = self._feedback | {
            name: later for name, (later, _) in self._engine.hidden_state.items()
        }
        shapes = self._first_shapes or {name: x.shape for name, x in {**feeds, **workspace.state}.items()}
        outputs = self._engine.run_in(workspace, feeds, {}, self._outputs)
        self._first_shapes = shapes
        return outputs

    def _zeros(self, named: Mapping[Any, int], otherwise: int) -> dict[str, Array]:
        """The state that is not there yet."""
        zeros = {}
        for name, info in self._infos.items():
            if name in self._engine.model.unranked and name not in self._workspace.state:
                raise InputError(
                    f"the model does not give the shape of {name!r}: start with reset({{{name!r}: array}})"
                )
            zeros[name] = np.zeros(
                [named.get(x, otherwise) if isinstance(x, str) else x for x in info.shape], info.dtype
            )
        return zeros | self._hidden

    def _copies(self) -> dict[str, Array]:
        workspace = self._workspace
        state = {**self._zeros({}, 0), **workspace.state}
        try:
            copies = {name: workspace.memory.copy_of(name, state[name]) for name in self._feedback}
            workspace.memory.wait()
        except BaseException:
            workspace.memory.end_run(failed=True)
            raise
        return copies

    def _set(self, state: Mapping[str, Array]) -> None:
        self._workspace.state, self._first_shapes = state, {}

    def _truncate(self, length: int) -> None:
        axes = {name: axis for name in self._feedback if (axis := self._growing_axis(name)) is not None}
        if not axes:
            raise InputError("no state of this stream grows")
        state = self._copies()
        longest = min(state[name].shape[axis] for name, axis in axes.items())
        if not (isinstance(length, int | np.integer) and 0 <= length <= longest):
            raise InputError(f"the state can be cut to a length from 0 to {longest}, not {length!r}")
        kept = np.arange(index(length))
        cut = {
            name: state[name].take(kept, axis) for name, axis in axes.items() if name in self._workspace.state
        }
        self._workspace.state = {**self._workspace.state, **cut}

    def _growing_axis(self, name: str) -> int | None:
        """A symbolic one that the other inputs do not name, or of several the one that has grown."""
        named = {label for info in self._signature.accepted.values() for label in info.shape}
        declared, now = self._infos[name].shape, self._workspace.state.get(name)
        first = self._first_shapes.get(name)
        grown = (
            [axis for axis, (a, b) in enumerate(zip(first, now.shape, strict=False)) if a != b]
            if first and now is not None
            else []
        )
        if len(grown) == 1:
            return grown[0]
        later = self._engine.model.outputs[self._feedback[name]].shape
        axes = [
            i
            for i, x in enumerate(declared)
            if isinstance(x, str) and x not in named and later[i : i + 1] != (x,)
        ]
        return axes[0] if len(axes) == 1 else None


def _feedback(engine: Engine, state: Mapping[str, str]) -> dict[str, str]:
    """In the model's order, once each output is seen to fit its input."""
    signature: Signature = engine.signature
    if not (isinstance(state, Mapping) and all(isinstance(name, str) for name in state.values())):
        raise InputError(
            "state is a dict from each state input to the output that feeds it, such as {'h': 'h_out'}"
        )
    signature.output_names(dict.fromkeys(state.values()))
    feedback = {name: state[name] for name in signature.input_names(state, complete=False)}
    for name, later in feedback.items():
        x, y = signature.accepted[name], engine.model.outputs[later]
        sizes_fit = len(x.shape) == len(y.shape) and all(
            a == b or isinstance(a, str) or isinstance(b, str) for a, b in zip(x.shape, y.shape, strict=True)
        )
        if x.dtype != y.dtype or not (sizes_fit or {name, later} & engine.model.unranked):
            raise InputError(f"output {later!r} is {y}, so it cannot feed input {name!r}, which is {x}")
    return feedback

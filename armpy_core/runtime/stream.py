"""A network whose outputs are carried back into its inputs, on the device."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import index
from typing import Any, Self, TypeVar

import numpy as np

from armpy_core.errors import ArmpyError, InputError
from armpy_core.graph import Array, Shape, TensorInfo
from armpy_core.readers.model import WrongGuess
from armpy_core.runtime.caches import Rows
from armpy_core.runtime.runner import Runner

_T = TypeVar("_T")


class Stream:
    """Made by `Network.stream`. It shares weights and plans with the network, and has memory of its own.

    Its methods may be called from any thread. One that raises leaves the state as it was.
    """

    def __init__(self, network: object, runner: Runner, state: Mapping[str, str]) -> None:
        self._network = network  # Dropping a network closes it.
        self._runner, self._feedback = runner, _feedback(runner, state)
        self._infos = {name: runner.signature.accepted[name] for name in self._feedback}
        self._signature = runner.signature.only(runner.signature.accepted.keys() - self._feedback.keys())
        self._outputs = [name for name in runner.model.outputs if name not in self._feedback.values()]
        # A network that keeps state of its own gives each stream a fresh copy of that too.
        self._hidden = {
            name: np.asarray(first, order="C") for name, (_, first) in runner.hidden_state.items()
        }
        self._all_feedback = self._feedback | {
            name: later for name, (later, _) in runner.hidden_state.items()
        }
        self._first_shapes: dict[str, Shape] = {}  # As the first step since a reset found them.
        self._cut_axes: dict[str, int] = {}  # A cut can undo the growth that showed them.
        grows = any(_may_grow(runner, *names) for names in self._feedback.items())
        self._workspace = runner.take_workspace(shares_state=False)
        self._start = self._workspace.start = runner.planner.start_of_stream(self._feedback if grows else {})
        self._release = partial(runner.give_back, self._workspace, None)
        weakref.finalize(self, self._release).atexit = False

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """As `Network.run`, but without the inputs and outputs that are state."""
        return self._use(self._run, inputs)

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state input, on the host. A symbolic size that no run has set yet is 0."""
        return self._use(self._copies, self._feedback)

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Start again from the given arrays, and from zeros for the rest."""
        given = self._runner.signature.only(self._feedback).feeds(
            {} if state is None else state, complete=False
        )
        # What `state` gives before any run is no start for a batch of 0.
        unset = {name: _shape(info, {}) for name, info in self._infos.items()}
        self._use(
            self._set, {name: np.array(x) for name, x in given.items() if x.size or x.shape != unset[name]}
        )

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

        return self._runner.use(self._workspace, if_open)

    def _run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        workspace, feeds = self._workspace, self._signature.feeds(inputs)
        if len(workspace.state) == len(self._feedback) + len(self._hidden):
            return self._step(feeds)
        return self._first_step(feeds)

    def _first_step(self, feeds: dict[str, Array]) -> dict[str, Array]:
        """Sizes of the state that no input names start as 0, unless one of them proves to be the batch."""
        workspace, given = self._workspace, self._workspace.state
        named = {
            label: size
            for name, x in feeds.items()
            for label, size in zip(self._signature.accepted[name].shape, x.shape, strict=False)
        }
        empty, batched = self._zeros(named), self._zeros(named | self._unnamed_batch(feeds, named))
        guesses = {
            (name, axis): size
            for name in self._feedback.keys() - given.keys()
            for axis, size in enumerate(batched[name].shape)
            if size != empty[name].shape[axis]
        }
        for start in (empty, batched) if guesses else ():
            try:
                outputs = self._step(feeds | start)
            except InputError:
                continue
            # A length that starts at 0 grows, and a batch stays as it is.
            after = {(name, axis): workspace.state[name].shape[axis] for name, axis in guesses}
            if all(after.values()) if start is empty else after == guesses:
                return outputs
            self._set(given)
        return self._step(feeds | empty)

    def _unnamed_batch(self, feeds: Mapping[str, Array], named: Mapping[Any, int]) -> dict[Any, int]:
        """For each state that does not name the inputs' first axis, that size for its first free one."""
        name = next((name for name, x in feeds.items() if x.ndim), None)
        if name is None or not all(x.size for x in feeds.values()):
            return {}
        batch = self._signature.accepted[name].shape[:1]
        free = [
            [size for size in info.shape if isinstance(size, str) and size not in named]
            for info in self._infos.values()
            if not any(isinstance(label, str) and label in info.shape for label in batch)
        ]
        return {labels[0]: feeds[name].shape[0] for labels in free if labels}

    def _step(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        workspace = self._workspace
        workspace.feedback = self._all_feedback
        shapes = self._first_shapes or {name: x.shape for name, x in {**feeds, **workspace.state}.items()}
        try:
            outputs = self._runner.run_in(workspace, feeds, {}, self._outputs)
        except WrongGuess:
            outputs = self._without_guessing(feeds)
        self._first_shapes = shapes
        return outputs

    def _without_guessing(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """This step, and all until a reset."""
        try:
            self._workspace.start = self._runner.planner.start
            outputs = self._runner.run_in(self._workspace, feeds, {}, self._outputs)
        except BaseException:
            self._workspace.start = self._start
            raise
        logging.getLogger("armpy").info(
            "a stream copies its cache in each step, because its mask has padding"
        )
        return outputs

    def _zeros(self, named: Mapping[Any, int]) -> dict[str, Array]:
        """The state that is not there yet."""
        zeros = {}
        for name, info in self._infos.items():
            if name in self._runner.model.unranked and name not in self._workspace.state:
                raise InputError(
                    f"the model does not give the shape of {name!r}: start with reset({{{name!r}: array}})"
                )
            zeros[name] = np.zeros(_shape(info, named), info.dtype)
        return zeros | self._hidden

    def _copies(self, names: Iterable[str]) -> dict[str, Array]:
        workspace = self._workspace
        state = {**self._zeros({}), **workspace.state}
        try:
            return workspace.caches.on_host({name: state[name] for name in names})
        except BaseException:
            workspace.memory.end_run(failed=True)
            raise

    def _set(self, state: Mapping[str, Any]) -> None:
        self._workspace.state, self._workspace.start, self._first_shapes = state, self._start, {}

    def _truncate(self, length: int) -> None:
        axes = {name: axis for name in self._feedback if (axis := self._growing_axis(name)) is not None}
        if not axes:
            raise InputError("no state of this stream grows")
        kept = self._workspace.state
        state = {**self._zeros({}), **kept}
        longest = min(state[name].shape[axis] for name, axis in axes.items())
        if not (isinstance(length, int | np.integer) and 0 <= length <= longest):
            raise InputError(f"the state can be cut to a length from 0 to {longest}, not {length!r}")
        cut = {name: x.cut(index(length)) for name, x in kept.items() if isinstance(x, Rows)}
        for name, x in self._copies(name for name in axes if name in kept and name not in cut).items():
            cut[name] = x.take(np.arange(length), axes[name])
        if self._first_shapes:
            self._cut_axes = axes
        self._workspace.state = {**kept, **cut}

    def _growing_axis(self, name: str) -> int | None:
        """The one that has grown. Where the steps do not tell, a symbolic one that nothing else names."""
        now = self._workspace.state.get(name)
        if isinstance(now, Rows):
            return now.axis
        if name in self._cut_axes:
            return self._cut_axes[name]
        if now is not None and name in self._first_shapes:
            sizes = zip(self._first_shapes[name], now.shape, strict=False)
            grown = [axis for axis, (first, size) in enumerate(sizes) if first != size]
            if len(grown) < 2:
                return grown[0] if grown else None
        named = {label for info in self._signature.accepted.values() for label in info.shape}
        later = self._runner.model.outputs[self._feedback[name]].shape
        axes = [
            i
            for i, x in enumerate(self._infos[name].shape)
            if isinstance(x, str) and x not in named and later[i : i + 1] != (x,)
        ]
        return axes[0] if len(axes) == 1 else None


def _may_grow(runner: Runner, name: str, later: str) -> bool:
    """Whether the input has a symbolic size that the output does not."""
    labels = {size for size in runner.signature.accepted[name].shape if isinstance(size, str)}
    return name in runner.model.unranked or not labels <= set(runner.model.outputs[later].shape)


def _shape(info: TensorInfo, named: Mapping[Any, int]) -> Shape:
    return tuple(named.get(size, 0) if isinstance(size, str) else size for size in info.shape)


def _feedback(runner: Runner, state: Mapping[str, str]) -> dict[str, str]:
    """In the model's order, once each output is seen to fit its input."""
    signature = runner.signature
    if not (isinstance(state, Mapping) and all(isinstance(name, str) for name in state.values())):
        raise InputError(
            "state is a dict from each state input to the output that feeds it, such as {'h': 'h_out'}"
        )
    signature.output_names(dict.fromkeys(state.values()))
    feedback = {name: state[name] for name in signature.input_names(state, complete=False)}
    for name, later in feedback.items():
        x, y = signature.accepted[name], runner.model.outputs[later]
        sizes_fit = len(x.shape) == len(y.shape) and all(
            a == b or isinstance(a, str) or isinstance(b, str) for a, b in zip(x.shape, y.shape, strict=True)
        )
        if x.dtype != y.dtype or not (sizes_fit or {name, later} & runner.model.unranked):
            raise InputError(f"output {later!r} is {y}, so it cannot feed input {name!r}, which is {x}")
    return feedback

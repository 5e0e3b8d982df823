"""If, Loop and Scan. A branch is lowered in place; a loop's body is a model that the host runs repeatedly."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from armpy_core._limits import limits
from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Array, Tensor, TensorInfo
from armpy_core.graph.tensor import SMALL_BYTES
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Inline, Lowering, Model, OnHost, RunModel
from armpy_core.readers.onnx.file.definitions import GraphDef, ValueDef
from armpy_core.readers.onnx.operators.common import DType
from armpy_core.readers.onnx.operators.movement import identity
from armpy_core.readers.onnx.operators.registry import Operator
from armpy_core.readers.onnx.scope import ScopedNode
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.shared.values import scalar_of

_Constants: TypeAlias = Mapping[str, Tensor]
_Step: TypeAlias = Callable[..., list[Array]]


@dataclass(frozen=True, eq=False)
class Body:
    """A translated subgraph. `captures` are the values, other than constants, that it takes from outside."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    calls: Sequence[Call]
    captures: tuple[str, ...]
    declared_inputs: Sequence[ValueDef]
    declared_outputs: Sequence[ValueDef]

    @staticmethod
    def of(
        graph: GraphDef,
        inputs: Sequence[str],
        outputs: Sequence[str],
        calls: Sequence[Call],
        constants: _Constants,
    ) -> Body:
        own = {"", *inputs, *(name for call in calls for name in call.outputs)}
        read = dict.fromkeys(name for call in calls for name in call.inputs)
        captures = tuple(name for name in read if name not in own and name not in constants)
        return Body(inputs, outputs, calls, captures, graph.inputs, graph.outputs)


def _body(node: ScopedNode, attribute: str) -> Body:
    body = node.attributes.get(attribute)
    if not isinstance(body, Body):
        raise ModelError(f"{node.op_type} lacks its {attribute!r}")
    return body


def _if(node: ScopedNode, opset: int, constants: _Constants) -> Call:
    branches = [_body(node, "else_branch"), _body(node, "then_branch")]
    require(len(node.inputs) == 1, "If needs one input")
    inlined = []
    for branch in branches:
        require(
            not branch.inputs and len(branch.outputs) == len(node.outputs), "a branch does not fit the If"
        )
        renames = zip(branch.outputs, node.outputs, strict=True)
        inlined.append(Inline([*branch.calls, *(Call(node.name, (x,), (y,), identity) for x, y in renames)]))
    inputs = (*node.inputs, *dict.fromkeys(branches[0].captures + branches[1].captures))
    return Call(
        node.name, inputs, node.outputs, lambda b, condition, *_: inlined[bool(scalar_of(b, condition))]
    )


def _repeating(
    node: ScopedNode, inputs: Sequence[str], constants: _Constants, drive: Callable[..., list[Array]]
) -> Call:
    """A call that has the host do `drive(step, *inputs)`, where `step(*arrays)` runs the body once."""
    body = _body(node, "body")

    @lru_cache(maxsize=8)
    def model_of(types: tuple[tuple[str, DType], ...], known: tuple[tuple[str, Tensor], ...]) -> Model:
        """The same object each time, so that the runtime finds the plans that it made for it."""
        infos = {name: TensorInfo((), dtype) for name, dtype in types}
        results = dict.fromkeys(body.outputs, TensorInfo((), np.float32))
        unranked = frozenset((*infos, *results))
        return Model(infos, results, {**constants, **dict(known)}, body.calls, unranked=unranked)

    def lower(b: Lowering, *tensors: Tensor) -> OnHost:
        captured = zip(body.captures, tensors[len(inputs) :], strict=True)
        # Weights stay constants, to be packed once. Small values may differ in each plan, and stay inputs.
        known = {name: x for name, x in captured if x.is_constant and x.info.nbytes > SMALL_BYTES}

        def compute(run: RunModel, *arrays: Array) -> list[Array]:
            given = zip(body.captures, arrays[len(inputs) :], strict=True)
            outer = {name: array for name, array in given if name not in known}

            def step(*values: Array) -> list[Array]:
                feeds = outer | dict(zip(body.inputs, values, strict=True))
                results = run(
                    model_of(tuple((name, x.dtype) for name, x in feeds.items()), tuple(known.items())), feeds
                )
                return [results[name] for name in body.outputs]

            return drive(step, *arrays[: len(inputs)])

        return OnHost(compute, foldable=False)

    return Call(node.name, (*inputs, *body.captures), node.outputs, lower)


class _Collected:
    """The values that a body's last outputs have had, one for each iteration."""

    def __init__(self, declared: Sequence[ValueDef]) -> None:
        self._declared = declared
        self._rows: list[Sequence[Array]] = []

    def append(self, values: Sequence[Array]) -> None:
        self._rows.append(values)
        for x, first in zip(values, self._rows[0], strict=True):
            require(x.shape == first.shape, "a scan output changes its shape between iterations")
            require_size((len(self._rows), *x.shape), x.itemsize)

    def stacked(self) -> list[Array]:
        if self._rows:
            return [np.stack(column) for column in zip(*self._rows, strict=True)]
        return [
            np.empty(
                (0, *(size if isinstance(size, int) else 0 for size in value.shape or ())),
                value.dtype if isinstance(value.dtype, np.dtype) else np.float32,
            )
            for value in self._declared
        ]


def _require_few(iterations: int) -> None:
    if iterations > limits.loop_iterations:
        raise UnsupportedError("a loop has more iterations than armpy.limits.loop_iterations")


def _loop(node: ScopedNode, opset: int, constants: _Constants) -> Call:
    body, inputs = _body(node, "body"), (*node.inputs, "", "")[: max(2, len(node.inputs))]
    carried = len(inputs) - 2
    fits = len(body.inputs) == len(inputs) and len(body.outputs) > max(carried, len(node.outputs))
    require(fits and all(inputs[2:]), "the body does not fit the Loop")
    never_breaks = _origin(body, body.outputs[0]) == body.inputs[1]
    counter_rank, condition_rank = (len(value.shape or ()) for value in body.declared_inputs[:2])

    def drive(step: _Step, trips: Array | None, condition: Array | None, *initial: Array) -> list[Array]:
        running = np.array(True) if condition is None else condition
        if never_breaks and running.item():
            _require_few(limits.loop_iterations + 1 if trips is None else trips.item())
        state, collected = list(initial), _Collected(body.declared_outputs[1 + carried :])
        for iteration in itertools.count() if trips is None else range(trips.item()):
            if not running.item():
                break
            _require_few(iteration + 1)
            counter = np.array(iteration, np.int64, ndmin=counter_rank)
            running, *results = step(counter, np.array(True, ndmin=condition_rank), *state)
            state = results[:carried]
            collected.append(results[carried:])
        return state + collected.stacked()

    return _repeating(node, inputs, constants, drive)


def _origin(body: Body, name: str) -> str:
    """The value that `name` is only another name for."""
    for call in reversed(body.calls):
        if call.lower is identity and call.outputs == (name,):
            name = call.inputs[0]
    return name


def _scan(node: ScopedNode, opset: int, constants: _Constants) -> Call:
    drive = Operator("Scan", opset, _scan_batch if opset < 9 else _scan_once)
    return _repeating(node, node.inputs, constants, drive.bind(node.inputs, node.outputs, node.attributes))


def _scan_once(
    step: _Step,
    *arrays: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    carried = len(arrays) - num_scan_inputs
    require(0 <= carried < len(arrays) == len(body.inputs), "the body does not fit the Scan")
    scanned = [
        _directed(np.moveaxis(x, _entry(scan_input_axes, i), 0), _entry(scan_input_directions, i))
        for i, x in enumerate(arrays[carried:])
    ]
    require(len(set(map(len, scanned))) == 1, "the scanned inputs differ in length")
    _require_few(len(scanned[0]))
    state, collected = list(arrays[:carried]), _Collected(body.declared_outputs[carried:])
    for index in range(len(scanned[0])):
        results = step(*state, *(x[index, ...] for x in scanned))
        state = results[:carried]
        collected.append(results[carried:])
    return state + [
        np.moveaxis(_directed(y, _entry(scan_output_directions, i)), 0, _entry(scan_output_axes, i))
        for i, y in enumerate(collected.stacked())
    ]


def _scan_batch(
    step: _Step,
    lengths: Array | None = None,
    *arrays: Array,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Array]:
    """Opset 8's Scan has a batch axis first, and the results of a shorter sequence are padded."""
    carried, (batch, longest) = len(arrays) - num_scan_inputs, arrays[-1].shape[:2]
    rows = []
    for index in range(batch):
        length = longest if lengths is None else lengths[index]
        own = [x[index, ...] if i < carried else x[index, :length] for i, x in enumerate(arrays)]
        ys = _scan_once(
            step, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        rows.append(
            ys[:carried]
            + [np.pad(y, [(0, longest - len(y))] + [(0, 0)] * (y.ndim - 1)) for y in ys[carried:]]
        )
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _entry(values: Sequence[int], index: int) -> int:
    return values[index] if values else 0


def _directed(x: Array, backwards: int) -> Array:
    return x[::-1] if backwards else x


CONTROL_FLOW: dict[str, Callable[[ScopedNode, int, _Constants], Call]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}

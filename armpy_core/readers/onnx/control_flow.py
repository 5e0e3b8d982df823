"""If, Loop and Scan. A branch is lowered in place; a loop's body is a model that runs repeatedly."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from armpy_core.errors import ModelError
from armpy_core.graph import Array, Tensor
from armpy_core.ops.registry import axis_of, require
from armpy_core.readers.model import Call, Inline, Lowering
from armpy_core.readers.onnx.file.definitions import GraphDef, ValueDef
from armpy_core.readers.onnx.operators.movement import identity
from armpy_core.readers.onnx.operators.registry import Operator
from armpy_core.readers.onnx.scope import ScopedNode
from armpy_core.readers.shared.indexing import move_axis, pad_axis, slice_axes
from armpy_core.readers.shared.loops import looping
from armpy_core.readers.shared.values import scalar_of

_Constants: TypeAlias = Mapping[str, Tensor]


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


def _collected(body: Body, first: int) -> list[tuple[str, Array]]:
    """The body's outputs from `first` on, each with what a loop of no trips gives for it."""
    return [
        (
            name,
            np.empty(
                (0, *(size if isinstance(size, int) else 0 for size in value.shape or ())),
                value.dtype if isinstance(value.dtype, np.dtype) else np.float32,
            ),
        )
        for name, value in zip(body.outputs[first:], body.declared_outputs[first:], strict=True)
    ]


def _loop(node: ScopedNode, opset: int, constants: _Constants) -> Call:
    body, inputs = _body(node, "body"), (*node.inputs, "", "")[: max(2, len(node.inputs))]
    state = body.inputs[2:]
    fits = len(body.inputs) == len(inputs) and len(body.outputs) > max(len(state), len(node.outputs))
    require(fits and all(inputs[2:]), "the body does not fit the Loop")
    counter = f"{body.outputs[0]}\0counter"
    counter_rank, condition_rank = (len(value.shape or ()) for value in body.declared_inputs[:2])

    def begin_trip(b: Lowering, trip: Tensor) -> list[Tensor]:
        return [b.reshape(trip, shape=(1,) * counter_rank), b.constant(np.array(True, ndmin=condition_rank))]

    return looping(
        node.name,
        inputs,
        node.outputs,
        [Call(node.name, (counter,), tuple(body.inputs[:2]), begin_trip), *body.calls],
        body.captures,
        constants,
        first=dict(zip(state, inputs[2:], strict=True)),
        carried=dict(zip(state, body.outputs[1:], strict=False)),
        results=state,
        collected=_collected(body, 1 + len(state)),
        counter=counter,
        trips=inputs[0],
        enters=inputs[1],
        repeats="" if _origin(body, body.outputs[0]) == body.inputs[1] else body.outputs[0],
    )


def _origin(body: Body, name: str) -> str:
    """The value that `name` is only another name for."""
    for call in reversed(body.calls):
        if call.lower is identity and call.outputs == (name,):
            name = call.inputs[0]
    return name


def _scan(node: ScopedNode, opset: int, constants: _Constants) -> Call:
    body, calls_of = _body(node, "body"), _scan_batch if opset < 9 else _scan_once
    bound = Operator("Scan", opset, calls_of).bind(["node", "constants"], node.outputs, node.attributes)
    inline = Inline(bound(None, node, constants))
    return Call(node.name, (*node.inputs, *body.captures), node.outputs, lambda b, *_: inline)


def _scan_once(
    _: None,
    node: ScopedNode,
    constants: _Constants,
    *,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Call]:
    """A Loop whose body first takes its slices."""
    carried = len(node.inputs) - num_scan_inputs
    require(0 <= carried < len(node.inputs) == len(body.inputs), "the body does not fit the Scan")
    require(max(carried, len(node.outputs)) <= len(body.outputs), "the body has too few outputs")
    state, scanned, stem = body.inputs[:carried], node.inputs[carried:], f"{body.inputs[-1]}\0"
    trips, counter = f"{stem}trips", f"{stem}counter"
    stacked = [f"{stem}stacked {i}" for i in range(len(body.outputs) - carried)]

    def count(b: Lowering, *tensors: Tensor) -> Tensor:
        first, *others = (x.shape[axis_of(_entry(scan_input_axes, i), x.ndim)] for i, x in enumerate(tensors))
        require(all(length == first for length in others), "the scanned inputs differ in length")
        return b.constant(first, np.int64)

    def take_slices(b: Lowering, trip: Tensor, *tensors: Tensor) -> list[Tensor]:
        return [
            b.gather(
                x,
                b.sub(-1, trip) if _entry(scan_input_directions, i) else trip,
                axis=_entry(scan_input_axes, i),
            )
            for i, x in enumerate(tensors)
        ]

    def arrange(b: Lowering, *tensors: Tensor) -> list[Tensor]:
        directions = [
            slice(None, None, -1 if _entry(scan_output_directions, i) else 1) for i in range(len(tensors))
        ]
        return [
            move_axis(b, slice_axes(b, y, {0: directions[i]}), 0, _entry(scan_output_axes, i))
            for i, y in enumerate(tensors)
        ]

    slicing = Call(node.name, (counter, *scanned), tuple(body.inputs[carried:]), take_slices)
    loop = looping(
        node.name,
        (trips, *node.inputs),
        (*(*node.outputs, *[""] * carried)[:carried], *stacked),
        [slicing, *body.calls],
        body.captures,
        constants,
        first=dict(zip((*state, *scanned), node.inputs, strict=True)),
        carried=dict(zip(state, body.outputs, strict=False)),
        results=state,
        collected=_collected(body, carried),
        counter=counter,
        trips=trips,
    )
    return [
        Call(node.name, scanned, (trips,), count),
        loop,
        Call(node.name, (*stacked,), node.outputs[carried:], arrange),
    ]


def _scan_batch(
    _: None,
    node: ScopedNode,
    constants: _Constants,
    *,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Call]:
    """Opset 8's Scan has a batch axis first, and the results of a shorter sequence are padded."""
    require(len(node.inputs) > 1 and body.inputs, "the body does not fit the Scan")
    lengths, *arrays = node.inputs
    carried, stem = len(arrays) - num_scan_inputs, f"{body.inputs[-1]}\0batch "
    rows, cut, results, padded = (
        tuple(f"{stem}{kind} {i}" for i in range(count))
        for kind, count in (
            ("row", len(arrays) + 1),
            ("cut", len(arrays)),
            ("result", len(body.outputs)),
            ("padded", len(body.outputs)),
        )
    )

    def shorten(b: Lowering, length: Tensor | None, *tensors: Tensor) -> list[Tensor]:
        end = None if length is None else scalar_of(b, length)
        return [x if i < carried else slice_axes(b, x, {0: slice(end)}) for i, x in enumerate(tensors)]

    def pad(b: Lowering, whole: Tensor, *tensors: Tensor) -> list[Tensor]:
        return [
            y if i < carried else pad_axis(b, y, 0, (0, whole.shape[0] - y.shape[0]))
            for i, y in enumerate(tensors)
        ]

    scanned, rows = (*arrays, lengths) if lengths else (*arrays,), rows[: len(arrays) + bool(lengths)]
    inner = replace(node, inputs=cut, outputs=results)
    calls = [
        Call(node.name, (rows[-1] if lengths else "", *rows[: len(arrays)]), cut, shorten),
        *_scan_once(
            None,
            inner,
            constants,
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        ),
        Call(node.name, (rows[len(arrays) - 1], *results), padded, pad),
    ]
    each_row = replace(body, inputs=rows, outputs=padded, calls=calls)
    return _scan_once(
        None, replace(node, inputs=scanned), constants, body=each_row, num_scan_inputs=len(scanned)
    )


def _entry(values: Sequence[int], index: int) -> int:
    return values[index] if values else 0


CONTROL_FLOW: dict[str, Callable[[ScopedNode, int, _Constants], Call]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}

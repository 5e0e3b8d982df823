"""Lowers a model's calls for concrete shapes, as far as that goes without the results of a run."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from armpy_core.errors import ArmpyError, InputError, ModelError, UnsupportedError
from armpy_core.graph import Array, Graph, Quantization, Tensor, TensorInfo
from armpy_core.graph.tensor import constant
from armpy_core.readers.model import Call, IndexCheck, Inline, Lowering, Model, OnHost, RunModel, ValueNeeded


@dataclass(eq=False)
class Point:
    """A place in a model where a stage starts.

    `constants` are the earlier results that needed no run. The others arrive as arrays, and a stage is made
    for their shapes and for the values of those among them that are `deciders`.
    """

    model: Model
    calls: Sequence[Call]
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    quantizations: Mapping[str, Quantization | None] = field(default_factory=dict)
    deciders: tuple[str, ...] = ()

    @classmethod
    def start_of(cls, model: Model) -> Point:
        needed, calls = set(model.outputs), []
        for call in reversed(model.calls):
            if not needed.isdisjoint(filter(None, call.outputs)):
                needed.update(call.inputs)
                calls.append(call)
        return cls(model, calls[::-1], {}, {name: info.quantization for name, info in model.inputs.items()})


@dataclass(frozen=True)
class Trace:
    """What one stage does. Its graph runs first, then `on_host`, and then the model goes on at `next`.

    Names that are still needed are outputs of the graph, among `constants`, or inputs that are `carried` on.
    `checks` has the indices to verify, each under its name among the graph's inputs or outputs.
    """

    graph: Graph
    constants: Mapping[str, Tensor]
    carried: Sequence[str]
    checks: Sequence[tuple[str, tuple[int, ...], IndexCheck]]
    on_host: tuple[Call, OnHost] | None
    next: Point | None
    problems: Sequence[tuple[str, str]]


class DecidersNeeded(Exception):
    """The trace must start again, with the values of these inputs."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)


def trace(
    point: Point,
    infos: Mapping[str, TensorInfo],
    deciders: Mapping[str, Array],
    run: RunModel,
    bindable: bool,
) -> Trace:
    """If `bindable` and nothing cuts the model, every output is one of the graph, even a constant."""
    tracer = _Tracer(point, infos, deciders, run)
    calls = deque(point.calls)
    on_host = tracer.lower_until_cut(calls)
    is_last = not (calls or on_host)
    live = dict.fromkeys(point.model.outputs)
    for call in (*on_host[:1], *calls) if on_host else calls:
        live.update(dict.fromkeys(call.inputs))

    outputs, constants, carried = {}, {}, []
    for name in live:
        tensor = tracer.find(name) if is_last else tracer.tensors.get(name)
        if tensor is None:
            continue
        if is_last and bindable:
            outputs[name] = tensor
        elif tensor.is_constant:
            constants[name] = tensor
        elif tracer.b._inputs.get(name) is tensor:
            carried.append(name)
        else:
            outputs[name] = tensor
    checks = tracer.index_checks(outputs)
    quantizations = {name: x.info.quantization for name, x in tracer.tensors.items() if name in live}
    following = None if is_last else Point(point.model, tuple(calls), constants, quantizations)
    return Trace(tracer.b.build(outputs), constants, carried, checks, on_host, following, tracer.problems)


class _Tracer:
    def __init__(
        self, point: Point, infos: Mapping[str, TensorInfo], deciders: Mapping[str, Array], run: RunModel
    ) -> None:
        self.b = Lowering()
        self.model = point.model
        self.tensors = dict(point.constants)
        self.problems: list[tuple[str, str]] = []
        self._run = run
        self._unknown: set[str] = set()
        for name, info in infos.items():
            quantization = point.quantizations.get(name)
            if name in deciders or not info.size:
                value = np.array(deciders[name]) if info.size else np.empty(info.shape, info.dtype)
                self.tensors[name] = constant(value, quantization)
            else:
                self.tensors[name] = self.b.input(name, info.shape, info.dtype, quantization)

    def find(self, name: str) -> Tensor | None:
        """None for an omitted input, and for the result of what cannot run."""
        if not name or name in self._unknown:
            return None
        tensor = self.tensors.get(name) or self.model.constants.get(name) or self.model.defaults.get(name)
        if tensor is None and not self.model.unsupported:
            raise ModelError(f"nothing in the model defines {name!r}")
        return tensor

    def lower_until_cut(self, calls: deque[Call]) -> tuple[Call, OnHost] | None:
        """Take calls off the queue. The result is the one that runs on the host, if that is the cut."""
        while calls:
            call = calls.popleft()
            inputs = [self.find(name) for name in call.inputs]
            if any(name and x is None for name, x in zip(call.inputs, inputs, strict=True)):
                self._unknown.update(call.outputs)
                continue
            checks_before = len(self.b.index_checks)
            try:
                result = self._lower(call, inputs)
            except ValueNeeded as needed:
                del self.b.index_checks[checks_before:]
                self._ask_for_deciders(needed.tensor, inputs)
                calls.appendleft(call)
                return None
            if isinstance(result, OnHost):
                return call, result
            if isinstance(result, Inline):
                calls.extendleft(reversed(result.calls))
            else:
                self.tensors.update((n, x) for n, x in zip(call.outputs, result, strict=False) if n and x)
        return None

    def index_checks(self, outputs: dict[str, Tensor]) -> list[tuple[str, tuple[int, ...], IndexCheck]]:
        """Indices that a run computes are added to `outputs`."""
        input_names = {tensor: name for name, tensor in self.b._inputs.items()}
        checks = []
        for i, (indices, check) in enumerate(self.b.index_checks):
            source = indices
            while (node := self.b._producers.get(source)) and node.op == "reshape":
                source = node.inputs[0]
            name = input_names.get(source, f"\0indices {i}")
            if source not in input_names:
                outputs[name] = indices
            checks.append((name, indices.shape, check))
        return checks

    def _lower(
        self, call: Call, inputs: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None] | Inline | OnHost:
        self.b._node_name = call.name
        try:
            result = call.lower(self.b, *inputs)
            if isinstance(result, OnHost) and result.foldable and all(not x or x.is_constant for x in inputs):
                with np.errstate(all="ignore"):
                    arrays = result.compute(self._run, *(x and x.value for x in inputs))
                return [constant(np.array(array)) for array in arrays]
        except UnsupportedError as error:
            self.problems.append((call.name, str(error)))
            self._unknown.update(call.outputs)
            return ()
        except (ValueNeeded, InputError):
            raise
        except Exception as error:
            # A lowering trusts the file's attributes, so any error of Python's here means nonsense in them.
            cause = error if isinstance(error, ArmpyError) else f"{type(error).__name__}: {error}"
            raise ModelError(f"node {call.name!r}: {cause}") from error
        return [result] if isinstance(result, Tensor) else result

    def _ask_for_deciders(self, needed: Tensor, call_inputs: Sequence[Tensor | None]) -> None:
        """If the call can have `needed` from inputs of this stage alone, a cut would not help."""
        sources, seen, stack = set(), {needed}, [needed]
        while stack:
            tensor = stack.pop()
            if tensor in call_inputs:
                sources.add(tensor)
            elif node := self.b._producers.get(tensor):
                stack.extend(x for x in node.inputs if not (x.is_constant or x in seen))
                seen.update(node.inputs)
        if not sources:
            raise UnsupportedError(f"node {self.b._node_name!r}: a shape comes from a matmul or convolution")
        names = [name for name, tensor in self.b._inputs.items() if tensor in sources]
        if len(names) == len(sources):
            raise DecidersNeeded(names)

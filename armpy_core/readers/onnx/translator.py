"""Turns nodes into calls, with functions written out in place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from armpy_core._limits import limits
from armpy_core.errors import ModelError, UnsupportedError
from armpy_core.graph import Tensor
from armpy_core.graph.tensor import constant
from armpy_core.ops.registry import require
from armpy_core.readers.model import Call, Inline, Lowered, Lowering
from armpy_core.readers.onnx import standard
from armpy_core.readers.onnx.control_flow import CONTROL_FLOW, Body
from armpy_core.readers.onnx.domains import MICROSOFT, in_standard_form, require_portable
from armpy_core.readers.onnx.file.definitions import Attribute, FunctionDef, GraphDef, NodeDef, ValueDef
from armpy_core.readers.onnx.file.tensors import DTYPES, Foreign, foreign_type
from armpy_core.readers.onnx.integer_products import on_integers
from armpy_core.readers.onnx.layers_between_quantizers import LayerFinder
from armpy_core.readers.onnx.operators import families  # noqa: F401
from armpy_core.readers.onnx.operators.movement import identity
from armpy_core.readers.onnx.operators.registry import NEWEST_OPSET, find_operator
from armpy_core.readers.onnx.scope import Names, Scope, ScopedNode, running_order
from armpy_core.readers.onnx.sequences import Sequences

_TYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype", "precision"})
_LITERAL_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}

# The inputs at which a constant of a type that armpy lacks may stand in a wider one, to the same effect.
_GATHER_BLOCKS = f"{MICROSOFT}.GatherBlockQuantized"
_WIDENED_INPUTS = {"Cast": (0,), "DequantizeLinear": (0, 2), _GATHER_BLOCKS: (0, 3)}


class Translator:
    """Collects the constants, and what cannot run, of all that it translates.

    One that works `late`, during a lowering, cannot add to the Model's constants, so its subgraphs take
    constants from outside like any other value.
    """

    def __init__(
        self, names: Names, functions: Mapping[tuple[str, str, str], FunctionDef], late: bool = False
    ) -> None:
        self.constants: dict[str, Tensor] = {}
        self._model_constants = {} if late else self.constants
        self.unsupported: list[tuple[str, str]] = []
        self._names, self._functions = names, functions
        self._foreign: dict[str, Foreign] = {}
        self._dequantizers: dict[str, ScopedNode] = {}
        self.layers = LayerFinder()
        self._sequences = Sequences(names)
        self._gives_sequences: dict[Body, list[bool]] = {}
        self._node_count = 0

    def translate(
        self, nodes: Sequence[NodeDef], scope: Scope, initializers: Mapping[str, Tensor | Foreign]
    ) -> list[Call]:
        self._node_count += len(nodes)
        if self._node_count > limits.nodes:
            raise UnsupportedError("the model has more nodes than armpy.limits.nodes")
        for name, value in initializers.items():
            self._add_constant(scope.define(name, self._names), value)
        return [call for node in running_order(nodes) for call in self._node(node, scope)]

    def refuse(self, name: str, reason: str) -> None:
        self.unsupported.append((name, reason))

    def refuse_foreign(self, name: str, values: Sequence[str]) -> None:
        """Refuse the node or output `name` if one of `values` is a sequence, or of a foreign type."""
        for value in values:
            if value in self._foreign:
                self.refuse(name, self._foreign[value].reason)
            elif value in self._sequences:
                self.refuse(
                    name, "a sequence as a result, or as the input of this operator, is not supported"
                )

    def _add_constant(self, name: str, value: Tensor | Foreign) -> None:
        if isinstance(value, Foreign):
            self._foreign[name] = value
        if tensor := value.widened if isinstance(value, Foreign) else value:
            self.constants[name] = tensor

    def _node(self, node: NodeDef, scope: Scope) -> list[Call]:
        name = f"{scope.caller}/{node.label}" if scope.caller else node.label
        inputs = [scope.find(value, f"node {name!r}") for value in node.inputs]
        while inputs and not inputs[-1]:
            inputs.pop()
        attributes = scope.attributes_of(node)
        sequences = [node.operator == "Loop" and value in self._sequences for value in inputs]
        values = {
            key: self._body(a.value, scope, sequences) if isinstance(a.value, GraphDef) else a.value
            for key, a in attributes.items()
            if not isinstance(a.value, GraphDef) or node.operator in CONTROL_FLOW
        }
        outputs = tuple(scope.define(value, self._names) for value in node.outputs)
        scoped = ScopedNode(name, node.op_type, tuple(inputs), outputs, values)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call_function(function, scoped, attributes, scope)
        try:
            return self._operator(in_standard_form(node), scoped, attributes, scope) if any(outputs) else []
        except UnsupportedError as error:
            self.refuse(name, str(error))
            return []
        except ModelError as error:
            raise ModelError(f"node {name!r}: {error}") from None

    def _operator(
        self, node: NodeDef, scoped: ScopedNode, attributes: Mapping[str, Attribute], scope: Scope
    ) -> list[Call]:
        require_portable(node)
        require(node.domain in scope.opsets, f"the model imports no operator set for {node.operator!r}")
        opset = scope.opsets[node.domain]
        if not node.domain and opset > NEWEST_OPSET:
            standard.require_unchanged(node.op_type, NEWEST_OPSET, opset)
        if node.operator == "Constant":
            self._add_constant(scoped.outputs[0], _constant_value(scoped.attributes))
            return []
        scoped = replace(scoped, attributes=_plain_attributes(scoped.attributes))
        if not node.domain and (calls := self._sequences.translate(scoped)) is not None:
            return calls
        packing: list[Call] = []
        if node.operator in ("If", "Loop"):
            scoped = self._with_packed_sequences(scoped, packing)
        elif node.operator == "Scan" and any(any(self._gives_sequences[x]) for x in _bodies(scoped)):
            raise UnsupportedError("a sequence as a result of Scan is not supported")
        widenable = _WIDENED_INPUTS.get(node.operator, ())
        self.refuse_foreign(
            scoped.name,
            [x for i, x in enumerate(scoped.inputs) if i not in widenable or x not in self.constants],
        )
        if node.operator == _GATHER_BLOCKS:
            narrow = not self._foreign.keys().isdisjoint(scoped.inputs[:1])
            scoped = replace(scoped, attributes={**scoped.attributes, "narrow": narrow})
        if node.operator in CONTROL_FLOW:
            return [*packing, CONTROL_FLOW[node.operator](scoped, opset, self._model_constants)]
        if node.operator == "Identity" and len(scoped.inputs) == 1:
            return [Call(scoped.name, scoped.inputs, scoped.outputs, identity)]
        by_body = self._lower_by_standard_body(node, scoped, attributes, scope)
        if not (operator := find_operator(node.operator, opset)):
            standard.require_body(node, opset)
            return [Call(scoped.name, scoped.inputs, scoped.outputs, by_body)]
        by_operator = operator.bind(scoped.inputs, scoped.outputs, scoped.attributes)

        def lower(b: Lowering, *inputs: Tensor | None) -> Lowered:
            result = by_operator(b, *inputs)
            return by_body(b, *inputs) if result is NotImplemented else result

        if operator.then:
            # A model can be cut only between calls.
            between = tuple(self._names.fresh(f"{scoped.name}/{word}") for word in ("padded", "count"))
            first = Call(scoped.name, scoped.inputs, between, lower)
            return [first, Call(scoped.name, between, scoped.outputs, operator.then)]
        if not node.domain:
            self.layers.note(scoped, opset)
        if node.operator == "DequantizeLinear":
            self._dequantizers[scoped.outputs[0]] = scoped
        return [
            on_integers(scoped, lower, self._dequantizers)
            or Call(scoped.name, scoped.inputs, scoped.outputs, lower)
        ]

    def _body(self, graph: GraphDef, outer: Scope, sequences: Sequence[bool]) -> Body:
        """`sequences` says which of its inputs are such. Each sequence becomes two inputs or outputs."""
        scope = outer.nested()
        inputs: dict[str, ValueDef] = {}
        for i, value in enumerate(x for x in graph.inputs if x.name not in graph.initializers):
            name = scope.define(value.name, self._names)
            parts = self._sequences.define_packed(name) if any(sequences[i : i + 1]) else [name]
            inputs.update(dict.fromkeys(parts, value))
        calls = self.translate(graph.nodes, scope, graph.initializers)
        results = [self._names.fresh(value.name) for value in graph.outputs]
        calls += self._hand_over([value.name for value in graph.outputs], results, scope)
        outputs: dict[str, ValueDef] = {}
        for name, value in zip(results, graph.outputs, strict=True):
            if name not in self._sequences:
                outputs[name] = value
                continue
            for part in self._sequences.as_values(name, calls):
                own = self._names.fresh(part)
                calls.append(Call(value.name, (part,), (own,), identity))
                outputs[own] = value
        declared = replace(graph, inputs=tuple(inputs.values()), outputs=tuple(outputs.values()))
        body = Body.of(declared, [*inputs], [*outputs], self.layers.with_layers(calls), self._model_constants)
        self._gives_sequences[body] = [name in self._sequences for name in results]
        return body

    def _with_packed_sequences(self, node: ScopedNode, packing: list[Call]) -> ScopedNode:
        """An If or a Loop with two values for each sequence, as its bodies have."""
        given = [self._gives_sequences[body] for body in _bodies(node)]
        if node.op_type == "Loop":
            # The body's first output is its condition.
            given = [[x in self._sequences for x in node.inputs[2:]], *(kinds[1:] for kinds in given)]
        places = {tuple(i for i, is_sequence in enumerate(kinds) if is_sequence) for kinds in given}
        if len(places) > 1:
            raise UnsupportedError("a result that is only sometimes a sequence is not supported")
        sequences = places.pop() if places else ()
        inputs = [part for name in node.inputs for part in self._sequences.as_values(name, packing)]
        outputs = [
            part
            for i, name in enumerate(node.outputs)
            for part in (self._sequences.define_packed(name or "\0unused") if i in sequences else [name])
        ]
        return replace(node, inputs=tuple(inputs), outputs=tuple(outputs))

    def _hand_over(self, results: Sequence[str], outputs: Sequence[str], scope: Scope) -> list[Call]:
        """Calls that give a body's results the names that its user knows them by."""
        calls = []
        for result, output in zip(results, outputs, strict=False):
            if output:
                value = scope.find(result, "the output of a subgraph or function")
                require(value, "the output of a subgraph or function has no value")
                if value in self._sequences:
                    self._sequences.rename(value, output)
                    continue
                self.refuse_foreign(result, [value])
                calls.append(Call(scope.caller or result, (value,), (output,), identity))
        return calls

    def _call_function(
        self, function: FunctionDef, node: ScopedNode, attributes: Mapping[str, Attribute], outer: Scope
    ) -> list[Call]:
        fits = len(node.inputs) <= len(function.inputs) and not any(node.outputs[len(function.outputs) :])
        require(fits, f"node {node.name!r} has more inputs or outputs than the function {node.op_type!r}")
        scope = Scope(
            {**outer.opsets, **function.opsets},
            attributes={**function.defaults, **attributes},
            caller=node.name,
            depth=outer.depth + 1,
        )
        scope.names.update(
            dict.fromkeys(function.inputs, "") | dict(zip(function.inputs, node.inputs, strict=False))
        )
        calls = self.translate(function.nodes, scope, {})
        return calls + self._hand_over(function.outputs, node.outputs, scope)

    def _lower_by_standard_body(
        self, node: NodeDef, scoped: ScopedNode, attributes: Mapping[str, Attribute], scope: Scope
    ) -> Callable[..., Inline]:
        """A body may depend on the inputs' types and shapes, so it is fetched when they are known."""

        @lru_cache(maxsize=8)
        def expand(types: standard.InputTypes) -> Inline | None:
            if not (function := standard.body(node.domain, scoped, attributes, scope.opsets, types)):
                return None
            translator = Translator(self._names, {}, late=True)
            calls = translator._call_function(function, scoped, attributes, scope)
            if translator.unsupported:
                raise UnsupportedError(translator.unsupported[0][1])
            constants = translator.constants
            return Inline([Call(scoped.name, (), tuple(constants), lambda b: [*constants.values()]), *calls])

        def lower(b: Lowering, *inputs: Tensor | None) -> Inline:
            # Most bodies need only ranks, and then serve every size.
            ranks = tuple((x.dtype, (None,) * x.ndim) if x else None for x in inputs)
            inline = expand(ranks) or expand(tuple((x.dtype, x.shape) if x else None for x in inputs))
            if not inline:
                raise UnsupportedError(f"ONNX defines no function body for this form of {node.operator}")
            return inline

        return lower


def _bodies(node: ScopedNode) -> list[Body]:
    return [value for value in node.attributes.values() if isinstance(value, Body)]


def _constant_value(attributes: Mapping[str, Any]) -> Tensor | Foreign:
    require(len(attributes) == 1, "Constant needs exactly one attribute")
    ((key, value),) = attributes.items()
    if isinstance(value, Tensor | Foreign):
        return value
    if key in ("value_string", "value_strings"):
        return Foreign(foreign_type(8))
    numbers = np.array(value)
    require(key in _LITERAL_TYPES and numbers.dtype.kind in "if", f"Constant has no number in its {key!r}")
    return constant(numbers.astype(_LITERAL_TYPES[key]))


def _plain_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """With element types as dtypes. Type 0 means the same as no attribute."""
    plain = dict(attributes)
    for key, value in attributes.items():
        if isinstance(value, Foreign):
            raise UnsupportedError(value.reason)
        if key in _TYPE_ATTRIBUTES and isinstance(value, int) and plain.pop(key):
            if value not in DTYPES:
                raise UnsupportedError(foreign_type(value))
            plain[key] = DTYPES[value]
    return plain

"""Names. Subgraphs and functions may reuse a name; among a Model's calls, every value has its own."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from armpy_core.errors import ModelError
from armpy_core.readers.onnx.file.decode import require_shallow
from armpy_core.readers.onnx.file.definitions import Attribute, NodeDef, Opsets


class Names:
    def __init__(self, reserved: Collection[str]) -> None:
        self._reserved, self._numbers = reserved, itertools.count()

    def fresh(self, stem: str) -> str:
        while (name := f"{stem}#{next(self._numbers)}") in self._reserved:
            pass
        return name


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body see.

    `names` maps their names to the Model's. `attributes` are those of the function's caller, and `caller`
    is its name. Only the main graph `keeps_names`.
    """

    opsets: Opsets
    names: ChainMap[str, str] = field(default_factory=ChainMap)
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0
    keeps_names: bool = False

    def __post_init__(self) -> None:
        require_shallow(self.depth)

    def nested(self) -> Scope:
        return replace(self, names=self.names.new_child(), depth=self.depth + 1, keeps_names=False)

    def define(self, name: str, names: Names) -> str:
        if not name:
            return name
        if name in self.names.maps[0]:
            raise ModelError(f"the value {name!r} is defined twice")
        self.names[name] = name if self.keeps_names else names.fresh(name)
        return self.names[name]

    def find(self, name: str, reader: str) -> str:
        if name and name not in self.names:
            raise ModelError(f"{reader} needs {name!r}, which nothing defines")
        return name and self.names[name]

    def attributes_of(self, node: NodeDef) -> dict[str, Attribute]:
        """With references followed. One to an attribute that the caller omits is omitted too."""
        return {
            name: self.attributes[attribute.reference] if attribute.reference else attribute
            for name, attribute in node.attributes.items()
            if not attribute.reference or attribute.reference in self.attributes
        }


@dataclass(frozen=True)
class ScopedNode:
    """A node with the Model's names for its inputs and outputs, and the values of its attributes."""

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]


def running_order(nodes: Sequence[NodeDef]) -> list[NodeDef]:
    """The file's order, but with each node after those that it needs. Some editors leave nodes unsorted."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    ordered: dict[int, NodeDef] = {}
    entered = set()
    stack = [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, inputs_done = stack.pop()
        if inputs_done:
            ordered[index] = nodes[index]
        elif index not in ordered:
            if index in entered:
                raise ModelError(f"the graph has a cycle: node {nodes[index].label!r} needs its own output")
            entered.add(index)
            stack.append((index, True))
            stack.extend((producers[name], False) for name in nodes[index].reads if name in producers)
    return list(ordered.values())

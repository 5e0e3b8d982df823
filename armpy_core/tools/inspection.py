"""The report of `inspect`."""

from __future__ import annotations

from dataclasses import dataclass

from armpy_core._text import printable
from armpy_core.graph import TensorInfo

_COLOURS = ("lightblue", "khaki", "palegreen", "lightpink", "plum")


@dataclass(frozen=True)
class WorkloadReport:
    """`reads` has the places of other workloads in the report, and names of the model's inputs.

    `writes` has names of the model's outputs. `program` says where a subgraph's compiled bytes came from.
    """

    stage: int
    backend: str
    op: str
    nodes: tuple[str, ...]
    results: tuple[str, ...]
    reads: tuple[int | str, ...]
    writes: tuple[str, ...]
    program: str = ""


@dataclass(frozen=True)
class NodeReport:
    """`fate` is "runs", "fused" (by a backend), "merged" (by the core), "view" or "folded"."""

    name: str
    fate: str
    backends: tuple[str, ...]
    workloads: tuple[int, ...]
    declined: dict[str, str]


@dataclass(frozen=True)
class CopyReport:
    """A result of `node` that changes hands in the middle of a run."""

    node: str
    source: str
    target: str
    nbytes: int
    mode: str
    reason: str


@dataclass(frozen=True)
class Inspection:
    """`ranges` has, for each stage, the conditions on sizes under which its plan serves other inputs."""

    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    backends: dict[str, str]
    nodes: tuple[NodeReport, ...]
    workloads: tuple[WorkloadReport, ...]
    copies: tuple[CopyReport, ...]
    weight_bytes: int
    working_bytes: int
    ranges: tuple[tuple[str, ...], ...] = ()

    def to_dot(self) -> str:
        """The placed graph for Graphviz: a box for each workload, coloured by its backend."""
        colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(self.backends)}
        inputs = {name: f"input{i}" for i, name in enumerate(self.inputs)}
        outputs = {name: f"output{i}" for i, name in enumerate(self.outputs)}
        lines = [f"{key} [label={_label(name, str(self.inputs[name]))}]" for name, key in inputs.items()]
        lines += [f"{key} [label={_label(name, str(self.outputs[name]))}]" for name, key in outputs.items()]
        for i, workload in enumerate(self.workloads):
            label = _label(f"#{i} {workload.op} on {workload.backend}", *workload.nodes, *workload.results)
            colour = colours.get(workload.backend, "lightgrey")
            lines.append(f"workload{i} [label={label}, shape=box, style=filled, fillcolor={colour}]")
            for source in workload.reads:
                if isinstance(source, str):
                    lines.append(f"{inputs[source]} -> workload{i}")
                else:
                    style = "" if self.workloads[source].backend == workload.backend else " [color=red]"
                    lines.append(f"workload{source} -> workload{i}{style}")
            lines += [f"workload{i} -> {outputs[name]}" for name in workload.writes]
        return "digraph armpy {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _label(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'

"""`armpy inspect`"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from armpy_core import tools
from armpy_core._files import replacing
from armpy_core.cli import options as shared
from armpy_core.cli.inputs import sample_inputs
from armpy_core.cli.output import byte_size, complain, print_json, print_table, say, shortened
from armpy_core.errors import InputError
from armpy_core.graph import TensorInfo
from armpy_core.tools.inspection import Inspection, NodeReport

_IDLE_FATES = ("folded", "view")


def inspect(
    model: shared.ModelArgument,
    inputs: shared.InputArguments = None,
    every_node: Annotated[
        bool, typer.Option("--all", help="Also list idle nodes, and shorten no name.")
    ] = False,
    draw: Annotated[
        Path | None, typer.Option(metavar="FILE.dot", help="Write the placed graph for Graphviz.")
    ] = None,
    shape: shared.ShapeOption = None,
    backend: shared.BackendOption = None,
    option: shared.SettingOption = None,
    precision: shared.PrecisionOption = "float32",
    signature: shared.SignatureOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Show a model's inputs and outputs, where each node runs and why, copies and memory."""
    if draw and draw.suffix.lower() not in (".dot", ".gv", ""):
        raise InputError("--draw writes Graphviz source: name a .dot file, then run `dot -Tsvg -O` on it")
    with shared.opened_network(model, backend, option, precision, signature=signature) as network:
        declared = {"inputs": network.inputs, "outputs": network.outputs, "metadata": network.metadata}
        if not as_json:
            _print_types("input", network.inputs)
            _print_types("output", network.outputs)
            print_table(("backend", "device"), network.backends.items())
        try:
            feeds = sample_inputs(network, inputs, shape)
        except InputError as error:
            if inputs or shape or draw:
                raise
            complain("warning", f"nodes are placed once all sizes are known, but {error}")
            if as_json:
                print_json({"model": declared, "backends": network.backends})
            return
        report = tools.inspect(network, feeds)
    if draw:
        with replacing(draw) as file:
            file.write(report.to_dot().encode())
    if as_json:
        print_json({"model": declared, **vars(report)})
    else:
        _print_placement(report, every_node)


def _print_types(kind: str, infos: Mapping[str, TensorInfo]) -> None:
    print_table((kind, "type", ""), [(name, info, _quantization(info)) for name, info in infos.items()])
    say()


def _quantization(info: TensorInfo) -> str:
    if (quantization := info.quantization) is None:
        return ""
    if quantization.axis is not None:
        return f"quantized along axis {quantization.axis}"
    return f"scale {quantization.scale[0]:.6g}, zero point {quantization.zero_point[0]}"


def _print_placement(report: Inspection, every_node: bool) -> None:
    shown = [node for node in report.nodes if every_node or node.fate not in _IDLE_FATES]
    name = str if every_node else shortened
    rows = [
        (name(node.name), ", ".join(node.backends), _work(report, node), _declined(node)) for node in shown
    ]
    say()
    print_table(("node", "backend", "work", "declined by"), rows)
    if hidden := len(report.nodes) - len(shown):
        say(f"Nodes that are constants or views, and need no work: {hidden}. --all lists them.")
    say()
    if subgraphs := [(i, each) for i, each in enumerate(report.workloads) if each.program]:
        programs = [(f"#{i}", each.backend, len(each.nodes), each.program) for i, each in subgraphs]
        print_table(("subgraph", "backend", "nodes", "fingerprint"), programs, right=("nodes",))
        say()
    if report.copies:
        copies = [
            (
                name(copy.node),
                f"{copy.source} -> {copy.target}",
                byte_size(copy.nbytes),
                copy.mode,
                copy.reason,
            )
            for copy in report.copies
        ]
        print_table(("result of", "goes", "size", "mode", "reason"), copies, right=("size",))
        say()
    if any(report.ranges):
        ranges = [
            (str(stage), name(condition)) for stage, each in enumerate(report.ranges) for condition in each
        ]
        print_table(("stage", "its plan serves"), ranges)
        say()
    counts = Counter(workload.backend for workload in report.workloads)
    stages = len({workload.stage for workload in report.workloads})
    totals = [
        *report.inputs.items(),
        ("workloads", ", ".join(f"{count} on {backend}" for backend, count in counts.items()) or 0),
        ("stages", stages),
        ("copies", len(report.copies)),
        ("weights", byte_size(report.weight_bytes)),
        ("working memory", byte_size(report.working_bytes)),
    ]
    print_table(("this run", ""), totals)


def _work(report: Inspection, node: NodeReport) -> str:
    workloads = ", ".join(f"#{i} {report.workloads[i].op}" for i in node.workloads)
    if len(node.workloads) > 3:
        workloads = f"{len(node.workloads)} workloads from #{node.workloads[0]}"
    if node.fate in _IDLE_FATES:
        return node.fate
    return workloads if node.fate == "runs" else f"{node.fate} into {workloads}"


def _declined(node: NodeReport) -> str:
    return "; ".join(f"{backend}: {reason}" for backend, reason in node.declined.items())

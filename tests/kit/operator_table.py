"""Writes docs/operators.md from the operator set, and from what each backend answers to the kit's cases."""

import inspect
from contextlib import closing
from pathlib import Path

from armpy_core.backend.opened import open_plugin
from armpy_core.ops import OPS
from armpy_core.ops.quantized import LAYERS
from armpy_core.planning.placement import place
from armpy_core.testing import load_case
from armpy_core.testing.cases import select

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
BACKENDS = {
    "ref": ("ref", {}),
    "cl, CPU": ("cl", {"schedule": "cpu"}),
    "cl, GPU": ("cl", {"schedule": "gpu"}),
}
KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float"}

INTRODUCTION = """# Operators

These are the operators that backends see. The readers lower every ONNX and TFLite operator to them, and each
is a method of `GraphBuilder`. Every operator has one output. Elementwise inputs share one type and broadcast
as in NumPy. Reduced axes stay, with size 1. Sums of float16 accumulate in float32. A node that reaches a
backend has all its attributes, with axes counted from the front.

A backend's column has its answers to that operator's [conformance cases](conformance.md): **yes** if it
takes them all whole, **pieces** if it takes what they decompose into, and **no** if it declines. cl has a
column for each schedule, as on PoCL. On a device without doubles it declines float64.

`python tests/kit/operator_table.py` writes this page.
"""
SECTIONS = {"armpy_core.ops.recurrent": "Recurrent layers", "armpy_core.ops.selection": "Selection"}
NOTES = {
    "Quantized layers": """Backends of hook API 2 are offered these whole, with 8-bit tensors at their edges.
Each also has the attributes `input_quantizations`, `quantization`, `dtype`, `bounds` and `rounding`, which
[Quantized layers](quantized.md) explains.
""",
    "Recurrent layers": """Backends of hook API 2 are offered these whole. Others, and those that decline, get
the steps one by one, so that their plans grow with the sequence.

| Tensor | Shape |
|---|---|
| `x`, the input times its weights, plus the bias | [steps, batch, directions, gates * units] |
| `weights` | [directions, units, gates * units] |
| `h` and `cell`, the first states | [batch, directions, units] |
| The int32 lengths, always the last input | [batch] |
| The result: every step's `h`, then the last states | [steps + states, batch, directions, units] |

There are one or two directions, and `reverse` and `activations` have an entry for each. A step beyond a
sequence's length gives zeros and keeps the state. `clip` limits the input of every activation. An activation
is (name, alpha, beta), with ONNX's meaning: `sigmoid`, `tanh`, `relu`, `softsign`, `softplus`, `leaky_relu`,
`thresholded_relu`, `elu`, `hard_sigmoid`, `affine` or `scaled_tanh`.
""",
    "Selection": """Backends of hook API 2 are offered these. If none takes one, the core runs it on the host.
""",
}


def answer(backend, graph):
    placement = place(graph, [backend])
    return "no" if placement.problems else "pieces" if backend.refusal(graph.nodes[0]) else "yes"


def attributes(op):
    parameters = inspect.signature(op.infer).parameters.values()
    return ", ".join(f"`{each.name}`" for each in parameters if each.kind is each.KEYWORD_ONLY)


def types(op, graphs):
    kinds = {graph.nodes[0].inputs[op.name == "where"].dtype.kind for graph in graphs}
    return (
        "all"
        if len(kinds) == len(KINDS)
        else ", ".join(word for kind, word in KINDS.items() if kind in kinds)
    )


def section(op):
    if op.name in LAYERS:
        return "Quantized layers"
    if title := SECTIONS.get(op.infer.__module__):
        return title
    if op.decompose:
        return "Composites"
    if not op.evaluate:
        return "Products and pooling"
    return "Elementwise" if op.elementwise else "Movement and reductions"


def page():
    graphs = {op: [load_case(name)[0] for name in select() if name.startswith(f"{op}/")] for op in OPS}
    rows = {
        name: [f"`{name}`", op.summary, attributes(op), types(op, graphs[name])] for name, op in OPS.items()
    }
    for name, options in BACKENDS.values():
        with closing(open_plugin(name, options)) as backend:
            for op, row in rows.items():
                row.append(
                    " or ".join(sorted({answer(backend, graph) for graph in graphs[op]}, reverse=True))
                )
    headings = ["Operator", "Meaning", "Attributes", "Types", *BACKENDS]
    text = INTRODUCTION
    for title in ("Elementwise", "Movement and reductions", "Products and pooling", "Composites", *NOTES):
        table = [headings, ["---"] * len(headings), *(rows[op] for op in OPS if section(OPS[op]) == title)]
        text += f"\n## {title}\n\n" + (f"{NOTES[title]}\n" if title in NOTES else "")
        text += "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in table)
    return text


if __name__ == "__main__":
    PAGE.write_text(page())

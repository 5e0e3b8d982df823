"""Draws the README's chart from the results of gpu.py.

python benchmarks/chart.py RESULTS.json docs/gpu.svg
"""

import json
import sys
from html import escape
from pathlib import Path

NAMES = {"resnet50": "ResNet-50", "mobilenet_v2": "MobileNetV2", "minilm": "MiniLM"}
GROUPS = (
    ("float32", "portable", "float32, plain OpenCL C"),
    ("float16", "matrix_units", "float16, matrix units"),
)
WIDTH, LEFT, UNIT, ROW = 720, 190, 200, 22


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {more}>{escape(words)}</text>'


def chart(cells: list[dict]) -> str:
    device = cells[0]["device"].partition(" (")[0]
    parts, y = (
        [
            text(
                12,
                24,
                f"armpy's time over torch.compile's on an {device}. Shorter is quicker.",
                'font-size="15"',
            )
        ],
        34,
    )
    for precision, side, title in GROUPS:
        y += ROW
        parts.append(text(12, y, title, 'font-weight="bold"'))
        for cell in (cell for cell in cells if cell["precision"] == precision):
            y += ROW
            ours, theirs = cell["ms"][side], cell["ms"]["compiled"]
            length, colour = UNIT * ours / theirs, "#2a7ab9" if ours <= theirs else "#d98a2b"
            parts += [
                text(LEFT - 8, y, f"{NAMES[cell['model']]}, batch {cell['batch']}", 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y - 13}" width="{length:.0f}" height="16" fill="{colour}"/>',
                text(LEFT + max(length, UNIT) + 8, y, f"{ours / theirs:.2f}  ({ours:.2f} / {theirs:.2f} ms)"),
            ]
    parts.append(f'<path d="M{LEFT + UNIT} 42V{y + 8}" stroke="#222" stroke-dasharray="4 3"/>')
    parts.append(text(LEFT + UNIT, y + 24, "torch.compile, in a CUDA graph", 'text-anchor="middle"'))
    style = f'width="{WIDTH}" height="{y + 36}" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    _, results, picture = sys.argv
    Path(picture).write_text(chart(json.loads(Path(results).read_bytes())["cells"]))

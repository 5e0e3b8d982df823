"""Draws the README's chart from the results of gpu.py, and prints the manual's tables.

python benchmarks/chart.py docs/gpu.svg RESULTS.json ...
"""

import json
import sys
from html import escape
from pathlib import Path
from statistics import geometric_mean

from networks import TITLES

PRECISIONS = ("float32", "float16")
LEFT, GAP, UNIT, ROW, TOP = 200, 70, 150, 20, 56


def ratio(cell: dict, side: str = "matrix_units") -> float:
    return cell["ms"][side] / cell["ms"]["compiled"]


def title(cell: dict) -> str:
    return TITLES.get(cell["model"], cell["model"]) + f", batch {cell['batch']}" * (cell["batch"] > 1)


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {more}>{escape(words)}</text>'


def chart(panels: dict[str, list[dict]]) -> str:
    parts, right = [], LEFT
    for place, (precision, cells) in enumerate(panels.items()):
        ratios = {title(cell): ratio(cell) for cell in cells}
        ratios |= {"Geometric mean": geometric_mean(ratios.values()), "Worst": max(ratios.values())}
        left, bottom = right, TOP + ROW * len(ratios)
        right += round(UNIT * max(ratios["Worst"], 1)) + GAP
        parts.append(text(left, TOP - 4, precision, 'font-weight="bold"'))
        for row, (name, value) in enumerate(ratios.items(), 1):
            y, colour = TOP + ROW * row, "#2a7ab9" if value <= 1 else "#d98a2b"
            weight = 'font-weight="bold"' * (row > len(cells))
            parts += [text(LEFT - 8, y, name, f'text-anchor="end" {weight}')] * (not place)
            parts += [
                f'<rect x="{left}" y="{y - 12}" width="{UNIT * value:.0f}" height="15" fill="{colour}"/>',
                text(left + UNIT * max(value, 1) + 6, y, f"{value:.2f}", weight),
            ]
        parts.append(f'<path d="M{left + UNIT} {TOP}V{bottom + 8}" stroke="#222" stroke-dasharray="4 3"/>')
    device = cells[0]["device"].partition(" (")[0]
    heading = f"armpy's time over torch.compile's in a CUDA graph, on an {device}. Shorter is quicker."
    style = f'width="{right}" height="{bottom + 18}" font-family="sans-serif" font-size="13"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {style}>',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*head, text(12, 24, heading, 'font-size="15"'), *parts, "</svg>\n"])


def table(precision: str, cells: list[dict]) -> str:
    columns = ["Launches", "armpy", "Compiled", "Ratio", "Plain OpenCL C", "Its ratio"]
    rows = [[precision, *columns, "armpy's error", "PyTorch's", "Compiled's"], ["---", *["--:"] * 9]]
    for cell in cells:
        ms, errors = cell["ms"], [cell["error"][side] for side in ("matrix_units", "eager", "compiled")]
        numbers = ms["matrix_units"], ms["compiled"], ratio(cell), ms["portable"], ratio(cell, "portable")
        scale = 1e6 if precision == "float32" else 1e3
        rows.append([title(cell), str(cell["launches"]), *(f"{x:.2f}" for x in numbers)])
        rows[-1] += [f"{scale * error:.1f}" for error in errors]
    for name, summary in (("Geometric mean", geometric_mean), ("Worst", max)):
        both = [
            f"**{summary(ratio(cell, side) for cell in cells):.2f}**" for side in ("matrix_units", "portable")
        ]
        rows.append([f"**{name}**", "", "", "", both[0], "", both[1], "", "", ""])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    _, picture, *files = sys.argv
    found = [cell for file in files for cell in json.loads(Path(file).read_bytes())["cells"]]
    panels = {each: cells for each in PRECISIONS if (cells := [x for x in found if x["precision"] == each])}
    Path(picture).write_text(chart(panels))
    print(*(table(*panel) for panel in panels.items()), sep="\n\n")

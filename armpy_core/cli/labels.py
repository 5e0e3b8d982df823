"""Names a classifier's best scores."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armpy_core.errors import InputError
from armpy_core.graph import Array, TensorInfo
from armpy_core.quantization import dequantize

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")


@dataclass(frozen=True)
class Guess:
    index: int
    label: str
    score: float


def read_labels(path: Path) -> list[str]:
    """One label a line. Numbers that count the lines from 0, as in "0 background", are left out."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it with that encoding") from None
    if "\0" in text:
        raise InputError(f"{path} has NUL bytes, so it is not UTF-8 text: save it with that encoding")
    if not text.strip():
        raise InputError(f"{path} is empty")
    labels = [" ".join(line.split()) for line in text.rstrip().split("\n")]
    numbered = [
        match[2]
        for i, line in enumerate(labels)
        if (match := _NUMBERED.fullmatch(line)) and int(match[1]) == i
    ]
    return numbered if len(numbered) == len(labels) else labels


def best_guesses(
    results: Mapping[str, Array], infos: Mapping[str, TensorInfo], labels: list[str], count: int
) -> tuple[str, list[list[Guess]]]:
    """The first output with a score for each label, and the best guesses for each item of its batch."""
    # TensorFlow's ImageNet labels start with a class that most other models lack.
    choices = [labels, labels[1:]] if labels[0].lower() == "background" else [labels]
    for names in choices:
        for output, y in results.items():
            if [size for size in y.shape[y.ndim > 1 :] if size != 1] == [len(names)]:
                rows = dequantize(y, infos[output]).reshape(-1, len(names))
                best = np.argsort(-rows, kind="stable")[:, :count].tolist()
                return output, [
                    [Guess(i, names[i], float(row[i])) for i in order]
                    for row, order in zip(rows, best, strict=True)
                ]
    shapes = ", ".join(f"{name!r} is {list(y.shape)}" for name, y in results.items())
    blank = f" (line {labels.index('') + 1} is blank)" if "" in labels else ""
    raise InputError(
        f"the label file has {len(labels)} lines{blank}, but no output has as many scores: {shapes}"
    )

"""Reads TFLite files.

`file` turns the flatbuffer into plain data, and `translation` turns that into calls. Each family of
operators has a module, which enters its lowerings in the table in `operator` when it is imported.
"""

import json
from pathlib import Path

from armpy_core.errors import InputError, ModelError
from armpy_core.readers.model import Model
from armpy_core.readers.tflite import (  # noqa: F401
    binary,
    conversion,
    convolution,
    detection,
    generators,
    indexing,
    layout,
    lstm,
    matmul,
    normalization,
    pooling,
    reductions,
    resize,
    softmax,
    unary,
)
from armpy_core.readers.tflite.file import File, Signature
from armpy_core.readers.tflite.translation import translate


def read_tflite(source: Path | bytes, signature: str | None = None) -> Model:
    """Read the signature with this key, or by default the file's first subgraph.

    `Model.metadata` has the `description`, the key of the `signature` read, and two JSON texts:
    `signatures` maps each key to its input and output names, and `tensors` lists the subgraph's inputs
    and outputs in its own order, each with its public name and its tensor's name, index and shape.
    """
    try:
        file = File(source if isinstance(source, bytes) else source.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {source!s}: {error.strerror}") from None
    if signature is None:
        signature = next((key for key, entry in file.signatures.items() if entry.subgraph == 0), None)
    elif signature not in file.signatures:
        known = ", ".join(map(repr, file.signatures)) or "none"
        raise InputError(f"the model has no signature {signature!r}; it has {known}")
    chosen = Signature(0, {}, {}) if signature is None else file.signatures[signature]
    names = {key: {"inputs": [*s.inputs], "outputs": [*s.outputs]} for key, s in file.signatures.items()}
    metadata = {
        "description": file.description,
        "signature": signature or "",
        "signatures": json.dumps(names),
    }
    return translate(file.subgraph(chosen.subgraph), chosen, metadata)

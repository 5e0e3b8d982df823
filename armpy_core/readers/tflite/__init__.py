"""Reads TFLite files.

`file` turns the flatbuffer into plain data, `scope` turns a subgraph into calls, and `translation` makes the
Model. Each family of operators has a module, which enters them in the tables in `operator` and `scope` when
it is imported.
"""

import json

from armpy_core.errors import InputError
from armpy_core.readers.model import Model
from armpy_core.readers.tflite import (  # noqa: F401
    audio,
    binary,
    branches,
    complex_numbers,
    conversion,
    convolution,
    detection,
    generators,
    indexing,
    layout,
    lookups,
    loops,
    lstm,
    matmul,
    normalization,
    pooling,
    random,
    reductions,
    resize,
    rnn,
    scattering,
    softmax,
    stablehlo,
    suppression,
    unary,
    variables,
    windows,
)
from armpy_core.readers.tflite.file import File
from armpy_core.readers.tflite.translation import translate


def read_tflite(data: bytes, signature: str | None = None) -> Model:
    """Read the signature with this key, or by default the file's first subgraph."""
    file = File(data)
    if signature is None:
        signature = file.main_key
    elif signature not in file.signatures:
        known = ", ".join(map(repr, file.signatures)) or "none"
        raise InputError(f"the model has no signature {signature!r}; it has {known}")
    chosen = file.signature(signature)
    names = {key: {"inputs": [*s.inputs], "outputs": [*s.outputs]} for key, s in file.signatures.items()}
    metadata = {
        "description": file.description,
        "signature": signature or "",
        "signatures": json.dumps(names),
    }
    return translate(file, chosen, metadata)

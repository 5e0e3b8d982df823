"""Fourier transforms and complex numbers."""

import numpy as np
from flatbuffers import flexbuffers
from tflite_reader.writer import Op, Spec, Table, fed, ints


def cases(draw):
    def numbers(*shape, dtype="complex64", size=1.0):
        return fed(size * (draw.rng.normal(size=shape) + 1j * draw.rng.normal(size=shape)), dtype)

    transforms = {
        "frames": ((5, 1, 64), (1, 64)),
        "padded": ((3, 5), (4, 16)),
        "cropped": ((2, 3, 9, 12), (8, 4)),
        "one-row-kept": ((3, 8), (1, 8)),
        "long": ((2, 1, 4000), (1, 4096)),
    }
    for label, (shape, lengths) in transforms.items():
        yield label, Op("RFFT2D", [draw.input("float32", shape), ints(lengths)], [Spec("complex64")])
    for kind in ("REAL", "IMAG", "COMPLEX_ABS"):
        yield "complex64", Op(kind, [numbers(3, 5)], [Spec("float32")])
    yield "complex128", Op("REAL", [numbers(4, dtype="complex128")], [Spec("float64")])
    for size in (1e30, 1e-30, 0):
        yield "extreme", Op("COMPLEX_ABS", [numbers(8, size=size)], [Spec("float32")])
    yield (
        "infinite",
        Op("COMPLEX_ABS", [fed([complex(np.inf, -np.inf), 3 + 3j], "complex64")], [Spec("float32")]),
    )

    result = [Spec("complex64")]
    yield "complex", Op("CAST", [draw.input("float32", (2, 3))], result)
    yield "complex", Op("CAST", [numbers(2, 3)], [Spec("float32")])
    yield "complex", Op("MUL", [numbers(2, 3), numbers(3)], result, Table("MulOptions"))
    yield "complex", Op("RESHAPE", [numbers(4, 1, 3), ints([-1, 3])], result)
    yield "complex", Op("SQUEEZE", [numbers(4, 1, 3)], result, Table("SqueezeOptions"))
    yield "complex", Op("EXPAND_DIMS", [numbers(4, 3), ints(-1)], result)
    yield "complex", Op("SHAPE", [numbers(4, 3)], [Spec("int32")], Table("ShapeOptions", OutType=2))
    yield from _audio(draw)


def _audio(draw):
    for size, squared in ((40, False), (32, True)):
        options = flexbuffers.Dumps({"window_size": size, "stride": 15, "magnitude_squared": squared})
        yield (
            "float32",
            Op("AudioSpectrogram", [draw.input("float32", (200, 2))], [Spec("float32")], bytes(options)),
        )
    for lowest, highest, bands in ((20, 4000, 40), (300, 8000, 13)):
        limits = {"lower_frequency_limit": lowest, "upper_frequency_limit": highest}
        options = flexbuffers.Dumps(limits | {"filterbank_channel_count": bands, "dct_coefficient_count": 13})
        inputs = [draw.input("float32", (1, 3, 257), 0, 9), ints([16000])]
        yield "float32", Op("Mfcc", inputs, [Spec("float32")], bytes(options))

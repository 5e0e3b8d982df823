"""The operators that draw random numbers."""

import numpy as np
from tflite_reader.writer import Op, Spec, Table, fed, ints


def random_cases(**seeds):
    options, logits = Table("RandomOptions", **seeds), fed([[0, 1, -np.inf, 2], [1, 1, 1, 0]], np.float32)
    return [
        Op("RANDOM_UNIFORM", [ints([3, 7])], [Spec("float32")], options),
        Op("RANDOM_STANDARD_NORMAL", [ints([3, 7])], [Spec("float32")], options),
        Op("MULTINOMIAL", [logits, ints(33)], [Spec("int64")], options),
    ]

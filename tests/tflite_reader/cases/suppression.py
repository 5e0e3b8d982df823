"""Both versions of NON_MAX_SUPPRESSION."""

import numpy as np
from tflite_reader.writer import Op, Spec, const, fed


def cases(draw):
    for most, least, given in ((10, 0.2, const), (80, -np.inf, fed), (5, 2, const), (0, 0, const)):
        boxes, scores = draw.input("float32", (60, 4), 0, 1), draw.input("float32", (60,), -0.2, 1)
        yield from _versions(boxes, scores, most, 0.3, least, given)
    # The first two overlap by exactly a half.
    boxes = fed([[0, 0, 2, 1], [0, 0, 1, 1], [5, 5, 6, 6], [1, 1, 0.5, 3]], "float32")
    for overlap, least in ((0.5, 0), (0.51, 0), (0.51, 0.25), (0, 0), (1, 0)):
        yield from _versions(boxes, fed([1, 0.5, 0.25, 0.125], "float32"), 4, overlap, least, const)


def _versions(boxes, scores, most, overlap, least, given):
    inputs = [boxes, scores, given(most, "int32"), given(overlap, "float32"), given(least, "float32")]
    yield "hard", Op("NON_MAX_SUPPRESSION_V4", inputs, [Spec("int32"), Spec("int32")])
    for label, sigma in (("hard", 0), ("soft", 0.1)):
        outputs = [Spec("int32"), Spec("float32"), Spec("int32")]
        yield label, Op("NON_MAX_SUPPRESSION_V5", [*inputs, given(sigma, "float32")], outputs)

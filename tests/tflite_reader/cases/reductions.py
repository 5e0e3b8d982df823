"""Reductions, normalizations, and the operators that sort."""

from itertools import product

import numpy as np
from flatbuffers import flexbuffers
from tflite_reader.cases.draw import TYPES, like
from tflite_reader.cases.elementwise import signed_unit_interval, unit_interval
from tflite_reader.writer import Op, Spec, Table, const, fed, ints

AXES = [([1, 2], True), ([-1], False), ([0, 2, 0], False), ([0, 1, 2, 3], False)]


def cases(draw):
    for family in (_reductions, _softmaxes, _normalizations, _sorting, _detections):
        yield from family(draw)


def _reductions(draw):
    for axes, keep in AXES:
        options = Table("ReducerOptions", KeepDims=keep)
        for dtype in (*TYPES, "int32"):
            x = draw.input(dtype, (3, 7, 7, 20), -9, 9)
            yield dtype, Op("MEAN", [x, ints(axes)], [draw.output(dtype, -3, 3)], options)
            yield dtype, Op("SUM", [x, ints(axes)], [draw.output(dtype, -99, 99)], options)
            if keep or len(axes) == 1:
                for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
                    yield f"{dtype}-same-scale", Op(kind, [x, ints(axes)], [like(x)], options)
        for kind in ("REDUCE_ANY", "REDUCE_ALL"):
            yield "bool", Op(kind, [draw.input("bool", (2, 2, 1, 3)), ints(axes)], [Spec("bool")], options)
        for dtype in ("float32", "int32", "int8", "int16") if len(axes) < 4 else ("float32",):
            x = draw.input(dtype, (2, 2, 3, 3), *((-9, 9) if dtype == "int32" else (-2, 2)))
            yield dtype, Op("REDUCE_PROD", [x, ints(axes)], [draw.output(dtype)], options)
    for kind, dtype in product(("ARG_MAX", "ARG_MIN"), ("float32", "uint8", "int8", "int32", "bool")):
        for axis, result, code in ((1, "int32", 2), (-1, "int64", 4)):
            options = Table(f"{kind.title().replace('_', '')}Options", OutputType=code)
            yield dtype, Op(kind, [draw.input(dtype, (2, 9, 40)), ints([axis])], [Spec(result)], options)


def _softmaxes(draw):
    for dtype, (shape, reach, beta) in product(
        TYPES, [((300, 10), 4, 1.0), ((2, 3, 1001), 12, 1.0), ((200, 2), 40, 0.6), ((9, 1), 4, 1.0)]
    ):
        x, options = draw.input(dtype, shape, -reach, reach), Table("SoftmaxOptions", Beta=beta)
        yield dtype, Op("SOFTMAX", [x], [unit_interval(dtype)], options)
        if dtype == "int8":
            yield "int8-int16", Op("SOFTMAX", [x], [Spec("int16", scale=2**-16, zero=-32768)], options)
        if dtype != "int16":
            output = like(x) if dtype == "float32" else Spec(dtype, scale=1 / 16, zero=np.iinfo(dtype).max)
            yield dtype, Op("LOG_SOFTMAX", [x], [output])


def _normalizations(draw):
    for dtype, depth in product(("float32", "uint8", "int8"), (1, 3, 70)):
        x = draw.input(dtype, (2, 100, depth))
        x.value[0, 0] = x.zero
        yield dtype, Op("L2_NORMALIZATION", [x], [signed_unit_interval(dtype)], Table("L2NormOptions"))
    for radius, bias, alpha, beta in ((2, 1.0, 0.3, 0.75), (20, 0.5, 1.0, 0.5), (0, 2.0, 0.1, 1.0)):
        options = Table("LocalResponseNormalizationOptions", Radius=radius, Bias=bias, Alpha=alpha, Beta=beta)
        x = draw.input("float32", (2, 3, 4, 9))
        yield "float32", Op("LOCAL_RESPONSE_NORMALIZATION", [x], [like(x)], options)


def _sorting(draw):
    for dtype, (k, indices) in product((*TYPES, "int32"), ((ints(5), "int32"), (fed(40, "int32"), "int16"))):
        x = draw.input(dtype, (2, 3, 40))
        yield dtype, Op("TOPK_V2", [x, k], [like(x), Spec(indices)])


def detection(draw, dtype="float32", background=1, **options):
    anchors = draw.input(dtype, (60, 4), 0.2, 1)
    inputs = [
        draw.input(dtype, (1, 60, 4)),
        draw.input(dtype, (1, 60, 3 + background), 0, 1),
        const(anchors.value, scale=anchors.scale, zero=anchors.zero),
    ]
    defaults = {"max_detections": 8, "max_classes_per_detection": 1, "num_classes": 3}
    defaults |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.3}
    defaults |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    outputs, encoded = [Spec("float32") for _ in range(4)], bytes(flexbuffers.Dumps(defaults | options))
    return Op("TFLite_Detection_PostProcess", inputs, outputs, encoded)


def _detections(draw):
    # Except in its regular mode LiteRT leaves unused places unwritten, so these cases fill them all.
    for dtype in ("float32", "uint8"):
        yield dtype, detection(draw, dtype)
        yield dtype, detection(draw, dtype, use_regular_nms=True, detections_per_class=3)
        yield dtype, detection(draw, dtype, background=0, use_regular_nms=True, max_detections=150)
    yield "two-classes-a-box", detection(draw, max_classes_per_detection=2)
    yield "nothing-found", detection(draw, use_regular_nms=True, nms_score_threshold=2.0)

"""TFLite_Detection_PostProcess: decodes boxes and suppresses those that overlap, on the host."""

from functools import partial

import numpy as np

from armpy_core.graph import Array, Tensor
from armpy_core.ops.registry import require
from armpy_core.ops.selection import surviving_boxes
from armpy_core.quantization import dequantize
from armpy_core.readers.model import Lowering, OnHost
from armpy_core.readers.shared.sizes import require_size
from armpy_core.readers.tflite.file import Options, flexible_options
from armpy_core.readers.tflite.operator import Operator, custom

_COUNTS = ("max_detections", "max_classes_per_detection", "num_classes")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_THRESHOLDS = ("nms_score_threshold", "nms_iou_threshold")
_parse_options = partial(
    flexible_options,
    ints=_COUNTS,
    floats=_SCALES + _THRESHOLDS,
    defaults={"detections_per_class": 100, "use_regular_nms": False},
)


@custom("TFLite_Detection_PostProcess", _parse_options)
def _post_process(b: Lowering, op: Operator, encodings: Tensor, scores: Tensor, anchors: Tensor) -> OnHost:
    options, classes = op.options, op.options["num_classes"]
    require(
        encodings.ndim == scores.ndim == 3 and len(op.outputs) == 4, "needs inputs of rank 3, and 4 outputs"
    )
    fit = encodings.shape[:2] == scores.shape[:2] and anchors.shape == (scores.shape[1], 4)
    require(fit and encodings.shape[2] >= 4, "the boxes, scores and anchors do not fit each other")
    require(scores.shape[0] == 1, "the batch must be 1")
    require(min(options[name] for name in (*_COUNTS, "detections_per_class")) > 0, "a count is not positive")
    require(scores.shape[2] - classes in (0, 1), f"the scores {scores.info} are not for {classes} classes")
    slots = options["max_detections"] * options["max_classes_per_detection"]
    require_size((slots, 4), itemsize=4)
    infos = encodings.info, scores.info, anchors.info

    def compute(*stored: Array) -> list[Array]:
        encodings, scores, anchors = map(dequantize, stored, infos)
        scores = scores[0, :, -classes:]
        select = _for_each_class if options["use_regular_nms"] else _across_classes
        with np.errstate(all="ignore"):
            boxes = _decode(encodings[0, :, :4], anchors, options)
            places, rows, labels, count = select(boxes, scores, options)
        results = [np.zeros((1, slots, *rest), np.float32) for rest in ((4,), (), ())]
        for result, values in zip(results, (boxes[rows], labels, scores[rows, labels]), strict=True):
            result[0, places] = values
        return [*results, np.array([count], np.float32)]

    return OnHost(compute)


def _decode(encodings: Array, anchors: Array, options: Options) -> Array:
    """From offsets and log sizes against anchors (y, x, height, width) to (top, left, bottom, right)."""
    relative = encodings / np.array([options[name] for name in _SCALES], np.float32).astype(np.float64)
    centres = (relative[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(relative[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.hstack([centres - halves, centres + halves])


def _for_each_class(boxes: Array, scores: Array, options: Options) -> tuple[Array, Array, Array, int]:
    """The detections' places in the output, their boxes and classes, and their count."""
    most = min(options["detections_per_class"], options["max_detections"])
    kept = [_suppress(boxes, column, most, options) for column in scores.T]
    rows, labels = np.concatenate(kept), np.repeat(np.arange(len(kept)), [len(rows) for rows in kept])
    best = np.argsort(-scores[rows, labels], kind="stable")[: options["max_detections"]]
    return np.arange(len(best)), rows[best], labels[best], len(best)


def _across_classes(boxes: Array, scores: Array, options: Options) -> tuple[Array, Array, Array, int]:
    """As `_for_each_class`, but a box competes with its best score alone, and reports its best classes."""
    rows = _suppress(boxes, scores.max(axis=1), options["max_detections"], options)
    each = options["max_classes_per_detection"]
    labels = np.argsort(-scores[rows], axis=1, kind="stable")[:, :each]
    places = np.add.outer(each * np.arange(len(rows)), np.arange(labels.shape[1]))
    return places.ravel(), rows.repeat(labels.shape[1]), labels.ravel(), len(rows)


def _suppress(boxes: Array, scores: Array, most: int, options: Options) -> Array:
    """The best boxes that overlap no better one too much."""
    candidates = np.flatnonzero(scores >= np.float32(options["nms_score_threshold"]))
    ranked = candidates[np.argsort(-scores[candidates], kind="stable")]
    kept = surviving_boxes(boxes[:, :2], boxes[:, 2:], ranked, most, options["nms_iou_threshold"])
    return np.array(kept, np.intp)

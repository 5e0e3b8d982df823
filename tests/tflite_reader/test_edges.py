"""The edges that TFLite's operators share with ONNX's."""

from itertools import product

import numpy as np
import pytest
from tflite_reader.oracle import assert_agree, run_armpy, run_litert
from tflite_reader.writer import Op, Spec, Table, const, fed, ints, model_table, to_bytes

SAME, VALID = 0, 1


def both(op, backend="ref"):
    model, inputs = to_bytes(model_table([op])), [x.value for x in op.inputs if not x.constant]
    return run_armpy(model, inputs, backend), run_litert(model, inputs)


@pytest.mark.parametrize(("extent", "stride"), [(1, 2), (3, 2)])
@pytest.mark.parametrize("spoilt", [0, 1], ids=["image", "weights"])
def test_transposed_convolution_multiplies_by_no_zero_of_its_own(backend, spoilt, extent, stride):
    image, weights = arrays = np.ones((1, 1, 3, 1), np.float32), np.ones((1, 1, extent, 1), np.float32)
    arrays[spoilt].flat[0] = np.inf
    inputs = [ints([1, 1, 2 * stride + extent, 1]), const(weights), fed(image)]
    options = Table("TransposeConvOptions", Padding=VALID, StrideW=stride, StrideH=1)
    (ours,), (theirs,) = both(Op("TRANSPOSE_CONV", inputs, [Spec("float32")], options), backend)
    # Even with no activation, LiteRT clamps to the largest float.
    np.testing.assert_array_equal(np.minimum(ours, np.finfo(np.float32).max), theirs, strict=True)


def pool(kind, x, extent, stride, padding):
    sizes = {"FilterHeight": 1, "FilterWidth": extent, "StrideH": 1, "StrideW": stride}
    return Op(kind, [fed(x, "float32")], [Spec("float32")], Table("Pool2DOptions", Padding=padding, **sizes))


@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_a_window_larger_than_the_image(kind):
    """Unlike ONNX Runtime, LiteRT cuts the window only if the padding is SAME."""
    for (extent, stride), padding in product([(3, 2), (4, 2), (5, 2), (6, 3)], (SAME, VALID)):
        assert_agree(*both(pool(kind, [[[[1], [4]]]], extent, stride, padding)))


def test_max_pool_hands_on_a_nan(backend):
    (y,), _ = both(pool("MAX_POOL_2D", [[[[1], [np.nan], [2]]]], 3, 1, VALID), backend)
    assert np.isnan(y).all()

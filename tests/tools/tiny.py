"""Small ONNX models with named nodes, and a backend that gets one operator wrong."""

import numpy as np
from onnx import numpy_helper
from onnx_reader.oracle import noise, parsed

from armpy_core.backend import BackendInfo, HostWorkload, fuse, hookimpl, numpy_function


def with_weights(text, **weights):
    model = parsed(text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def convnet():
    text = """net (float[batch, 3, 6, 6] image) => (float[batch, 4] scores) {
        [conv] features = Conv(image, w)
        [norm] normed = BatchNormalization(features, one, one, one, one)
        [relu] active = Relu(normed)
        [pool] pooled = GlobalMaxPool(active)
        [flatten] flat = Flatten(pooled)
        [double] two = Add(one, one)
        [scale] scores = Mul(flat, two)
    }"""
    return with_weights(text, w=noise(4, 3, 3, 3), one=np.ones(4, np.float32))


def chain():
    return parsed("""net (float[2, 3] x) => (float[2, 3] y) {
        [negate] a = Neg(x)
        [grow] b = Exp(a)
        [wave] c = Sin(b)
        [last] y = Add(c, x)
    }""")


def data_dependent():
    return parsed("""net (float[n] x) => (float[m] y) {
        [shift] shifted = Floor(x)
        [find] places = NonZero(shifted)
        [convert] real = Cast<to = 1>(places)
        [grow] grown = Exp(real)
        flat = Constant<value_ints = [-1]>()
        [flatten] y = Reshape(grown, flat)
    }""")


def loop():
    return parsed("""net (int64 turns, float[2] x) => (float[2] y) {
        [repeat] y = Loop(turns, "", x) <
        body = body (int64 i, bool go, float[2] v) => (bool more, float[2] w) {
            more = Identity(go)
            [step] w = Sin(v)
        }>
    }""")


class Faulty:
    """Takes the operators that NumPy alone computes, and adds `offset` to the results of `op`.

    It fuses a neg into the exp that follows, as "neg_exp".
    """

    def __init__(self, op=None, offset=0.5, fuses=False):
        self.op, self.offset, self.fuses = op, offset, fuses

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("faulty", 1)

    @hookimpl
    def armpy_supports(self, node):
        return True if numpy_function(node) else "it is too heavy"

    @hookimpl
    def armpy_rewrite(self, graph):
        pairs = [(node, graph.sole_consumer(node.output)) for node in graph.nodes if node.op == "neg"]
        return graph.replace(fuse("neg_exp", pair) for pair in pairs if self.fuses and pair[1].op == "exp")

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        right = numpy_function(node) or (lambda x: np.exp(-x))
        compute = (lambda *arrays: right(*arrays) + self.offset) if node.op == self.op else right
        return HostWorkload(device, node, np.errstate(all="ignore")(compute), inputs, outputs)

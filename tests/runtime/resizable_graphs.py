"""Random ONNX graphs over an image [n, 4, h, w] of symbolic sizes, written as exporters write them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

CHANNELS = 4
END = 2**63 - 1


class ResizableGraph:
    """Each step turns an image of CHANNELS into another."""

    def __init__(self, seed):
        self.random, self.nodes, self.constants = np.random.default_rng(seed), [], []
        steps, y = [name for name in vars(type(self)) if name.startswith("step_")], "x"
        self.steps = [self.pick(*steps) for _ in range(self.random.integers(1, 5))]
        for step in self.steps:
            y = getattr(self, step)(y)
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", CHANNELS, "h", "w"])
        outputs = [helper.make_empty_tensor_value_info(name) for name in (y, self.op("Shape", y))]
        graph = helper.make_graph(self.nodes, "g", [x], outputs, self.constants)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, value):
        array = np.asarray(value, np.float32 if np.asarray(value).dtype.kind == "f" else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), [axis])

    def shape(self, *sizes):
        return self.op("Concat", *(x if isinstance(x, str) else [x] for x in sizes), axis=0)

    def as_tokens(self, x, work):
        """`work` gets [n, h * w, CHANNELS]."""
        flat = self.shape(self.size(x, 0), CHANNELS, self.op("Mul", self.size(x, 2), self.size(x, 3)))
        tokens = self.op("Transpose", self.op("Reshape", x, flat, allowzero=1), perm=[0, 2, 1])
        image = self.op("Transpose", work(tokens), perm=[0, 2, 1])
        return self.op("Reshape", image, self.op("Shape", x), allowzero=1)

    def window(self, extent):
        pads = self.pick({"pads": [extent // 2] * 4}, {"auto_pad": "SAME_UPPER"}, {})
        return {"strides": [self.pick(1, 2), self.pick(1, 2, 3)], **pads}

    def step_convolution(self, x):
        extent, group = self.pick(1, 3), self.pick(1, CHANNELS)
        weights = self.weights(CHANNELS, CHANNELS // group, extent, extent)
        return self.op(
            "Relu", self.op("Conv", x, weights, self.weights(CHANNELS), group=group, **self.window(extent))
        )

    def step_transposed_convolution(self, x):
        weights = self.weights(CHANNELS, CHANNELS, 2, 3)
        return self.op(
            "ConvTranspose", x, weights, strides=[2, self.pick(1, 2)], pads=[0, 1, 0, self.pick(0, 1)]
        )

    def step_pool(self, x):
        kind, extent = self.pick("MaxPool", "AveragePool"), self.pick(2, 3)
        return self.op(kind, x, kernel_shape=[extent] * 2, ceil_mode=self.pick(0, 1), **self.window(extent))

    def step_normalization(self, x):
        mean = self.op(
            self.pick("ReduceMean", "ReduceMax", "ReduceSum"), x, self.pick([2], [3], [2, 3], [0], [1])
        )
        return self.op("Sub", x, self.op("Tanh", mean))

    def step_softmax(self, x):
        return self.op("Softmax", x, axis=self.pick(0, 1, 2, 3))

    def step_layer_norm(self, x):
        return self.op("LayerNormalization", x, [1.5], axis=self.pick(-1, -2), epsilon=0.1)

    def step_slice(self, x):
        start, end, step = self.pick(
            (1, END, 1), (0, -1, 1), (-3, END, 1), (0, END, 2), (-1, -END, -1), (0, 5, 1)
        )
        return self.op("Slice", x, [start], [end], [self.pick(0, 2, 3)], [step])

    def step_halves(self, x):
        half = self.op("Div", self.size(x, 3), [2])
        parts = self.op("Slice", x, half, [END], [3]), self.op("Slice", x, [0], half, [3])
        return self.op("Concat", *parts, axis=3)

    def step_pad(self, x):
        return self.op(
            "Pad", x, [0, 0, 1, 0, 0, 0, self.pick(0, 2), 1], mode=self.pick("constant", "edge", "wrap")
        )

    def step_pad_to_multiple(self, x):
        missing = self.op("Mod", self.op("Neg", self.size(x, 3)), [4])
        return self.op("Pad", x, self.shape(*[0] * 7, missing))

    def step_transpose(self, x):
        return self.op("Transpose", x, perm=self.pick([0, 1, 3, 2], [2, 1, 0, 3]))

    def step_concat(self, x):
        return self.op("Concat", x, self.op("Neg", x), axis=self.pick(0, 2, 3))

    def step_resize(self, x):
        mode = self.pick("nearest", "linear")
        if self.pick(True, False):
            return self.op(
                "Resize", x, "", [1.0, 1.0, self.pick(2.0, 0.7), self.pick(1.0, 1.5, 2.0)], mode=mode
            )
        scaled = self.op("Floor", self.op("Mul", self.op("Cast", self.size(x, 2), to=1), [1.3]))
        sizes = self.shape(self.size(x, 0), CHANNELS, self.op("Cast", scaled, to=7), 5)
        return self.op("Resize", x, "", "", sizes, mode=mode)

    def step_positions(self, x):
        width = self.op("Squeeze", self.size(x, 3))
        positions = self.op("Cast", self.op("Range", 0, width, 1), to=1)
        return self.op("Add", x, self.op("Div", positions, self.op("Cast", width, to=1)))

    def step_triangle(self, x):
        ones = self.op("Expand", [1.0], self.shape(self.size(x, 2), self.size(x, 3)))
        return self.op("Mul", x, self.op("Trilu", ones))

    def step_cumsum(self, x):
        return self.op("Tanh", self.op("CumSum", x, self.pick(2, 3), reverse=self.pick(0, 1)))

    def step_gram(self, x):
        return self.op(
            "MatMul", self.op("Tanh", x), self.op("Transpose", self.op("Sin", x), perm=[0, 1, 3, 2])
        )

    def step_attention(self, x):
        def attend(tokens):
            q, k, v = (self.op("MatMul", tokens, self.weights(CHANNELS, CHANNELS)) for _ in range(3))
            scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 2, 1]))
            return self.op("MatMul", self.op("Softmax", self.op("Mul", scores, 0.5)), v)

        return self.as_tokens(x, attend)

    def step_recurrent(self, x):
        def recur(tokens):
            kind, gates = self.pick(("GRU", 3), ("LSTM", 4))
            weights = [self.weights(1, gates * CHANNELS, CHANNELS) for _ in range(2)]
            by_time = self.op("Transpose", tokens, perm=[1, 0, 2])
            states = self.op("Squeeze", self.op(kind, by_time, *weights, hidden_size=CHANNELS), [1])
            return self.op("Transpose", states, perm=[1, 0, 2])

        return self.as_tokens(x, recur)

    def step_top_half(self, x):
        return self.op("TopK", x, self.op("Div", self.op("Add", self.size(x, 3), [1]), [2]), outputs=2)[0]

    def step_selection(self, x):
        """A size that depends on data. Its threshold is far from any value that rounding could move."""
        sums = self.op("ReduceSum", self.op("Round", "x"), [0, 1, 2], keepdims=0)
        count = self.size(self.op("NonZero", self.op("Greater", sums, 0.5)), 1)
        return self.op("Slice", x, [0], self.op("Add", count, [1]), [3])

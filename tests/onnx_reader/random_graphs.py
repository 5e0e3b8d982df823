"""Seeded random ONNX graphs over images, of the operators that rewrites and fusion act on."""

import numpy as np
from onnx import helper
from onnx_reader.oracle import model_of


class RandomGraph:
    """Every value has four axes. Steep or jumping operators are left out, so errors stay small."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)
        self._nodes, self._constants = [], {}
        self.feeds = {"x": self._input()}
        self._shapes = {"x": self.feeds["x"].shape}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        steps += [self._add_conv, self._add_binary, self._add_activation] * 3
        for _ in range(self._rng.integers(3, 14)):
            x = self._pick(*list(self._shapes)[-3:])
            self._pick(*steps)(x, self._shapes[x])

    def model(self, every_value=False):
        """Its outputs are the values that nothing reads. Asking for every value leaves nothing to fuse."""
        read = {name for node in self._nodes for name in node.input}
        outputs = [name for name in list(self._shapes)[1:] if every_value or name not in read]
        return model_of(self._nodes, self.feeds, outputs, self._constants)

    def _input(self):
        return self._noise(self._pick(1, 2), self._pick(1, 3, 4, 8), *self._rng.integers(1, 10, 2))

    def _pick(self, *choices):
        return choices[self._rng.integers(len(choices))]

    def _noise(self, *shape):
        return np.asarray(self._rng.standard_normal(shape), np.float32)

    def _node(self, op_type, shape, *inputs, **attributes):
        names = [x if isinstance(x, str) else f"c{len(self._nodes)}_{i}" for i, x in enumerate(inputs)]
        self._constants |= {name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        output = f"v{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, names, [output], **attributes))
        self._shapes[output] = tuple(map(int, shape))
        return output

    def _window(self, shape):
        extents = [min(size, self._pick(1, 2, 3, 3)) for size in shape[2:]]
        strides, pads = [self._pick(1, 1, 2)] * 2, [self._pick(*range(extent)) for extent in extents * 2]
        sizes = (np.add(shape[2:], pads[:2]) + pads[2:] - extents) // strides + 1
        return sizes, {"kernel_shape": extents, "strides": strides, "pads": pads}

    def _add_conv(self, x, shape):
        sizes, window = self._window(shape)
        group = self._pick(1, 1, shape[1])
        channels = self._pick(1, 4, 5, 16) if group == 1 else group * self._pick(1, 1, 2)
        weights = self._noise(channels, shape[1] // group, *window["kernel_shape"])
        weights, bias = weights / weights[0].size ** 0.5, [self._noise(channels)] * self._pick(0, 1)
        self._node("Conv", (shape[0], channels, *sizes), x, weights, *bias, group=group, **window)

    def _add_conv_transpose(self, x, shape):
        extent = self._pick(2, 3)
        weights = self._noise(shape[1], 3, extent, extent) / shape[1]
        sizes = [(size - 1) * 2 + extent for size in shape[2:]]
        self._node("ConvTranspose", (shape[0], 3, *sizes), x, weights, strides=[2, 2])

    def _add_pool(self, x, shape):
        sizes, window = self._window(shape)
        self._node(self._pick("MaxPool", "AveragePool"), (*shape[:2], *sizes), x, **window)

    def _add_batch_norm(self, x, shape):
        parameters = [self._noise(shape[1]) for _ in range(3)]
        self._node("BatchNormalization", shape, x, *parameters, 1 + np.abs(self._noise(shape[1])))

    def _add_activation(self, x, shape):
        self._node(
            self._pick("Relu", "Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "LeakyRelu", "Neg"), shape, x
        )

    def _add_clip(self, x, shape):
        self._node("Clip", shape, x, np.float32(0), np.float32(self._pick(1, 6)))

    def _add_binary(self, x, shape):
        fitting = [
            name
            for name, other in self._shapes.items()
            if all(n in (1, m) for n, m in zip(other, shape, strict=True))
        ]
        constant = self._noise(*[self._pick(1, size) for size in shape][self._pick(0, 1, 3, 4) :])
        operands = [x, self._pick(constant, self._pick(*fitting))]
        self._node(self._pick("Add", "Add", "Sub", "Mul", "Max"), shape, *operands[:: self._pick(1, -1)])

    def _add_matmul(self, x, shape):
        columns = self._pick(1, 5, 16)
        self._node("MatMul", (*shape[:3], columns), x, self._noise(shape[3], columns) / shape[3] ** 0.5)

    def _add_attention(self, x, shape):
        keys, square = (
            self._node("Transpose", np.take(shape, [0, 1, 3, 2]), x, perm=[0, 1, 3, 2]),
            (*shape[:3], shape[2]),
        )
        scores = self._node("Mul", square, self._node("MatMul", square, x, keys), np.float32(0.1))
        self._node("MatMul", shape, self._node("Softmax", square, scores), x)

    def _add_softmax(self, x, shape):
        self._node(self._pick("Softmax", "LogSoftmax"), shape, x, axis=self._pick(1, 2, 3))

    def _add_layer_norm(self, x, shape):
        self._node("LayerNormalization", shape, x, self._noise(shape[3]), self._noise(shape[3]), epsilon=0.1)

    def _add_reduction(self, x, shape):
        axes = self._pick([1], [3], [2, 3], [0, 2])
        reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self._node(self._pick("ReduceMean", "ReduceMax"), reduced, x, axes)

    def _add_transpose(self, x, shape):
        perm = self._rng.permutation(4).tolist()
        self._node("Transpose", np.take(shape, perm), x, perm=perm)

    def _add_reshape(self, x, shape):
        n, c, h, w = shape
        new = self._pick([n, c, h * w, 1], [n, 1, c * h, w], [n * c, h, 1, w], [n, w, h, c])
        self._node("Reshape", new, x, new)

    def _add_concat(self, x, shape):
        axis = self._pick(1, 1, 2, 3)
        other = self._pick(*(name for name, other in self._shapes.items() if other == shape))
        self._node("Concat", np.multiply(shape, 1 + (np.arange(4) == axis)), x, other, axis=axis)

    def _add_slice(self, x, shape):
        axis, step = self._pick(1, 2, 3), self._pick(1, 2, -1)
        start, sliced = self._pick(*range(shape[axis])), list(shape)
        sliced[axis] = len(range(shape[axis])[start::step])
        self._node("Slice", sliced, x, [start], [step * 2**40], [axis], [step])

    def _add_pad(self, x, shape):
        pads = [0, 0, self._pick(0, 1), self._pick(0, 2), 0, self._pick(0, 0, 1), self._pick(0, 1), 1]
        value = np.float32(self._pick(0, 0, 1))
        self._node(
            "Pad", np.add(shape, pads[:4]) + pads[4:], x, pads, value, mode=self._pick("constant", "edge")
        )

    def _add_resize(self, x, shape):
        scales = np.float32([1, 1, 2, 2])
        self._node("Resize", scales * shape, x, "", scales, mode=self._pick("nearest", "linear"))

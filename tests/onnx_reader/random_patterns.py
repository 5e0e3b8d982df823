"""Random graphs that also hold what the passes rewrite, spelled out as exporters do, and near misses."""

import math

import numpy as np
from onnx import TensorProto
from onnx_reader.random_graphs import RandomGraph


class RandomPatterns(RandomGraph):
    """What is nearly a pattern must keep its own meaning, so each has parts that may be off."""

    def _or_rarely(self, usual, *others):
        return self._pick(*others) if self._rng.random() < 0.25 else usual

    def _scaled(self, x, factor):
        if self._pick(True, False):
            return self._node("Div", self._shapes[x], x, np.float32(1 / factor))
        return self._either_way("Mul", x, np.float32(factor))

    def _either_way(self, op_type, x, other):
        return self._node(op_type, self._shapes[x], *[x, other][:: self._pick(1, -1)])

    def _mean(self, x, axis):
        shape = [1 if i == axis else size for i, size in enumerate(self._shapes[x])]
        return self._node("ReduceMean", shape, x, [axis])

    def _add_split_layer_norm(self, x, shape):
        centred = self._node("Sub", shape, x, self._mean(x, self._or_rarely(3, 1, 2)))
        squares = self._node("Pow", shape, self._or_rarely(centred, x), np.float32(2))
        variance = self._mean(squares, self._or_rarely(3, 1, 2))
        padded = self._either_way("Add", variance, np.float32(self._pick(0.1, 0.5)))
        self._node("Div", shape, centred, self._node("Sqrt", self._shapes[variance], padded))

    def _add_split_gelu(self, x, shape):
        if self._pick(True, False):
            curve = self._node("Erf", shape, self._scaled(x, self._or_rarely(math.sqrt(0.5), 0.7)))
        else:
            cube = self._node("Pow", shape, x, np.float32(self._or_rarely(3, 2)))
            total = self._either_way("Add", x, self._scaled(cube, self._or_rarely(0.044715, 0.05)))
            curve = self._node("Tanh", shape, self._scaled(total, math.sqrt(2 / math.pi)))
        step = self._either_way("Add", curve, np.float32(self._or_rarely(1, 2)))
        self._either_way("Mul", self._either_way("Mul", x, step), np.float32(self._or_rarely(0.5, 0.25)))

    def _projection(self, x, columns):
        *rows, depth = self._shapes[x]
        y = self._node("MatMul", (*rows, columns), x, self._noise(depth, columns) / depth**0.5)
        return self._either_way("Add", y, self._noise(columns)) if self._pick(True, False) else y

    def _add_masked_attention(self, x, shape):
        depth, square = self._pick(4, 8), (*shape[:3], shape[2])
        q, k, v = (self._projection(x, depth) for _ in range(3))
        keys = self._node("Transpose", (*shape[:2], depth, shape[2]), k, perm=[0, 1, 3, 2])
        if self._pick(True, False):
            scores = self._node("MatMul", square, self._scaled(q, 0.5), self._scaled(keys, 0.25))
        else:
            scores = self._scaled(self._node("MatMul", square, q, keys), 0.2)
        if self._pick(True, False):
            mask = self._noise(*self._pick(square[3:], square[2:], (shape[0], 1, 1, shape[2])))
            scores = self._either_way("Add", scores, np.where(mask > 0.5, np.float32(-30), mask))
        if self._pick(True, False, False):
            choices = [scores, np.float32(self._pick(-3, -1e9))][:: self._pick(1, -1)]
            scores = self._node("Where", square, self._noise(*square[2:]) > 0, *choices)
        if self._pick(True, False, False):
            factors = self._noise(*self._or_rarely((shape[1], 1, 1), square[3:], (shape[2], 1)))
            scores = self._either_way("Mul", scores, factors)
        weights = self._node("Softmax", square, scores, axis=self._or_rarely(3, 2))
        if self._pick(True, False):
            is_nan = self._node("IsNaN", square, weights)
            del self._shapes[is_nan]
            weights = self._node("Where", square, is_nan, np.float32(self._or_rarely(0, 1)), weights)
        if self._pick(True, True, False):
            self._node("MatMul", (*shape[:3], depth), weights, v)
        else:
            values = self._node("Transpose", self._shapes[keys], v, perm=[0, 1, 3, 2])
            self._node(
                "MatMul",
                self._shapes[keys],
                values,
                self._node("Transpose", square, weights, perm=[0, 1, 3, 2]),
            )

    def _newest(self):
        return next(reversed(self._shapes.items()))

    def _add_conv_block(self, x, shape):
        if self._pick(True, False):
            self._add_pad(x, shape)
            x, shape = self._newest()
        self._add_conv(x, shape)
        self._add_batch_norm(*self._newest())
        self._pick(self._add_activation, self._add_clip, self._add_binary)(*self._newest())

    def _add_sibling_convs(self, x, shape):
        for _ in range(self._pick(2, 3)):
            narrow = (shape[0], self._pick(2, 4), *shape[2:])
            weights = self._noise(narrow[1], shape[1], 1, 1) / shape[1] ** 0.5
            self._add_conv(self._node("Conv", narrow, x, weights, self._noise(narrow[1])), narrow)

    def _add_expand(self, x, shape):
        small = self._mean(x, self._pick(1, 2, 3))
        self._pick(self._add_activation, self._add_binary)(self._node("Expand", shape, small, shape), shape)

    def _add_nearly_nothing(self, x, shape):
        axis = self._pick(1, 2, 3)
        order = np.arange(shape[axis])[:: self._or_rarely(1, -1)]
        gathered = self._node("Gather", shape, x, order, axis=axis)
        self._either_way("Mul", gathered, np.float32(self._or_rarely(1, -1, 0)))

    def _add_integers(self, x, shape):
        """A narrowing cast may be skipped only where the values fit. Signs alone round alike everywhere."""
        if not np.isfinite(self.feeds["x"]).all():
            return
        steps = [self._node("Sign", shape, self._node("Sub", shape, x, np.float32(0.123)))]
        for op_type, operands, attributes in (
            ("Cast", (), {"to": TensorProto.INT32}),
            ("Mul", (np.int32(200),), {}),
            ("Max", (np.int32(self._or_rarely(-100, -129)),), {}),
            ("Min", (np.int32(self._or_rarely(100, 125)),), {}),
            ("Add", (np.int32(3),), {}),
            ("Cast", (), {"to": TensorProto.INT8}),
            ("Cast", (), {"to": TensorProto.INT16}),
            ("Cast", (), {"to": TensorProto.FLOAT}),
        ):
            steps.append(self._node(op_type, shape, steps[-1], *operands, **attributes))
        self._scaled(steps[-1], 0.01)
        for name in steps:
            del self._shapes[name]


class NonFinitePatterns(RandomPatterns):
    """The input holds NaN or infinities. ONNX leaves open what a maximum makes of NaN, so none is taken."""

    def _input(self):
        x = super()._input()
        x.flat[self._rng.integers(x.size, size=2)] = self._rng.choice([np.nan, np.inf, -np.inf], 2)
        return x

    def _node(self, op_type, shape, *inputs, **attributes):
        op_type = {"MaxPool": "AveragePool", "ReduceMax": "ReduceMean"}.get(op_type, op_type)
        # Interpolating, ONNX Runtime also multiplies neighbours that have no weight.
        attributes |= {"mode": "nearest"} if op_type == "Resize" else {}
        return super()._node(op_type, shape, *inputs, **attributes)

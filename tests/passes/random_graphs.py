"""Random graphs that are rich in transposes, reshapes and axes of size 1."""

import math

import numpy as np

import armpy_core as armpy

LARGEST = 3000


class RandomGraph:
    """Each method in STEPS adds a few nodes that read `x`, or returns None if `x` does not suit it."""

    def __init__(self, random):
        self.random, self.b = random, armpy.GraphBuilder()
        self.tensors = [self.input(self.shape(self.pick([1, 2, 3, 4, 4, 4, 5])))]

    def build(self):
        for _ in range(self.random.integers(3, 16)):
            x = self.tensors[-1] if self.random.random() < 0.8 else self.pick(self.tensors)
            y = self.pick(STEPS)(self, x)
            if y is not None and y.size <= LARGEST:
                self.tensors.append(y)
        return self.b.build({"y": self.tensors[-1], "z": self.pick(self.tensors)})

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, rank):
        return [self.pick([1, 1, 2, 2, 3, 4]) for _ in range(rank)]

    def input(self, shape):
        return self.b.input(f"x{self.random.integers(1 << 60)}", shape, np.float64)

    def operand(self, shape):
        """A constant, an input, or a transposed or reshaped earlier tensor."""
        shape, kind = tuple(shape), self.random.integers(5)
        if kind == 0:
            return self.b.constant(self.random.standard_normal(shape))
        if kind == 1:
            return self.input(shape)
        if kind == 2 and (alike := [x for x in self.tensors if x.shape == shape]):
            return self.pick(alike)
        perm = self.random.permutation(len(shape))
        before = [shape[axis] for axis in np.argsort(perm)]
        earlier = [x for x in self.tensors if x.size == math.prod(shape)]
        x = self.b.reshape(self.pick(earlier), shape=before) if earlier and kind == 3 else self.input(before)
        return self.b.transpose(x, perm=perm)

    def transpose(self, x):
        usual = x.ndim == 4 and self.random.random() < 0.6
        perm = self.pick([(0, 3, 1, 2), (0, 2, 3, 1)]) if usual else self.random.permutation(x.ndim)
        return self.b.transpose(x, perm=perm)

    def reshape(self, x):
        shape = list(x.shape) or [1]
        for _ in range(self.random.integers(1, 4)):
            i = self.random.integers(len(shape))
            if self.random.random() < 0.5:
                shape[i : i + 2] = [math.prod(shape[i : i + 2])]
            elif len(shape) < 6:
                factor = self.pick([n for n in range(1, shape[i] + 1) if shape[i] % n == 0])
                shape[i : i + 1] = factor, shape[i] // factor
        return self.b.reshape(x, shape=[] if x.size == 1 and self.random.random() < 0.3 else shape)

    def unary(self, x):
        return self.b.apply(self.pick(["neg", "tanh", "abs", "gelu"]), x)

    def binary(self, x):
        shape = [self.pick([1, 1, 1, 2]) if size == 1 else self.pick([size, size, 1]) for size in x.shape]
        other = self.operand(self.pick([shape, shape, shape[1:], shape[2:], [1, *shape][-6:]]))
        first, second = self.pick([(x, other), (other, x)])
        if self.random.random() < 0.2:
            return self.b.where(self.b.less(first, 0.1), second, first)
        return self.b.apply(self.pick(["add", "sub", "mul", "maximum"]), first, second)

    def reduce(self, x):
        op = self.pick(["reduce_sum", "reduce_mean", "reduce_max"])
        return self.b.apply(op, x, axes=[axis for axis in range(x.ndim) if self.random.random() < 0.3])

    def pad(self, x):
        pads = [self.pick([(0, 0), (0, 0), (1, 0), (1, 2)]) for _ in x.shape]
        return self.b.pad(x, pads=pads, value=self.pick([0, 0, 2]))

    def slice(self, x):
        starts, steps = (
            [self.random.integers(n) for n in x.shape],
            [self.pick([1, 1, -1, 2]) for _ in x.shape],
        )
        shape = [len(range(n)[start::step]) for n, start, step in zip(x.shape, starts, steps, strict=True)]
        return self.b.slice(x, starts=starts, steps=steps, shape=shape)

    def broadcast(self, x):
        shape = [self.pick([1, 3]) if size == 1 else size for size in x.shape]
        return self.b.broadcast(x, shape=self.pick([[], [], [1], [2]]) + shape)

    def along_an_axis(self, x):
        if not x.ndim:
            return None
        b, axis = self.b, self.random.integers(x.ndim)
        size, kind = x.shape[axis], self.random.integers(7)
        if kind == 0:
            return b.apply(self.pick(["softmax", "cumsum"]), x, axis=axis)
        if kind == 1:
            return b.gather(
                x, self.random.integers(size, size=self.pick([(), (2,), (1,), (2, 1)])), axis=axis
            )
        if kind == 2:
            return b.batch_norm(x, *self.random.uniform(0.5, 2, (4, size)), axis=axis)
        if kind == 3:
            quantization = armpy.Quantization(self.random.uniform(0.01, 0.1, size), axis=axis - x.ndim)
            return b.cast(
                b.dequantize(b.quantize(x, dtype=np.int8, quantization=quantization)), dtype=x.dtype
            )
        other = self.operand([*x.shape[:axis], self.pick([1, 2, size]), *x.shape[axis + 1 :]])
        return b.concat(*self.pick([(x, other), (other, x, other), (x,)]), axis=axis)

    def matmul(self, x):
        if x.ndim < 2:
            return None
        return self.b.matmul(x, self.operand([*self.pick([(), x.shape[:-2]]), x.shape[-1], *self.shape(1)]))

    def convolution(self, x):
        if x.ndim != 4:
            return None
        (outputs,), size = self.shape(1), self.pick([1, 3])
        weights, bias = self.operand([outputs, x.shape[1], size, size]), self.operand([outputs])
        y = self.b.conv2d(x, weights, self.pick([bias, None]), layout="NCHW", pads=[(size // 2,) * 2] * 2)
        return self.pick([y, self.b.batch_norm(y, *self.random.uniform(0.5, 2, (4, outputs)), axis=1)])


STEPS = [
    *[RandomGraph.transpose] * 5,
    *[RandomGraph.reshape, RandomGraph.binary, RandomGraph.along_an_axis] * 3,
    *[RandomGraph.convolution] * 2,
    RandomGraph.unary,
    RandomGraph.reduce,
    RandomGraph.pad,
    RandomGraph.slice,
    RandomGraph.broadcast,
    RandomGraph.matmul,
]

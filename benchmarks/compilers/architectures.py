"""Well-known networks as graphs with random weights. Unlike those of networks.py they need no PyTorch."""

import os
from pathlib import Path

import numpy as np

import armpy_core as armpy

_GENERATOR = np.random.default_rng(0)


def _random(*shape, summed=100):
    return _GENERATOR.standard_normal(shape, np.float32) / np.float32(summed**0.5)


def _convolution(b, x, outputs, size=1, stride=1, groups=1):
    channels, pads = x.shape[3] // groups, ((size // 2,) * 2,) * 2
    weights = _random(outputs, size, size, channels, summed=size * size * channels)
    return b.conv2d(x, weights, _random(outputs), strides=(stride, stride), pads=pads, groups=groups)


def _linear(b, x, outputs):
    return b.add(b.matmul(x, _random(x.shape[-1], outputs, summed=x.shape[-1])), _random(outputs))


def _classes(b, x):
    return b.build({"y": _linear(b, b.reshape(b.reduce_mean(x, axes=(1, 2)), shape=x.shape[::3]), 1000)})


def resnet50(batch=1):
    b = armpy.GraphBuilder()
    x = b.maximum(_convolution(b, b.input("x", (batch, 224, 224, 3)), 64, 7, 2), 0)
    x = b.max_pool2d(x, window=(3, 3), strides=(2, 2), pads=((1, 1), (1, 1)))
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if width > 64 and not block else 1
            y = b.maximum(_convolution(b, b.maximum(_convolution(b, x, width), 0), width, 3, stride), 0)
            shortcut = x if block else _convolution(b, x, 4 * width, 1, stride)
            x = b.maximum(b.add(_convolution(b, y, 4 * width), shortcut), 0)
    return _classes(b, x)


def mobilenet_v2():
    b = armpy.GraphBuilder()

    def clipped(*arguments):
        return b.minimum(b.maximum(_convolution(b, *arguments), 0), 6)

    x = clipped(b.input("x", (1, 224, 224, 3)), 32, 3, 2)
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for width, blocks, stride in stages:
        for block in range(blocks):
            y = x if width == 16 else clipped(x, 6 * x.shape[3])
            y = _convolution(b, clipped(y, y.shape[3], 3, 1 if block else stride, y.shape[3]), width)
            x = b.add(x, y) if block else y
    return _classes(b, clipped(x, 1280))


def minilm():
    b = armpy.GraphBuilder()

    def normalized(x):
        return b.add(b.mul(b.layer_norm(x, epsilon=1e-12), 1 + _random(384)), _random(384))

    def heads(x):
        return b.transpose(b.reshape(_linear(b, x, 384), shape=(1, 128, 12, 32)), perm=(0, 2, 1, 3))

    x = normalized(b.gather(_random(1000, 384), b.input("ids", (1, 128), np.int64), axis=0))
    mask = b.input("mask", (1, 1, 1, 128))
    for _ in range(6):
        y = b.attention(heads(x), heads(x), heads(x), mask, scale=32**-0.5)
        y = b.reshape(b.transpose(y, perm=(0, 2, 1, 3)), shape=x.shape)
        x = normalized(b.add(x, _linear(b, y, 384)))
        x = normalized(b.add(x, _linear(b, b.gelu(_linear(b, x, 1536)), 384)))
    return b.build({"y": x})


def mobilenet_int8():
    return Path(os.environ["ARMPY_TEST_MODELS"], "tf2_mobilenet_v2_1.0_224_ptq.tflite")


MODELS = {"minilm": minilm, "resnet50": resnet50, "mobilenet": mobilenet_v2, "mobilenet-int8": mobilenet_int8}

"""Exports PyTorch's modules, and checks what armpy makes of them. Import it after `importorskip("torch")`."""

import warnings

import torch
from onnx_reader.oracle import assert_close, session

import armpy_core as armpy
from armpy_core import tools


class Calling(torch.nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, *inputs):
        return self.function(*inputs)


def export(module, feeds, exporter, path, **options):
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), inputs, path, input_names=[*feeds], dynamo=exporter == "dynamo", **options
        )
    return path


def checked(path, feeds, backend="ref"):
    """The inspection of a model whose results are ONNX Runtime's."""
    with armpy.load(path, [backend]) as net:
        feeds = {name: feeds[name] for name in net.inputs}
        assert_close(net.run(feeds).values(), session(path).run(None, feeds), 1e-4)
        return tools.inspect(net, feeds)


def assert_recovered(path, feeds, count=1, left=0):
    """`left` counts the softmaxes that are no part of an attention."""
    ops = [workload.op for workload in checked(path, feeds).workloads]
    assert (sum("attention" in op for op in ops), ops.count("softmax")) == (count, left), ops
    return ops

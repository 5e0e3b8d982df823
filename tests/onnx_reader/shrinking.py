"""Cuts a failing ONNX graph down to the few nodes that still fail."""

import onnx
from onnx import numpy_helper
from onnx_reader.oracle import model_of, session


def shrink(model, feeds, fails):
    """A smaller model and its feeds, for which `fails(model, feeds)` is still true.

    A node that is cut out becomes an input, which is fed what ONNX Runtime computed for it.
    """
    nodes, outputs = list(model.graph.node), [y.name for y in model.graph.output]
    constants = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    opset, names = model.opset_import[0].version, [name for node in nodes for name in node.output]
    computed = session(model_of(nodes, feeds, names, constants, opset)).run(None, feeds)
    values = feeds | dict(zip(names, computed, strict=True))

    def built(nodes, outputs):
        made = {name for node in nodes for name in node.output}
        read = dict.fromkeys(name for node in nodes for name in node.input if name and name not in made)
        fed = {name: values[name] for name in read if name not in constants}
        stored = {name: constants[name] for name in read if name in constants}
        return model_of(nodes, fed, outputs, stored, opset), fed

    while smaller := next((each for each in _smaller(nodes, outputs) if fails(*built(*each))), None):
        nodes, outputs = smaller
    return built(nodes, outputs)


def described(model, feeds):
    small = [f"{name} = {array.tolist()}" for name, array in feeds.items() if array.size <= 64]
    return "\n".join([onnx.printer.to_text(model.graph), *small])


def _smaller(nodes, outputs):
    """Nodes and outputs with one thing less: first all that follows a node, then an output, then a node."""
    for node in nodes:
        if outputs != node.output[:1]:
            yield _needed(nodes, node.output[:1])
    for name in outputs if len(outputs) > 1 else ():
        yield _needed(nodes, [other for other in outputs if other != name])
    for node in reversed(nodes):
        if set(outputs).isdisjoint(node.output):
            yield _needed([other for other in nodes if other is not node], outputs)


def _needed(nodes, outputs):
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1], list(outputs)

"""The operators of resource variables, which make sense only together."""

import numpy as np
import tflite
from tflite_reader.writer import Graph, Op, Spec, Table, const, fed


def resource():
    return Spec("uint8", fields={"Type": tflite.TensorType.RESOURCE})


def handle(name):
    return Op("VAR_HANDLE", [], [resource()], Table("VarHandleOptions", Container="", SharedName=name))


def read(variable, result):
    return Op("READ_VARIABLE", variable.outputs, [result])


def assign(variable, value):
    return Op("ASSIGN_VARIABLE", [*variable.outputs, value], [])


def call_once(**values):
    handles = [handle(name) for name in values]
    setup = Graph([], [*handles, *map(assign, handles, values.values())], [])
    return Op("CALL_ONCE", [], [], Table("CallOnceOptions", InitSubgraphIndex=setup))


def accumulator():
    """Adds its input to a variable, and gives what it then reads there."""
    total, old, new = handle("total"), Spec("float32", (3,)), Spec("float32", (3,))
    return [
        call_once(total=const([10, 20, 30], np.float32)),
        total,
        read(total, old),
        Op("ADD", [old, fed(np.zeros(3), np.float32)], [new], Table("AddOptions")),
        assign(total, new),
        read(total, Spec("float32", (3,))),
    ]

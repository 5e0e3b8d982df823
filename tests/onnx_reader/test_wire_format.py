"""Our decoder reads what the onnx package reads, however a model is encoded."""

import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper
from onnx_reader.oracle import parsed
from onnx_reader.wire_writer import Encoder

import armpy_core as armpy
from armpy_core.graph import Tensor
from armpy_core.readers.onnx.file.decode import decode_model
from armpy_core.readers.onnx.file.definitions import Attribute, GraphDef
from armpy_core.readers.onnx.file.tensors import Foreign
from armpy_core.readers.storage import BytesStorage


def random_tensor(rng, name):
    dtype = np.dtype(rng.choice(["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]))
    shape = [rng.randrange(1, 4) for _ in range(rng.randrange(4))]
    bits = np.frombuffer(rng.randbytes(dtype.itemsize * int(np.prod(shape))), f"i{dtype.itemsize}")
    values = (bits % 1000 / 8 - 60).astype(dtype) if dtype.kind == "f" else bits.astype(dtype)
    raw = rng.random() < 0.3
    code = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor(name, code, shape, values.tobytes() if raw else values, raw)


def random_model(rng):
    """It uses every field that armpy reads. It need not make sense."""
    model = parsed("""g (float[2, n, ?] x, bool c, seq(float) s, float[] unranked) => (int64[3] y) {
        y = If <then_branch = a () => (float[1] t) { t = Neg(x) }, else_branch = b () => (x) {}> (c)
    }
    <domain: "local", opset_import: ["": 21]>
    F <alpha: float = 0.125> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""")
    numbers = [rng.choice([0, 1, -1, 300, -(2**63), 2**63 - 1]) for _ in range(6)]
    sparse = helper.make_sparse_tensor(
        helper.make_tensor("sparse", TensorProto.FLOAT, [2], [7, 8]),
        helper.make_tensor("", TensorProto.INT64, [2], [1, 5]),
        [2, 3],
    )
    attributes = {
        "i": numbers[0],
        "ints": numbers,
        "f": 0.5,
        "floats": [rng.randrange(9) / 4 for _ in numbers],
    }
    attributes |= {"s": "é", "strings": ["a", "", "b"], "t": random_tensor(rng, "t"), "sparse": sparse}
    model.graph.node.append(
        helper.make_node("F", ["x", "", "c"], ["u", "v"], "name", domain="local", overload="o", **attributes)
    )
    model.graph.initializer.extend(random_tensor(rng, f"w{i}") for i in range(4))
    model.graph.initializer[0].data_location = TensorProto.DEFAULT
    model.graph.sparse_initializer.append(sparse)
    model.model_version, model.producer_name, model.doc_string = numbers[1], "producer", "text"
    helper.set_model_props(model, {"key": "value", "other": ""})
    return model


def plain_array(array):
    return array.dtype, array.shape, array.tobytes()


def our_value(value):
    if isinstance(value, Attribute):
        return value.reference or our_value(value.value)
    if isinstance(value, Tensor):
        return plain_array(value.value)
    return our_graph(value) if isinstance(value, GraphDef) else value


def identity_of(node):
    return node.name, node.domain, node.op_type, node.overload


def our_nodes(nodes):
    return [
        (identity_of(n), n.inputs, n.outputs, {name: our_value(a) for name, a in n.attributes.items()})
        for n in nodes
    ]


def our_graph(graph):
    values = [
        (x.name, "foreign" if isinstance(x.dtype, Foreign) else str(x.dtype), x.shape)
        for x in graph.inputs + graph.outputs
    ]
    return our_nodes(graph.nodes), values, {name: our_value(x) for name, x in graph.initializers.items()}


def their_value(value):
    if isinstance(value, onnx.AttributeProto):
        return value.ref_attr_name or their_value(helper.get_attribute_value(value))
    if isinstance(value, onnx.SparseTensorProto):
        dense = np.zeros(value.dims, np.float32)
        dense.flat[numpy_helper.to_array(value.indices)] = numpy_helper.to_array(value.values)
        return plain_array(dense)
    if isinstance(value, TensorProto):
        return plain_array(numpy_helper.to_array(value))
    if isinstance(value, onnx.GraphProto):
        return their_graph(value)
    if isinstance(value, list):
        return tuple(map(their_value, value))
    return value.decode() if isinstance(value, bytes) else value


def their_nodes(nodes):
    return [
        (identity_of(n), tuple(n.input), tuple(n.output), {a.name: their_value(a) for a in n.attribute})
        for n in nodes
    ]


def their_declaration(value):
    if value.type.WhichOneof("value") not in ("tensor_type", None):
        return value.name, "foreign", None
    tensor = value.type.tensor_type
    sizes = tuple(size.dim_value or size.dim_param or None for size in tensor.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    return value.name, str(dtype), sizes if tensor.HasField("shape") else None


def their_graph(graph):
    weights = {x.name: their_value(x) for x in graph.initializer}
    weights |= {x.values.name: their_value(x) for x in graph.sparse_initializer}
    return their_nodes(graph.node), [*map(their_declaration, [*graph.input, *graph.output])], weights


@pytest.mark.parametrize("seed", range(5))
def test_every_legal_encoding_is_read_as_the_onnx_package_reads_it(seed):
    rng = random.Random(seed)
    for _ in range(30):
        written = random_model(rng)
        data = Encoder(rng).message(written)
        ours, theirs = decode_model(BytesStorage(data)), onnx.ModelProto.FromString(data)
        assert our_graph(ours.graph) == their_graph(theirs.graph) == their_graph(written.graph)
        assert ours.opsets == {opset.domain: opset.version for opset in theirs.opset_import}
        assert ours.metadata == {entry.key: entry.value for entry in theirs.metadata_props}
        for name in ("ir_version", "producer_name", "model_version", "doc_string"):
            assert getattr(ours.header, name) == getattr(theirs, name)
        function, (expected,) = ours.functions["local", "F", ""], theirs.functions
        assert our_nodes(function.nodes) == their_nodes(expected.node)
        assert our_value(function.defaults["alpha"]) == their_value(expected.attribute_proto[0])


@pytest.mark.parametrize(
    "tensor",
    [
        pytest.param(b"\x00\x00", id="field 0"),
        pytest.param(b"\x7e", id="wire type 6"),
        pytest.param(b"\x7b", id="an open group"),
        pytest.param(b"\x7b\x74", id="a group that another closes"),
        pytest.param(b"\x3a\x01\x80\x3a\x01\x01", id="an integer split between packed runs"),
        pytest.param(b"\x22\x02\0\0\x22\x02\0\0", id="a float split between packed runs"),
        pytest.param(b"\x3a\x0b" + b"\x80" * 10 + b"\x01", id="an integer of eleven bytes"),
    ],
)
def test_an_illegal_encoding_is_refused_as_the_onnx_package_refuses_it(tensor):
    tensor = b"\x10\x07" + tensor
    graph = bytes([0x2A, len(tensor), *tensor])
    data = parsed("g (float x) => (y) { y = Neg(x) }").SerializeToString() + bytes([0x3A, len(graph), *graph])
    with pytest.raises(DecodeError):
        onnx.ModelProto.FromString(data)
    with pytest.raises(armpy.ModelError, match="damaged"):
        armpy.load(data, backends=["ref"])

"""Each script runs against ONNX Runtime and against armpy, and must see the same."""

import queue
import wave

import numpy as np
import onnx
import onnxruntime
import pytest
from compat.same import assert_same, error_of
from onnx_reader.oracle import noise, parsed
from onnxruntime.capi import onnxruntime_pybind11_state
from tools import tiny

import armpy_core as armpy
import armpy_core.compat.onnxruntime as ours
from armpy_core.compat import _ort_backend, _ort_errors

PROVIDERS = {onnxruntime: ["CPUExecutionProvider"], ours: ["ref", "CPUExecutionProvider"]}
ERRORS = {onnxruntime: onnxruntime_pybind11_state, ours: _ort_errors}
X = noise(2, 3)

pytestmark = pytest.mark.filterwarnings("ignore:backend 'ref' may use more threads")


def two_outputs():
    model = tiny.with_weights(
        "sums (float[batch, 3] x, float[3] bias) => (float[batch, 3] y, int64[?, 1] best) {"
        "y = Add(x, bias)  best = ArgMax<axis = 1>(y) }",
        bias=np.float32([1, 2, 3]),
    )
    model.graph.output[1].type.tensor_type.shape.dim[0].dim_param = "batch"
    model.producer_name, model.domain, model.model_version, model.doc_string = (
        "maker",
        "org.example",
        7,
        "Adds.",
    )
    onnx.helper.set_model_props(model, {"classes": "a,b,c"})
    return model.SerializeToString()


def session_of(ort, model=None):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(model or two_outputs(), sess_options=options, providers=PROVIDERS[ort])


def describing(ort, model=None):
    session = session_of(ort, model)
    for arguments in (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()):
        yield [(each.name, each.type, each.shape) for each in arguments]
    meta = session.get_modelmeta()
    yield meta.producer_name, meta.domain, meta.version, meta.description
    yield meta.graph_name, meta.graph_description, meta.custom_metadata_map
    yield "CPUExecutionProvider" in ort.get_available_providers(), ort.get_device()


def running(ort):
    session = session_of(ort)
    yield session.run(None, {"x": X})
    yield session.run([], {"x": X[:1]}, ort.RunOptions())
    yield session.run(["best", "y"], {"x": X, "bias": X[0]})
    yield session.run(output_names=["y"], input_feed={"x": [[1, 2, 3]]})
    yield session.run(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(np.asfortranarray(X).copy())})
    (y,) = session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    yield y.numpy(), y.shape(), y.data_type(), y.device_name(), y.is_tensor()
    yield error_of(session.run, None, {}, kind=ValueError)
    for names, feed in [(["z"], {"x": X}), (None, {"x": X.T}), (None, {"x": X.astype(float)})]:
        yield error_of(session.run, names, feed)
    session.set_providers(PROVIDERS[ort])
    yield session.run(None, {"x": X})


def binding_arrays(ort):
    session = session_of(ort)
    io = session.io_binding()
    io.bind_output("best")
    io.bind_output("y")
    for x in (X, X + 1, X + 2, noise(5, 3)):
        io.bind_cpu_input("x", x)
        io.clear_binding_outputs()
        io.bind_output("best")
        io.bind_output("y")
        session.run_with_iobinding(io)
        yield io.copy_outputs_to_cpu()
        yield [value.numpy().copy() for value in io.get_outputs()]


def binding_values(ort):
    session, x = session_of(ort), ort.OrtValue.ortvalue_from_numpy(X.copy())
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    io = session.io_binding()
    io.bind_ortvalue_input("x", x)
    io.bind_ortvalue_output("y", y)
    for _ in range(2):
        io.synchronize_inputs()
        session.run_with_iobinding(io)
        io.synchronize_outputs()
        yield y.numpy().copy()
        x.update_inplace(X * 2)


def binding_pointers(ort):
    session, x, y = session_of(ort), X.copy(), np.zeros_like(X)
    io = session.io_binding()
    io.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    io.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(io)
        yield y.copy()
        x += 1
    io.bind_cpu_input("x", X[:1])
    yield error_of(session.run_with_iobinding, io)


def binding_shapes_that_depend_on_data(ort):
    session = session_of(ort, tiny.data_dependent().SerializeToString())
    io = session.io_binding()
    io.bind_cpu_input("x", np.float32([1, 0, 2]))
    io.bind_output("y")
    session.run_with_iobinding(io)
    yield io.copy_outputs_to_cpu()


def running_in_the_background(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(two_outputs(), options, PROVIDERS[ort])
    for x in (X, X.T.copy()):
        feeds = {"x": x}
        session.run_async(["y"], feeds, lambda *answer: answers.put(answer), "mine")
        results, data, problem = answers.get(timeout=60)
        yield results, data, bool(problem)
    yield error_of(session.run_async, None, {}, print, None, kind=ValueError)


def catching_errors(ort):
    errors, session = ERRORS[ort], session_of(ort)
    unknown = parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    unknown.graph.node[0].domain = unknown.opset_import.add(domain="org.example", version=1).domain
    stopping = ort.RunOptions()
    stopping.terminate = True
    for kind, function, *arguments in [
        (errors.NoSuchFile, session_of, ort, "absent.onnx"),
        (errors.InvalidProtobuf, session_of, ort, b"no model"),
        (errors.Fail, session_of, ort, unknown.SerializeToString()),
        (errors.InvalidArgument, session.run, ["z"], {"x": X}),
        (errors.InvalidArgument, session.run, None, {"x": X.astype(float)}),
        (errors.Fail, session.run, None, {"x": X}, stopping),
        (RuntimeError, stopping.get_run_config_entry, "absent"),
    ]:
        yield error_of(function, *arguments, kind=kind).__name__


def setting_options(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    ort.disable_telemetry_events()
    session = ort.InferenceSession(two_outputs(), options, PROVIDERS[ort], enable_fallback=0)
    session.disable_fallback()
    yield [each.shape for each in (*session.get_inputs(), *session.get_outputs())], session.end_profiling()
    yield session.run(None, {"x": X}), error_of(session.run, None, {"x": X[:1]})


def passing_values_on(ort):
    x = X.copy()
    value = ort.OrtValue.from_dlpack(x)
    value.update_inplace(ort.OrtValue.ortvalue_from_numpy(X + 1))
    yield x, np.asarray(value), value.element_type(), value.tensor_size_in_bytes(), value.has_value()
    yield ort.OrtValue.ortvalue_from_numpy_with_onnx_type(X, onnx.TensorProto.INT32).numpy().tolist()


@pytest.mark.parametrize(
    "script",
    [
        running_in_the_background,
        catching_errors,
        setting_options,
        passing_values_on,
        describing,
        running,
        binding_arrays,
        binding_values,
        binding_pointers,
        binding_shapes_that_depend_on_data,
    ],
)
def test_a_script_sees_the_same(script):
    assert_same([*script(ours)], [*script(onnxruntime)])


@pytest.mark.parametrize("name", ["mnist.onnx", "silero_vad.onnx", "yunet_n_dynamic.onnx"])
def test_real_models_are_described_alike(models, name):
    assert_same([*describing(ours, models / name)], [*describing(onnxruntime, models / name)])


def test_a_voice_detector_streams_alike(models):
    with wave.open(str(models / "inputs/yes_1000ms.wav")) as file:
        samples = np.frombuffer(file.readframes(576 * 20), np.int16).astype(np.float32) / 32768

    def script(ort):
        session, state = session_of(ort, models / "silero_vad.onnx"), np.zeros((2, 1, 128), np.float32)
        for chunk in samples.reshape(-1, 1, 576):
            speech, state = session.run(None, {"input": chunk, "state": state, "sr": np.array(16000)})
            yield speech

    assert_same(np.array([*script(ours)]), np.array([*script(onnxruntime)]))


def test_the_backend_module_gives_the_same():
    from onnxruntime import backend

    mine, theirs = (session_of(ort) for ort in (ours, onnxruntime))
    assert_same(_ort_backend.run(mine, X), backend.run(theirs, X))


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_originals_defaults(kind):
    defaults = {name: x for name, x in vars(getattr(ours, kind)()).items() if not name.startswith("_")}
    original = getattr(onnxruntime, kind)()
    theirs = {name: getattr(original, name) for name in defaults}
    assert defaults == {name: getattr(x, "value", x) for name, x in theirs.items()}


def test_a_limit_on_threads_reaches_the_backends():
    assert session_of(ours).get_provider_options() == {"ref": {"thread_limit": 1}}


def test_providers_are_backends(backend):
    model = parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    session = ours.InferenceSession(model, providers=[("ref:first", {"decline": ["neg"]}), backend])
    assert session.get_provider_options() == {"ref:first": {"decline": ["neg"]}, backend: {}}
    with pytest.raises(armpy.BackendError, match="no backend 'npu'"):
        session.set_providers(["npu"])
    assert session.run(None, {"x": [1, 2]})[0].tolist() == [-1, -2]
    session.set_providers(["CUDAExecutionProvider", "CPUExecutionProvider"], [{"device_id": 0}, {}])
    assert session.get_providers() == ours.get_available_providers()[:-1]


def test_what_cannot_be_honoured_is_said():
    options = ours.SessionOptions()
    options.enable_profiling = True
    with pytest.warns(UserWarning, match="armpy profile"):
        io = ours.InferenceSession(two_outputs(), options, ["ref"]).io_binding()
    with pytest.raises(armpy.UnsupportedError, match="no weights from session options"):
        options.add_initializer("bias", ours.OrtValue.ortvalue_from_numpy(X[0]))
    with pytest.raises(armpy.InputError, match="not 'cuda'"):
        io.bind_output("y", "cuda")
    with pytest.raises(armpy.InputError, match="no input 'z'"):
        io.bind_cpu_input("z", X)

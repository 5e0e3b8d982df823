import numpy as np

import armpy_core.compat.onnxruntime as ort  # was: import onnxruntime as ort

session = ort.InferenceSession("mnist.onnx", providers=["CPUExecutionProvider"])
(image,) = session.get_inputs()
(scores,) = session.run(None, {image.name: np.zeros(image.shape, np.float32)})
print(session.get_providers())  # ['cl', 'ref']

from armpy_core.compat.litert import Interpreter  # was: from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(model_path="vww_96_int8.tflite", backends=["ref"])  # backends is optional
interpreter.allocate_tensors()
(source,), (target,) = interpreter.get_input_details(), interpreter.get_output_details()
interpreter.set_tensor(source["index"], np.zeros(source["shape"], source["dtype"]))
interpreter.invoke()
assert interpreter.get_tensor(target["index"]).shape == (1, 2)

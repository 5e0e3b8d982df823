import numpy as np

import armpy_core as armpy

net = armpy.load("silero_vad.onnx")
with net.stream({"state": "stateN"}) as stream:  # each state input, and the output that feeds it
    for frame in np.zeros((3, 1, 576), np.float32):
        speech = stream.run({"input": frame, "sr": np.array(16000)})["output"]
    kept = stream.state  # copies, on the host
    stream.reset()  # from zeros again
    stream.reset(kept)  # or from where it was

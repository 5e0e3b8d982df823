"""A language model as the builder of onnxruntime-genai writes it, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from huggingface_hub import snapshot_download
from onnx_reader.oracle import assert_close, session

import armpy_core as armpy

pytestmark = pytest.mark.sweep

# "What is the capital of France?", in the chat template.
PROMPT = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    pytest.importorskip("onnxruntime_genai")
    source = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]
    )
    folder = tmp_path_factory.mktemp("smollm2")
    places = ["-i", source, "-o", folder, "-c", folder / "cache"]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], check=True)
    return folder / "model.onnx"


def in_floats(path):
    """The model without its leave to round the activations to 8 bits."""
    model = onnx.load(path)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    return model


def greedy_logits(step, inputs):
    ids, length, found = np.array([PROMPT]), 0, []
    past = {name: np.zeros((1, 3, 0, 64), np.float32) for name in inputs if name.startswith("past")}
    for _ in range(32):
        length += ids.size
        results = step({"input_ids": ids, "attention_mask": np.ones((1, length), np.int64), **past})
        past = {name: results[name.replace("past_key_values", "present")] for name in past}
        found.append(results["logits"][0, -1])
        ids = found[-1].argmax().reshape(1, 1)
    return np.array(found)


@pytest.mark.rotating(2)
def test_four_bit_smollm2_gives_the_same_32_tokens(smollm2, backend):
    oracle = session(in_floats(smollm2))
    names = [output.name for output in oracle.get_outputs()]
    with armpy.load(smollm2, backends=[backend]) as net:
        ours = greedy_logits(net.run, net.inputs)
        theirs = greedy_logits(
            lambda feeds: dict(zip(names, oracle.run(None, feeds), strict=True)), net.inputs
        )
    assert ours.argmax(1).tolist() == theirs.argmax(1).tolist()
    assert_close([ours], [theirs], 1e-4)

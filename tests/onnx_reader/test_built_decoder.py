"""A language model as the builder of onnxruntime-genai writes it, against ONNX Runtime."""

import re
import subprocess
import sys
from pathlib import Path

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


def greedy_logits(step):
    ids, length, found = np.array([PROMPT]), 0, []
    for _ in range(32):
        length += ids.size
        found.append(step({"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)})[0, -1])
        ids = found[-1].argmax().reshape(1, 1)
    return np.array(found)


def ours_and_theirs(model, backend):
    oracle = session(model)
    with armpy.load(model, backends=[backend]) as net:
        state = {x: x.replace("past_key_values", "present") for x in net.inputs if x.startswith("past")}
        past = {name: np.zeros((1, 3, 0, 64), net.inputs[name].dtype) for name in state}
        with net.stream(state) as stream:
            ours = greedy_logits(lambda feeds: stream.run(feeds)["logits"])

    def step(feeds):
        logits, *present = oracle.run(["logits", *state.values()], feeds | past)
        past.update(zip(state, present, strict=True))
        return logits

    return ours, greedy_logits(step)


@pytest.mark.rotating(2)
def test_four_bit_smollm2_gives_the_same_32_tokens(smollm2, backend):
    ours, theirs = ours_and_theirs(in_floats(smollm2), backend)
    assert ours.argmax(1).tolist() == theirs.argmax(1).tolist()
    assert_close([ours], [theirs], 1e-4)


def test_the_example_chats(smollm2):
    """With the file as it was built, so activations may have 8 bits."""
    example = Path(__file__).parents[2] / "examples" / "chat.py"
    questions = "What is the capital of France?\nAnd of Italy?\n"
    command = [sys.executable, example, smollm2.parent, "--tokens", "12"]
    printed = subprocess.check_output(command, input=questions, text=True, stderr=subprocess.STDOUT)
    assert re.search(r"The capital of France is Paris.*\d+ a second.*Rome", printed, re.DOTALL)

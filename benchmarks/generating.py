"""Times a language model's prompt and tokens, beside ONNX Runtime on a CPU and llama.cpp on a GPU.

python benchmarks/generating.py [135m] [1b]

The weights are random and of 4 bits, and all compute only the last position's logits. llama.cpp takes part if
llama-bench is on the path and the package gguf is installed.
"""

import json
import multiprocessing
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import peers
from decoders import BLOCK, SHAPES, Shape, decoder, feedback
from measuring import relative_error

import armpy_core as armpy

PROMPT, SHORT_PROMPT, TOKENS, LONG_TEXT, ROUNDS = 512, 16, 64, 2000, 3
MOST_SECONDS_FOR_LONG_TEXT = 40
MOST_ERROR = 0.1  # Both may round activations to 8 bits, which thirty random layers amplify.

# Takes the number of tokens so far and of new ones, and gives the logits.
Step = Callable[[int, int], np.ndarray]


def feeds(earlier: int, new: int) -> peers.Feeds:
    ids = np.arange(earlier, earlier + new)[None] * 7 % 1000
    return {"input_ids": ids, "attention_mask": np.ones((1, earlier + new), np.int64)}


def ours(net: armpy.Network, shape: Shape) -> Step:
    stream = net.stream(feedback(shape))

    def step(earlier: int, new: int) -> np.ndarray:
        if not earlier:
            stream.reset()
        return stream.run(feeds(earlier, new))["logits"]

    return step


def onnxruntime(path: Path, shape: Shape) -> Step:
    """With one buffer for a cache's past and present, as onnxruntime-genai has it."""
    session = peers.onnxruntime_session(path)
    binding, size = session.io_binding(), (1, shape.kv_heads, PROMPT, shape.width // shape.heads)
    caches = {names: np.zeros(size, np.float32) for names in feedback(shape).items()}
    logits = np.empty((1, 1, shape.vocabulary), np.float32)
    binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
    for (past, present), cache in caches.items():
        binding.bind_input(past, "cpu", 0, np.float32, size, cache.ctypes.data)
        binding.bind_output(present, "cpu", 0, np.float32, size, cache.ctypes.data)

    def step(earlier: int, new: int, _kept_alive: object = caches) -> np.ndarray:
        given = feeds(earlier, new)
        for name, x in given.items():
            binding.bind_cpu_input(name, x)
        session.run_with_iobinding(binding)
        return logits.copy()

    return step


def llama_cpp(folder: Path, shape: Shape) -> tuple[str, float, float]:
    """Its name and device, and its seconds for the prompt and for a token."""
    import gguf

    writer, random = gguf.GGUFWriter(path := folder / "model.gguf", "llama"), np.random.default_rng(0)
    width, hidden, depth = shape.width, shape.hidden, shape.width // shape.heads
    writer.add_context_length(shape.positions)
    writer.add_embedding_length(width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(depth)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("no_vocab")
    layer = dict.fromkeys(("attn_k", "attn_v"), (shape.kv_heads * depth, width))
    layer |= dict.fromkeys(("attn_q", "attn_output"), (width, width))
    layer |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    matrices = {f"blk.{i}.{name}": size for i in range(shape.layers) for name, size in layer.items()}
    for name, (rows, inner) in {"token_embd": (shape.vocabulary, width), **matrices}.items():
        # A block of Q4_0 is a float16 scale, and then its steps.
        blocks = random.integers(0, 256, (rows, inner // BLOCK, 2 + BLOCK // 2), np.uint8)
        blocks[..., :2] = np.float16([0.2 / inner**0.5]).view(np.uint8)
        writer.add_tensor(
            f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0
        )
    for name in ("output", *(f"blk.{i}.{part}" for i in range(shape.layers) for part in ("attn", "ffn"))):
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = [
        "-ngl",
        "99",
        "-fa",
        "1",
        "-p",
        str(PROMPT),
        "-n",
        str(TOKENS),
        "-r",
        str(ROUNDS),
        "-o",
        "json",
    ]
    prompt, tokens = json.loads(subprocess.check_output(["llama-bench", "-m", path, *options]))
    name = f"llama.cpp on {prompt['gpu_info'] or 'the CPU'}"
    return name, min(prompt["samples_ns"]) / 1e9, min(tokens["samples_ns"]) / 1e9 / TOKENS


def seconds(step: Step, earlier: int, new: int) -> float:
    start = time.perf_counter()
    step(earlier, new)
    return time.perf_counter() - start


def seconds_of_tokens(step: Step, count: int) -> list[float]:
    step(0, SHORT_PROMPT)
    return [seconds(step, SHORT_PROMPT + i, 1) for i in range(count)]


def one_round(step: Step) -> tuple[float, float]:
    time.sleep(0.2)  # The threads of the runtime before may still be spinning.
    return seconds(step, 0, PROMPT), statistics.mean(seconds_of_tokens(step, TOKENS))


def compare(path: Path, shape: Shape) -> None:
    compiled = []
    net = armpy.load(path, progress=lambda done, total: compiled.append(done))
    step, peer, device = ours(net, shape), onnxruntime(path, shape), next(iter(net.backends.values()))
    steps = [(0, SHORT_PROMPT), (SHORT_PROMPT, 1), (SHORT_PROMPT + 1, 1), (0, PROMPT)]
    error = max(relative_error(step(*each), peer(*each)) for each in steps)
    assert error < MOST_ERROR, f"the logits are off by {error:.2f}"
    print(f"  on {device}; logits differ from ONNX Runtime's by {error:.1e} of the largest")

    on_cpu = "(GPU" not in device
    rounds = [[one_round(each) for each in (step, peer)[: 1 + on_cpu]] for _ in range(ROUNDS)]
    (prompt, token), *others = np.min(rounds, axis=0)

    def show(name: str, its_prompt: float, its_token: float) -> None:
        ratios = f"; armpy takes {prompt / its_prompt:.2f} and {token / its_token:.2f} times that"
        times = f"{1e3 * its_prompt:.1f} ms for {PROMPT} tokens of prompt, {1e3 * its_token:.2f} ms a token"
        print(f"  {name}: {times}{ratios * (name != 'armpy')}", flush=True)

    show("armpy", prompt, token)
    if on_cpu:
        show("ONNX Runtime", *others[0])
    elif shutil.which("llama-bench"):
        show(*llama_cpp(path.parent, shape))

    if token * LONG_TEXT < MOST_SECONDS_FOR_LONG_TEXT:
        compiled.clear()
        times = np.array(seconds_of_tokens(step, LONG_TEXT))
        ratios = times[5:-5] / np.median(np.lib.stride_tricks.sliding_window_view(times, 11), axis=1)
        print(
            f"  over {LONG_TEXT} tokens: {len(compiled)} workloads made; "
            f"{1e3 * np.median(times[-50:]):.2f} ms a token at the end; "
            f"the worst step takes {ratios.max():.1f} times its neighbours,"
            f" and {(ratios > 3).sum()} take more than 3"
        )


def memory(path: Path, shape: Shape) -> None:
    with armpy.load(path) as net:
        seconds_of_tokens(ours(net, shape), 4)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    size = path.stat().st_size
    print(f"  peak host memory: {peak / 1e6:.0f} MB, {peak / size:.2f} times the file's {size / 1e6:.0f}")


def write(path: Path, shape: Shape) -> None:
    path.write_bytes(decoder(shape).SerializeToString())


def in_a_fresh_process(work: Callable[[], Any]) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(work).result()


if __name__ == "__main__":
    for name in sys.argv[1:] or SHAPES:
        print(name, flush=True)
        with TemporaryDirectory() as folder:
            for work in (write, compare, memory):
                in_a_fresh_process(partial(work, Path(folder, "model.onnx"), SHAPES[name]))

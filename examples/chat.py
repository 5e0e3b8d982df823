"""Chats with a language model, as the builder of onnxruntime-genai writes it.

python examples/chat.py [FOLDER] [--ask QUESTION]

Without a folder it builds SmolLM2 once, for which it needs onnxruntime-genai, torch and transformers.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from platformdirs import user_cache_path
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import armpy_core as armpy

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm2() -> Path:
    folder = user_cache_path("armpy-examples", ensure_exists=True) / "smollm2-135m-int4"
    if not folder.exists():
        from huggingface_hub import snapshot_download

        print(f"Fetching {REPOSITORY} (270 MB) and building {folder}, once", file=sys.stderr)
        source = snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors"])
        with TemporaryDirectory(dir=folder.parent) as work:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
            places = ["-i", source, "-o", f"{work}/built", "-c", f"{work}/cache"]
            done = subprocess.run(
                [*builder, *places, "--extra_options", "hf_token=false"], capture_output=True
            )
            if done.returncode:
                reason = done.stderr.decode(errors="replace")[-600:]
                sys.exit(
                    f"{reason}\nThe builder needs: pip install onnxruntime-genai onnx-ir torch transformers"
                )
            Path(work, "built").rename(folder)
    return folder


class Chat:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "genai_config.json").read_text("utf-8"))["model"]
        self.ends = np.ravel(config["eos_token_id"]).tolist()
        self.tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        self.special = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = jinja.from_string((folder / "chat_template.jinja").read_text("utf-8"))
        self.net = armpy.load(folder / config["decoder"]["filename"])
        pasts = [name for name in self.net.inputs if name.startswith("past_key_values")]
        self.stream = self.net.stream({name: name.replace("past_key_values", "present") for name in pasts})
        self.cached: list[int] = []
        # Compile now, or armpy's line of progress would be drawn over the start of the first answer.
        self.next_token([0] * 32)
        self.next_token([0])

    def next_token(self, new: list[int]) -> int:
        """Adds tokens to the cache, and gives the likeliest one after them."""
        total = len(self.cached) + len(new)
        inputs = {"input_ids": np.array([new]), "attention_mask": np.ones((1, total), np.int64)}
        if "position_ids" in self.net.inputs:
            inputs["position_ids"] = np.arange(len(self.cached), total)[None]
        logits = self.stream.run(inputs)["logits"]
        self.cached += new
        return int(logits[0, -1].argmax())

    def answer(self, messages: list[dict[str, str]], most_tokens: int) -> Iterator[str]:
        """The text of each token. What the cache holds of the conversation is not computed again."""
        text = self.template.render(self.special, messages=messages, add_generation_prompt=True)
        prompt = self.tokenizer.encode(text, add_special_tokens=False).ids
        pairs = zip(self.cached, prompt[:-1], strict=False)
        self.cached = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        if self.cached:
            self.stream.truncate(len(self.cached))
        else:
            self.stream.reset()
        new, decoder = prompt[len(self.cached) :], DecodeStream(skip_special_tokens=True)
        for _ in range(most_tokens):
            new = [self.next_token(new)]
            if new[0] in self.ends:
                return
            yield decoder.step(self.tokenizer, new[0]) or ""


def questions() -> Iterator[str]:
    try:
        while question := input("\n> ").strip():
            yield question
    except EOFError:
        return


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with a language model. An empty line ends it.")
    parser.add_argument("folder", nargs="?", type=Path, help="as the builder writes it; by default SmolLM2")
    parser.add_argument("--ask", metavar="QUESTION", help="answer this, and end")
    parser.add_argument("--tokens", type=int, default=400, metavar="N", help="the most in an answer")
    arguments = parser.parse_args()
    chat, messages = Chat(arguments.folder or smollm2()), []
    backend, device = next(iter(chat.net.backends.items()))
    for question in [arguments.ask] if arguments.ask else questions():
        messages.append({"role": "user", "content": question})
        pieces, times = [], []
        for piece in chat.answer(messages, arguments.tokens):
            print(piece, end="", flush=True)
            pieces.append(piece)
            times.append(time.perf_counter())
        messages.append({"role": "assistant", "content": "".join(pieces)})
        # The first token waits for the prompt.
        speed = f", {(len(times) - 1) / (times[-1] - times[0]):.0f} a second" if len(times) > 1 else ""
        print(f"\n\n[{len(times)} tokens{speed}, with {backend} on {device}]")


if __name__ == "__main__":
    try:
        main()
    except (OSError, armpy.ArmpyError) as error:
        sys.exit(f"\n{error}")
    except KeyboardInterrupt:
        sys.exit(130)

"""Ranks sentences by their similarity to a question, with MiniLM on the best device there is."""

import time
import warnings
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from tokenizers import Tokenizer

import armpy_core as armpy

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How can I make my neural network run faster?"
SENTENCES = [
    "The cat slept on the warm windowsill all afternoon.",
    "A graphics card speeds up deep learning inference.",
    "Knead the dough and let it rise for an hour.",
    "Quantizing a model makes it smaller and quicker.",
    "She runs faster than anyone else in her class.",
]
TIMED_RUNS = 5

console = Console(markup=False, emoji=False, highlight=False)


def tokenize(texts: list[str]) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }


def load_and_compile(path: str, tokens: dict[str, NDArray[np.int64]]) -> armpy.Network:
    columns = SpinnerColumn(), "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console) as display:
        task = display.add_task("Reading the model", total=None)

        def show(done: int, total: int) -> None:
            display.update(task, description="Compiling", completed=done, total=total)
            if done == total:
                # PoCL finishes compiling each kernel when it is first launched.
                display.add_task("First run", total=1)

        net = armpy.load(path, progress=show)
        net.run(tokens)
        display.advance(display.task_ids[-1])
    return net


def sentence_vectors(hidden: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    """The mean of each sentence's token vectors, scaled to length 1."""
    sums = (hidden * mask[:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    console.print(f"Fetching {REPOSITORY} from Hugging Face (90 MB, once)")
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokens = tokenize([QUESTION, *SENTENCES])

    with warnings.catch_warnings(record=True) as notes, load_and_compile(path, tokens) as net:
        start = time.perf_counter()
        for _ in range(TIMED_RUNS):
            hidden = net.run(tokens)["last_hidden_state"]
        milliseconds = (time.perf_counter() - start) / TIMED_RUNS * 1000
        backend, device = next(iter(net.backends.items()))

    question, *answers = sentence_vectors(hidden, tokens["attention_mask"])
    console.print(f"\n{QUESTION}", style="bold")
    for similarity, sentence in sorted(zip(np.dot(answers, question), SENTENCES, strict=True), reverse=True):
        console.print(f"  {similarity:5.2f}  {sentence}")
    batch, length = tokens["input_ids"].shape
    console.print(f"\nDevice: {device} (backend {backend})")
    console.print(f"Time:   {milliseconds:.1f} ms for {batch} sentences of {length} tokens")
    # Without an OpenCL driver, the warning says why and how to get one.
    for note in notes:
        console.print(f"\nNote: {note.message}", style="yellow")


if __name__ == "__main__":
    main()

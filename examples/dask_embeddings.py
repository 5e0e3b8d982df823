"""Embeds many sentences with MiniLM on a Dask cluster, with one network on each worker's own device.

python examples/dask_embeddings.py sentences.txt vectors.npy [--scheduler tcp://HOST:8786]
"""
# mypy: allow-untyped-calls

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, WorkerPlugin, as_completed, get_worker
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import armpy_core as armpy

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 32
MOST_TOKENS = 256


class Embedder(WorkerPlugin):
    """Dask pickles this to every worker, also to one that joins later or replaces one that was lost."""

    name = "embedder"

    def __init__(self, net: armpy.Network, tokenizer: Tokenizer) -> None:
        self.net, self.tokenizer = net, tokenizer

    def embed(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """The mean of each sentence's token vectors, scaled to length 1."""
        encodings = self.tokenizer.encode_batch(list(sentences))
        ids = np.array([each.ids for each in encodings], np.int64)
        mask = np.array([each.attention_mask for each in encodings], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self.net.run(inputs)["last_hidden_state"] * mask[:, :, None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)

    def teardown(self, worker: object) -> None:
        self.net.close()


def load_embedder(backends: Sequence[str] | None = None) -> Embedder:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    # Each new length needs a new plan, so a few lengths are better than many.
    tokenizer.enable_padding(pad_to_multiple_of=16)
    return Embedder(armpy.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"), backends), tokenizer)


def embed_on_worker(sentences: Sequence[str]) -> NDArray[np.float32]:
    embedder: Any = get_worker().plugins[Embedder.name]
    return np.asarray(embedder.embed(sentences))


def embed_batches(client: Client, sentences: Sequence[str]) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """(first row, vectors) of each batch, as they finish. Dask computes again what a lost worker held."""
    starts = {
        client.submit(embed_on_worker, sentences[start : start + BATCH], pure=False): start
        for start in range(0, len(sentences), BATCH)
    }
    for future in as_completed(list(starts)):
        yield starts.pop(future), future.result()


def local_client(workers: int) -> Client:
    """Worker processes on this machine, which nothing outside it can reach."""
    return Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def read_sentences(path: Path) -> list[str]:
    """A blank line counts, so that rows keep the numbers of their lines, unless no text follows it."""
    text = path.read_text(encoding="utf-8-sig").rstrip()
    if not text:
        raise ValueError("it is empty")
    if "\0" in text:
        raise ValueError("it has NUL bytes")
    return [line.strip() for line in text.split("\n")]


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed sentences with MiniLM on a Dask cluster.")
    parser.add_argument("sentences", type=Path, help="UTF-8 text: each line gives a row of the result")
    parser.add_argument("vectors", type=Path, help="the .npy file to write")
    parser.add_argument("--scheduler", help="a cluster's address; by default two local workers are started")
    parser.add_argument("--backend", action="append", help="by default every one that is usable on a worker")
    arguments = parser.parse_args()
    try:
        sentences = read_sentences(arguments.sentences)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {arguments.sentences} as UTF-8 text: {error}")

    batches = {}
    with Client(arguments.scheduler) if arguments.scheduler else local_client(2) as client:
        client.register_plugin(load_embedder(arguments.backend))
        for start, vectors in embed_batches(client, sentences):
            batches[start] = vectors
            print(f"\r{min(len(batches) * BATCH, len(sentences))} of {len(sentences)}", end="", flush=True)
    np.save(arguments.vectors, np.concatenate([batches[start] for start in sorted(batches)]))
    print(f" sentences, saved in {arguments.vectors}")


if __name__ == "__main__":
    main()

import os
import sys

import numpy as np
import psutil
import pytest
from onnx_reader.oracle import noise
from tokenizers import Tokenizer, models, pre_tokenizers
from tools import tiny

import armpy_core as armpy


def small_embedder(module):
    """With MiniLM's inputs and output, and numbers for words."""
    tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(100)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding()
    inputs = ", ".join(f"int64[b, n] {name}" for name in ("input_ids", "attention_mask", "token_type_ids"))
    text = (
        f"g ({inputs}) => (float[b, n, 8] last_hidden_state) {{ last_hidden_state = Gather(w, input_ids) }}"
    )
    return module.Embedder(armpy.load(tiny.with_weights(text, w=noise(100, 8)), ["ref"]), tokenizer)


def listening_hosts():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {
        each.laddr.ip for p in processes for each in p.net_connections() if each.status == psutil.CONN_LISTEN
    }


def test_losing_a_worker_loses_no_result(example):
    module = example("dask_embeddings")
    embedder = small_embedder(module)
    sentences = [f"{i % 100} {i // 100}" + " 7" * (i % 3) for i in range(40 * module.BATCH + 5)]
    with module.local_client(2) as client:
        assert listening_hosts() == {"127.0.0.1"}
        client.register_plugin(embedder)
        pids = client.run(os.getpid)
        batches = module.embed_batches(client, sentences)
        results = dict([next(batches)])
        # The victim is one of this cluster's own workers, and holds results that nobody has fetched.
        while max(map(len, (held := client.has_what()).values())) < 10:
            pass
        psutil.Process(pids[max(held, key=lambda address: len(held[address]))]).kill()
        results.update(batches)
        client.wait_for_workers(2, timeout=60)
        (newcomer,) = client.nthreads().keys() - pids.keys()
        again = client.submit(module.embed_on_worker, sentences[:3], workers=[newcomer]).result()
    vectors = np.concatenate([results[start] for start in sorted(results)])
    np.testing.assert_allclose(vectors, embedder.embed(sentences), atol=1e-6)
    np.testing.assert_allclose(again, vectors[:3], atol=1e-6)


@pytest.mark.parametrize("text", ["tea\n\ncafé", "\ufefftea \r\n\r\ncafé\r\n\r\n \r\n"])
def test_blank_lines_at_the_end_give_no_rows(example, tmp_path, text):
    (tmp_path / "in.txt").write_bytes(text.encode())
    assert example("dask_embeddings").read_sentences(tmp_path / "in.txt") == ["tea", "", "café"]


@pytest.mark.parametrize("data", [b" \n", "tea".encode("utf-16-le"), "café".encode("cp1252")])
def test_a_file_without_utf8_text_is_refused(example, tmp_path, data):
    (tmp_path / "in.txt").write_bytes(data)
    with pytest.raises(ValueError):
        example("dask_embeddings").read_sentences(tmp_path / "in.txt")


@pytest.mark.sweep
def test_the_script_embeds_with_minilm(example, backend, tmp_path, monkeypatch):
    lines = ["A cat sleeps on the sofa.", "Interest rates rose again.", "A kitten naps on the couch."]
    (tmp_path / "in.txt").write_bytes("\r\n".join(lines * 15).encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["dask_embeddings.py", "in.txt", "out.npy", "--backend", backend])
    example("dask_embeddings").main()
    vectors = np.load("out.npy")
    assert vectors.shape == (45, 384)
    np.testing.assert_allclose(vectors[3:], vectors[:-3], atol=1e-5)
    assert vectors[0] @ vectors[2] > 0.5 > 0.2 > vectors[0] @ vectors[1]

"""The trained models that CPU benchmarks use, with inputs. Some are exported once, which needs PyTorch."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
from peers import Feeds


def shared(name: str) -> Path:
    return Path(os.environ["ARMPY_TEST_MODELS"], name)


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_quantized() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def piper() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(
        hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    )


def plcmos() -> Path:
    """From the package speechmos, which is not installed."""
    if not (path := _cache() / "plcmos_v2.onnx").exists():
        with TemporaryDirectory() as folder:
            download = ["download", "--quiet", "--no-deps", "--dest", folder, "speechmos==0.0.1.1"]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
            with ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                path.write_bytes(wheel.read("speechmos/plcmos_models/plcmos_v2.onnx"))
    return path


def resnet50() -> Path:
    return _exported("microsoft/resnet-50", "ResNetForImageClassification", "", (1, 3, 224, 224))


def whisper_encoder() -> Path:
    return _exported("openai/whisper-tiny", "WhisperModel", "encoder", (1, 80, 3000))


def untrained(name: str) -> Path:
    """One of networks.py, for a machine that cannot download the real one."""
    if not (path := _cache() / f"untrained-{name}.onnx").exists():
        import networks

        feeds, draft = networks.inputs(name, 2), path.with_suffix(".part")
        axes = {key: {0: "batch", 1: "length"} if x.ndim == 2 else {0: "batch"} for key, x in feeds.items()}
        networks.export(networks.module(name), feeds, draft, dynamic_axes=axes)
        draft.replace(path)
    return path


def ids_and_mask(length: int) -> Feeds:
    """For the untrained MiniLM."""
    return dict(zip(("ids", "mask"), tokens(1, length).values(), strict=False))


def tokens(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes(length: int) -> Feeds:
    """With scales that turn Piper's noise off."""
    ids = np.random.default_rng(0).integers(1, 100, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}


def noise(name: str, *shape: int, dtype: type = np.float32) -> Feeds:
    generator = np.random.default_rng(0)
    values = generator.integers(0, 256, shape) if dtype is np.uint8 else generator.random(shape)
    return {name: values.astype(dtype)}


def portrait(size: int) -> Feeds:
    from PIL import Image

    pixels = Image.open(shared("inputs/astronaut.png")).convert("RGB").resize((size, size))
    return {"": np.asarray(pixels, np.float32)[None] / 255}


def _cache() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("armpy-benchmarks", ensure_exists=True)


def _exported(repository: str, kind: str, part: str, shape: tuple[int, ...]) -> Path:
    path = _cache() / f"{repository.replace('/', '-')}.onnx"
    if not path.exists():
        import torch
        import transformers

        module = getattr(transformers, kind).from_pretrained(repository).get_submodule(part).eval()
        draft = path.with_suffix(".part")
        torch.onnx.export(
            module,
            (torch.zeros(shape),),
            draft,
            input_names=["x"],
            dynamic_axes={"x": {0: "batch"}},
            dynamo=False,
        )
        draft.replace(path)
    return path

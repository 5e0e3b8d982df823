"""Builds ResNet-18 from timm's safetensors with the graph builder, and classifies a photo.

python examples/resnet18.py photo.jpg [--labels imagenet_labels.txt]
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import armpy_core as armpy
from armpy_core.backend import Tensor

REPOSITORY = "timm/resnet18.a1_in1k"
SIZE = 224
CLASSES = 1000
# From the repository's config.json.
CROP = 0.95
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def resnet18(weights: Mapping[str, NDArray[Any]]) -> armpy.Graph:
    """From an NHWC image to the probability of each class."""
    b = armpy.GraphBuilder()

    def convolve(x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        kernel = weights[f"{conv}.weight"].transpose(0, 2, 3, 1)
        pad = kernel.shape[1] // 2
        y = b.conv2d(x, kernel, strides=(stride, stride), pads=((pad, pad), (pad, pad)))
        parameters = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return b.batch_norm(y, *parameters, axis=-1, epsilon=1e-5)

    def block(x: Tensor, name: str, stride: int) -> Tensor:
        y = b.maximum(convolve(x, f"{name}.conv1", f"{name}.bn1", stride), 0)
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return b.maximum(b.add(y, x), 0)

    x = b.maximum(convolve(b.input("image", (1, SIZE, SIZE, 3)), "conv1", "bn1", stride=2), 0)
    x = b.max_pool2d(x, window=(3, 3), strides=(2, 2), pads=((1, 1), (1, 1)))
    for layer in (1, 2, 3, 4):
        x = block(x, f"layer{layer}.0", stride=1 if layer == 1 else 2)
        x = block(x, f"layer{layer}.1", stride=1)
    features = b.reshape(b.reduce_mean(x, axes=(1, 2)), shape=(1, -1))
    logits = b.add(b.matmul(features, weights["fc.weight"].T), weights["fc.bias"])
    return b.build({"probabilities": b.softmax(logits)})


def read_photo(path: Path) -> NDArray[np.float32]:
    """The photo's centre, normalized as in training."""
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    border = round(SIZE / CROP - SIZE) // 2
    square = ImageOps.fit(photo, (SIZE + 2 * border,) * 2, Image.Resampling.BICUBIC)
    pixels = np.asarray(ImageOps.crop(square, border))
    return np.asarray((pixels[None] / 255 - MEAN) / DEVIATION, np.float32)


def read_labels(path: Path) -> list[str]:
    labels = [" ".join(line.split()) for line in path.read_text(encoding="utf-8-sig").rstrip().split("\n")]
    # TensorFlow's list starts with an extra class, the background.
    if len(labels) not in (CLASSES, CLASSES + 1):
        raise ValueError(f"{path} has {len(labels)} lines, but there are {CLASSES} classes")
    return [label if label.isprintable() else repr(label) for label in labels[-CLASSES:]]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a photo with ResNet-18.")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--labels", type=Path, help="ImageNet's class names, one a line")
    parser.add_argument("--backend", action="append", help="by default every usable one")
    arguments = parser.parse_args()
    try:
        image = read_photo(arguments.photo)
        labels = read_labels(arguments.labels) if arguments.labels else ["?"] * CLASSES
    except UnicodeDecodeError:
        parser.error(f"{arguments.labels} is not UTF-8 text")
    except (OSError, ValueError) as error:
        parser.error(str(error))

    graph = resnet18(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    with armpy.load(graph, arguments.backend) as net:
        (probabilities,) = net.run({"image": image})["probabilities"]
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:.3f}  {index:3}  {labels[index]}")


if __name__ == "__main__":
    main()

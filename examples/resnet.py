"""Classifies a picture with microsoft/resnet-50, from its Hugging Face folder. Reading the picture needs Pillow.

Usage: python resnet.py FOLDER PICTURE
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import ggml_rs as gg
from ggml_rs import Tensor, Weights, nn

DEPTHS = 3, 4, 6, 3


def convolve(x: Tensor, w: Weights, stride: int = 1) -> Tensor:
    padding = w["convolution.weight"].shape[-1] // 2
    return nn.batch_norm(nn.conv2d(x, w["convolution"], stride=stride, padding=padding), w["normalization"])


def bottleneck(x: Tensor, w: Weights, stride: int) -> Tensor:
    narrow = nn.relu(convolve(nn.relu(convolve(x, w["layer.0"])), w["layer.1"], stride))
    return nn.relu(convolve(narrow, w["layer.2"]) + (convolve(x, w["shortcut"], stride) if "shortcut" in w else x))


@gg.compile
def classify(pixels: Tensor, weights: Weights) -> Tensor:
    """From [batch, 3, height, width] to the logits, [batch, 1000]."""
    x = nn.relu(convolve(pixels, weights["resnet.embedder.embedder"], stride=2))
    x = nn.max_pool2d(x, 3, stride=2, padding=1)
    for stage, depth in enumerate(DEPTHS):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            x = bottleneck(x, weights[f"resnet.encoder.stages.{stage}.layers.{index}"], stride)
    return nn.linear(x.mean(axis=(2, 3)), weights["classifier.1"])


def read_picture(path: str) -> Tensor:
    picture = ImageOps.fit(Image.open(path).convert("RGB"), (256, 256)).crop((16, 16, 240, 240))
    pixels = (gg.tensor(np.asarray(picture)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(2, 0, 1)[None]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    labels = json.loads(Path(sys.argv[1], "config.json").read_text())["id2label"]
    chances = nn.softmax(classify(read_picture(sys.argv[2]), gg.load(sys.argv[1])))[0]
    for best in chances.argsort()[:-4:-1]:
        print(f"{chances[best]:.1%} {labels[str(int(best))]}")

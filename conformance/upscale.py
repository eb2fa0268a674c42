"""Upscales one picture with two installations of stable-diffusion-cpp-python, and compares the results.

    upscale.py OURS THEIRS WORK     the first two are folders that `pip install --target` has filled

The model is a small ESRGAN with random weights. It runs once unfolded and once with direct convolutions. The last line
has the largest difference of a colour value, and how many times as fast ours was, by the best of five runs.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

BLOCKS, FEATURES, GROWTH, SIDE = 2, 64, 32, 96

RUN = """
import sys, timeit, numpy
from PIL import Image
from stable_diffusion_cpp import StableDiffusion
model = StableDiffusion(upscaler_path="esrgan.safetensors", n_threads=2, diffusion_conv_direct=sys.argv[1] == "direct", verbose=False)
picture = Image.fromarray(numpy.load("picture.npy"))
numpy.save("upscaled.npy", numpy.asarray(model.upscale(picture, 2)[0].convert("RGB")))
print(min(timeit.repeat(lambda: model.upscale(picture, 2), number=1, repeat=5)))
"""


def write_inputs(work: Path) -> None:
    random = np.random.default_rng(1)
    convolutions = {"conv_first": (FEATURES, 3), "conv_last": (3, FEATURES)}
    convolutions |= dict.fromkeys(["conv_body", "conv_up1", "conv_hr"], (FEATURES, FEATURES))
    for block, dense, layer in np.ndindex(BLOCKS, 3, 5):
        convolutions[f"body.{block}.rdb{dense + 1}.conv{layer + 1}"] = FEATURES if layer == 4 else GROWTH, FEATURES + layer * GROWTH
    weights = {}
    for name, (outputs, inputs) in convolutions.items():
        weights[f"{name}.weight"] = random.normal(0, 0.8 / np.sqrt(9 * inputs), (outputs, inputs, 3, 3)).astype(np.float16)
        # The last bias centres the colours, so that few are clipped.
        weights[f"{name}.bias"] = np.full(outputs, 0.5 if name == "conv_last" else 0.01, np.float32)
    save_file(weights, work / "esrgan.safetensors")
    np.save(work / "picture.npy", random.integers(0, 256, (SIDE, SIDE, 3), np.uint8))


def upscale(site: Path, work: Path, way: str) -> tuple[np.typing.NDArray[np.int64], float]:
    printed = subprocess.check_output([sys.executable, "-c", RUN, way], cwd=work, env=os.environ | {"PYTHONPATH": str(site)})
    return np.load(work / "upscaled.npy").astype(np.int64), float(printed.split()[-1])


def main() -> None:
    ours, theirs, work = (Path(argument).resolve() for argument in sys.argv[1:])
    write_inputs(work)
    agree, report = True, []
    for way in "unfolded", "direct":
        (picture, seconds), (expected, their_seconds) = upscale(ours, work, way), upscale(theirs, work, way)
        difference = np.abs(picture - expected).max()
        print(f"{way}: ours {seconds:.3f} s, theirs {their_seconds:.3f} s; the colours deviate by {expected.std():.0f}")
        # Upstream rounds each convolution's input to F16, which can move a colour by one step.
        agree &= expected.shape == (2 * SIDE, 2 * SIDE, 3) and expected.std() > 10 and difference <= 1
        report.append(f"{way}: off by {difference} of 255, {their_seconds / seconds:.2f} times as fast")
    print("; ".join(report))
    sys.exit(not agree)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Checks the Python and Rust examples on published models: against ONNX Runtime, and in speed against C and PyTorch.

PREFIX holds the library that `import ggml_rs` is to use, and RUST the programs of examples/minilm-rs.
`llama` and `whisper` need `conformance/setup tools models whisper`.
"""

import argparse
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from hosts import KIT, torch_python
from onnx_models import runtime

ROOT = Path(__file__).resolve().parent.parent
SENTENCES = [
    "A man is playing a guitar.",
    "Someone makes music on a stage, late at night, for a few friends.",
    "Größe!",
]
TOLERANCE, SLOWEST, TIMED_SECONDS, DECODED = 1e-4, 1.1, 8, 64

# What was checked, the figure, and the most that it may be.
Results = Iterator[tuple[str, float, float]]
# Runs a model once, and gives the seconds and the sum of the result's magnitudes.
Timed = Callable[[], tuple[float, float]]


def folder(model: str) -> str:
    return snapshot_download(model, allow_patterns=["model.safetensors", "tokenizer.json", "*config.json"])


MINILM, RESNET, GPT2 = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50", "distilbert/distilgpt2"
SMOLLM2, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"


def minilm_agrees(prefix: Path, rust: Path) -> Results:
    gg, example = map(importlib.import_module, ("ggml_rs", "minilm"))
    weights, (ids, mask) = gg.load(folder(MINILM)), example.tokenize(folder(MINILM), SENTENCES)
    model = Path(snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["onnx/model.onnx"]), "onnx/model.onnx")
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros(ids.shape)}
    hidden = runtime().InferenceSession(model).run(None, {k: np.asarray(v, np.int64) for k, v in inputs.items()})[0]
    total = (hidden * mask.numpy()[..., None]).sum(1)
    expected = total / np.linalg.norm(total, axis=1, keepdims=True)
    printed = subprocess.check_output([rust / "minilm", folder(MINILM), *SENTENCES], text=True)
    for name, actual, wanted in (
        ("MiniLM's tokens in Python", example.encode(ids, mask, weights), hidden),
        ("MiniLM's sentences in Python", example.embed(ids, mask, weights), expected),
        ("MiniLM's sentences in Rust", [json.loads(line) for line in printed.splitlines()], expected),
    ):
        yield f"{name}: largest difference", np.abs(np.asarray(actual) - wanted).max(), TOLERANCE


def resnet_in_onnx(weights: dict[str, Any]) -> bytes:
    nodes: list[Any] = []

    def node(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"node{len(nodes)}"], **attributes))
        return f"node{len(nodes) - 1}"

    def convolve(x: str, layer: str, stride: int, pad: int) -> str:
        x = node("Conv", x, f"{layer}.convolution.weight", strides=[stride] * 2, pads=[pad] * 4)
        vectors = (f"{layer}.normalization.{name}" for name in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", x, *vectors)

    x = node("Relu", convolve("pixels", "resnet.embedder.embedder", 2, 3))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, (depth, first_stride) in enumerate([(3, 1), (4, 2), (6, 2), (3, 2)]):
        for index in range(depth):
            block, stride = f"resnet.encoder.stages.{stage}.layers.{index}", 1 if index else first_stride
            y = node(
                "Relu", convolve(node("Relu", convolve(x, f"{block}.layer.0", 1, 0)), f"{block}.layer.1", stride, 1)
            )
            shortcut = x if index else convolve(x, f"{block}.shortcut", stride, 0)
            x = node("Relu", node("Add", convolve(y, f"{block}.layer.2", 1, 0), shortcut))
    x = node(
        "Gemm", node("Flatten", node("GlobalAveragePool", x)), "classifier.1.weight", "classifier.1.bias", transB=1
    )
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("pixels", x))
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim]
    graph = helper.make_graph(nodes, "resnet", next(ends), next(ends), stored)
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    )


def resnet_agrees(prefix: Path, rust: Path) -> Results:
    gg, example = map(importlib.import_module, ("ggml_rs", "resnet"))
    session = runtime().InferenceSession(resnet_in_onnx(load_file(f"{folder(RESNET)}/model.safetensors")))
    pixels = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    difference = example.classify(pixels, gg.load(folder(RESNET))).numpy() - session.run(None, {"pixels": pixels})[0]
    yield "ResNet-50's logits: largest difference", np.abs(difference).max(), TOLERANCE


def lora_resumes(prefix: Path, rust: Path) -> Results:
    with tempfile.TemporaryDirectory() as work:
        text, whole, resumed = (Path(work, name) for name in ("text", "whole", "resumed"))
        text.write_text("".join(f"Robot {n} says that {n} times two is {2 * n}{'!' * (n % 3)}\n" for n in range(10)))
        command = [sys.executable, str(ROOT / "examples/lora.py"), folder(GPT2), str(text)]
        losses = [float(line.split()[-1]) for line in subprocess.check_output([*command, whole]).splitlines()]
        yield "LoRA: last loss over first loss", losses[-1] / losses[0], 0.6
        # In a shell's background job the signal is ignored, and the child would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with subprocess.Popen([*command, resumed], stdout=subprocess.PIPE) as first:
            next(line for line in first.stdout or () if line.startswith(b"step 4:"))
            first.send_signal(signal.SIGINT)
            first.communicate()
        rest = subprocess.check_output([*command, resumed]).splitlines()
        goes_on = 0 < len(rest) <= len(losses) - 4 and whole.read_bytes() == resumed.read_bytes()
        yield "LoRA, interrupted and resumed: differs from a whole run", not goes_on, 0


def in_process(run: Callable[[], Any]) -> Timed:
    def timed() -> tuple[float, float]:
        start = time.perf_counter()
        values = run().numpy()
        return time.perf_counter() - start, float(np.abs(values).sum())

    return timed


def as_child(child: subprocess.Popen[bytes]) -> Timed:
    def timed() -> tuple[float, float]:
        assert child.stdin and child.stdout
        os.write(child.stdin.fileno(), b"\n")
        seconds, total = map(float, child.stdout.readline().split())
        return seconds, total

    return timed


def race(title: str, commands: dict[str, list[Any]], python: Mapping[str, Callable[[], Any]]) -> Results:
    """All take turns. Each runs twice in a turn, and the first run, which warms the caches, does not count."""
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = {name: subprocess.Popen(list(map(str, command)), **pipes) for name, command in commands.items()}
    runners = {name: as_child(child) for name, child in children.items()}
    runners |= {name: in_process(run) for name, run in python.items()}
    totals = [run()[1] for run in runners.values()]
    assert np.allclose(totals, totals[0], rtol=1e-4), f"{title}: the graphs differ: {totals}"
    turns, end = [], time.perf_counter() + TIMED_SECONDS
    while time.perf_counter() < end:
        turns.append([(time.sleep(0.02), run(), run())[-1][0] for run in runners.values()])  # type: ignore[func-returns-value]
    for child in children.values():
        child.communicate()
    reference, *others = np.array(turns).T
    for name, seconds in zip(list(runners)[1:], others, strict=True):
        limit = np.inf if "not compiled" in name else SLOWEST
        yield (
            f"{title}, {name}: time over C's {np.median(reference) * 1e3:.1f} ms",
            np.median(seconds / reference),
            limit,
        )


def speed(prefix: Path, rust: Path) -> Results:
    gg, minilm, resnet = map(importlib.import_module, ("ggml_rs", "minilm", "resnet"))
    with tempfile.TemporaryDirectory() as work:
        program, link = f"{work}/faces", [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lggml", "-lm"]
        subprocess.run(
            ["cc", "-O2", ROOT / "conformance/faces.c", f"-I{prefix}/include", *link, "-o", program], check=True
        )
        for shape in (1, 16), (8, 128):
            given = gg.tensor(1000 + np.arange(np.prod(shape)).reshape(shape)), gg.tensor(np.ones(shape, int))
            arguments, ends = (*given, gg.load(folder(MINILM))), [folder(MINILM), *shape]
            python = {
                "Python": partial(minilm.embed, *arguments),
                "Python, not compiled": partial(minilm.embed.__wrapped__, *arguments),
            }
            yield from race(
                f"MiniLM on {shape}", {"C": [program, "minilm", *ends], "Rust": [rust / "timed", *ends]}, python
            )
        classify = partial(resnet.classify, gg.normal((1, 3, 224, 224), seed=1), gg.load(folder(RESNET)))
        yield from race("ResNet-50", {"C": [program, "resnet", folder(RESNET), 1, 224]}, {"Python": classify})


def llama(prefix: Path, rust: Path) -> Results:
    gg, example = map(importlib.import_module, ("ggml_rs", "llama"))
    gguf = KIT / "models/smollm2-Q8_0.gguf"
    for name, path in ("a folder", folder(SMOLLM2)), ("a GGUF", gguf):
        command: list[Any] = [sys.executable, ROOT / "examples/llama.py", path, "The capital of France is", "4"]
        yield f"Llama from {name} misses Paris", b"Paris" not in subprocess.check_output(command), 0
    model = example.Llama(str(gguf))
    for context in 32, 1000, 4000:
        token = model.next_token(gg.arange(context) + 1000, gg.tensor(0))
        flags = f"-m {gguf} -p 0 -n {DECODED} -d {context} -r 2 -t {gg.threads()} -o json".split()
        ours, theirs = [], []
        for _ in range(5):
            report = subprocess.check_output([ROOT / "conformance/with", prefix / "lib", "llama-bench", *flags], stderr=subprocess.DEVNULL)
            theirs.append(min(json.loads(report)[0]["samples_ns"]) / 1e9)
            for _ in range(2):
                start = time.perf_counter()
                for position in range(context, context + DECODED):
                    int(token := model.step(token, gg.tensor(position)))
                ours.append(time.perf_counter() - start)
        title = f"Llama at {context} tokens: time over llama.cpp's {min(theirs) / DECODED * 1e3:.2f} ms"
        yield title, min(ours) / min(theirs), 1 / 0.85


def whisper(prefix: Path, rust: Path) -> Results:
    sound = KIT / "src/whisper/samples/jfk.wav"
    command: list[Any] = [sys.executable, ROOT / "examples/whisper.py", folder(WHISPER), sound]
    yield "Whisper mishears", b"ask not what your country can do for you" not in subprocess.check_output(command), 0


def training(prefix: Path, rust: Path) -> Results:
    yield from map(json.loads, subprocess.check_output([torch_python(), ROOT / "conformance/training.py"]).splitlines())


def main() -> int:
    checks = {
        check.__name__: check for check in (minilm_agrees, resnet_agrees, lora_resumes, speed, llama, whisper, training)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("rust", type=Path)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(checks)}; all by default")
    arguments = parser.parse_args()
    prefix = arguments.prefix.resolve()
    os.environ |= {"GGML_RS_LIBRARY": f"{prefix}/lib/libggml-base.so.1", "PYTHONPATH": str(ROOT / "python")}
    sys.path[:0] = [str(ROOT / "python"), str(ROOT / "examples")]
    failures = 0
    for name in arguments.checks or checks:
        for title, figure, most in checks[name](prefix, arguments.rust.resolve()):
            print(f"{'ok  ' if figure <= most else 'FAIL'} {title}: {figure:.3g}", flush=True)
            failures += not figure <= most
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

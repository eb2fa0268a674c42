#!/usr/bin/env python3
"""Checks `ggml_rs.onnx` on published models against ONNX Runtime, and with --time compares their speeds.

The models are prepared once, in $GGML_KIT/onnx: NAME.onnx, and its inputs in NAME.npz. Those that PyTorch exports need
$TORCH_PYTHON, a Python with torch, transformers, timm and onnxscript, or else micromamba, which then installs one.
"""

import argparse
import importlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from hosts import KIT, torch_python

ROOT = Path(__file__).resolve().parent.parent
FOLDER = KIT / "onnx"
TOLERANCE, SPECTROGRAM_TOLERANCE, NOISY_SPECTROGRAM_TOLERANCE = 1e-4, 1e-4, 0.1
# Two programs that round the same inputs to 8 bits do not round each one alike, so their errors differ a little.
QUANTIZED_SLACK = 1.1
LEAST_MEAN, LEAST_RATIO, TIMED_SECONDS = 1.1, 0.85, 6

Arrays = Mapping[str, NDArray[Any]]
Outputs = list[NDArray[Any]]
# What was checked, the figure, and the most that it may be.
Results = Iterator[tuple[str, float, float]]


def runtime(module: str = "") -> Any:
    """ONNX Runtime, which reads the variable when it is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module(f"onnxruntime{module}")


def download(path: Path, repository: str, file: str, inputs: Arrays) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **inputs)


def minilm(path: Path) -> None:
    repository = "Xenova/all-MiniLM-L6-v2"
    vocabulary = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())["model"]["vocab"]
    words = [vocabulary[word] for word in (ROOT / "README.md").read_text().lower().split() if word in vocabulary]
    ids = np.insert(np.resize(words, (8, 127)), 0, vocabulary["[CLS]"], axis=1)
    mask = np.arange(128) < 128 - 4 * np.arange(8)[:, None]
    inputs = {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": 0 * ids}
    download(path, repository, "onnx/model.onnx", {name: each.astype(np.int64) for name, each in inputs.items()})


def piper(path: Path) -> None:
    # The phonemes of "Hello world, this is a test.", each followed by a pause. Of the scales, the outer two are noises.
    phonemes = [1, 20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 8, 3, 41, 74, 31, 3, 74, 38, 3, 50, 3, 32]
    ids = np.array([[each for phoneme in [*phonemes, 120, 61, 31, 32, 10] for each in (phoneme, 0)] + [2]], np.int64)
    inputs: Arrays = {
        "input": ids,
        "input_lengths": np.array([ids.size], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }
    download(path, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", inputs)


def kokoro(path: Path) -> None:
    # The phonemes of "Hello world."
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]], np.int64)
    style = np.random.default_rng(1).normal(0, 0.1, (1, 256)).astype(np.float32)
    inputs: Arrays = {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}
    download(path, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", inputs)


def kokoro_given_spectra(path: Path) -> None:
    """Kokoro takes the phases of spectra that are mostly rounding errors. Here both sides are given ONNX Runtime's."""
    model, inputs = onnx.load(prepared("kokoro")), inputs_of("kokoro")
    (transform,) = (node for node in model.graph.node if node.op_type == "STFT")
    port = onnx.helper.make_tensor_value_info(transform.output[0], onnx.TensorProto.FLOAT, None)
    model.graph.output.append(port)
    _, spectra = runtime().InferenceSession(model.SerializeToString()).run(None, inputs)
    model.graph.output.pop()
    model.graph.node.remove(transform)
    model.graph.input.append(port)
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **inputs, **{port.name: spectra})


def exported(path: Path) -> None:
    script = ROOT / "conformance/onnx_exports.py"
    subprocess.run([torch_python(), "-W", "ignore", script, FOLDER, path.stem], check=True)


def from_minilm(convert: Callable[[Path, Path], None]) -> Callable[[Path], None]:
    def prepare(path: Path) -> None:
        convert(prepared("minilm"), path)
        shutil.copyfile(FOLDER / "minilm.npz", path.with_suffix(".npz"))

    return prepare


def to_four_bits(source: Path, path: Path, accuracy_level: int | None = None) -> None:
    quantizer = runtime(".quantization.matmul_nbits_quantizer").MatMulNBitsQuantizer(
        str(source), block_size=32, is_symmetric=accuracy_level is not None, accuracy_level=accuracy_level
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def to_dynamic_int8(source: Path, path: Path) -> None:
    runtime(".quantization").quantize_dynamic(source, path)


def to_qdq(source: Path, path: Path) -> None:
    class Calibration:
        get_next = partial(next, iter([inputs_of("minilm")]), None)

    # A scale for each channel needs a newer opset.
    model = onnx.version_converter.convert_version(onnx.load(source), 13)
    # The products inside attention stay as they are, as in the other forms.
    weights = {each.name for each in model.graph.initializer}
    products = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    runtime(".quantization").quantize_static(model, path, Calibration(), per_channel=True, nodes_to_quantize=products)


def to_fused(source: Path, path: Path) -> None:
    model = runtime(".transformers.optimizer").optimize_model(str(source), "bert", 12, 384, opt_level=0)
    assert model.get_fused_operator_statistics()["Attention"], "no attention was fused"
    model.save_model_to_file(str(path))


def same_values(ours: Outputs, theirs: Outputs) -> Results:
    pairs = list(zip(ours, theirs, strict=True))
    yield "outputs of another shape or type", sum((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs), 0
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in pairs if a.shape == b.shape]
    yield "largest difference, over the largest output", np.max(errors, initial=0), TOLERANCE


def same_sound(ours: Outputs, theirs: Outputs, tolerance: float = SPECTROGRAM_TOLERANCE) -> Results:
    def spectrogram(sound: NDArray[Any]) -> NDArray[Any]:
        frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 1024)[::256]
        magnitudes = np.abs(np.fft.rfft(frames * np.hanning(1024))).ravel()
        return np.asarray(np.log(magnitudes + 1e-4 * magnitudes.max()))

    yield "difference in length", abs(ours[0].size - theirs[0].size), 0
    if ours[0].size == theirs[0].size:
        correlation = np.corrcoef(spectrogram(ours[0]), spectrogram(theirs[0]))[0, 1]
        yield "1 - correlation of the logarithmic spectrograms", 1 - correlation, tolerance


def no_greater_error(ours: Outputs, theirs: Outputs, slack: float = QUANTIZED_SLACK) -> Results:
    exact = in_runtime("minilm", 1)()[0]
    own, other = (float(np.linalg.norm(each[0] - exact) / np.linalg.norm(exact)) for each in (ours, theirs))
    yield f"error against the float model, where ONNX Runtime has {other:.3g}", own, slack * other


@dataclass
class Case:
    prepare: Callable[[Path], None] | None
    compare: Callable[[Outputs, Outputs], Results] = same_values
    # For a case with no file of its own: ours, how we quantize it, and ONNX Runtime's.
    files: tuple[str, str, str] | None = None
    # None if it is not timed.
    least_ratio: float | None = LEAST_RATIO


CASES = {
    "minilm": Case(minilm),
    "piper": Case(piper, same_sound),
    "kokoro": Case(kokoro, partial(same_sound, tolerance=NOISY_SPECTROGRAM_TOLERANCE)),
    "kokoro_given_spectra": Case(kokoro_given_spectra, least_ratio=None),
    **{name: Case(exported) for name in ("gpt2", "flan_t5", "whisper", "dinov2", "detr")},
    "minilm_fused": Case(from_minilm(to_fused)),
    "minilm_4_bits": Case(from_minilm(to_four_bits)),
    "minilm_4_by_8_bits": Case(from_minilm(partial(to_four_bits, accuracy_level=4)), no_greater_error),
    "minilm_dynamic": Case(from_minilm(to_dynamic_int8), no_greater_error),
    "minilm_qdq": Case(from_minilm(to_qdq), no_greater_error),
    "minilm_as_int8": Case(None, partial(no_greater_error, slack=1), ("minilm", "int8", "minilm_dynamic"), 1),
}


def prepared(name: str) -> Path:
    """The inputs are written last, so they show that the model is whole."""
    path, prepare = FOLDER / f"{name}.onnx", CASES[name].prepare
    if prepare and not path.with_suffix(".npz").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        prepare(path)
    return path


def inputs_of(name: str) -> Arrays:
    return dict(np.load(prepared(name).with_suffix(".npz")))


def in_runtime(name: str, threads: int) -> Callable[[], Outputs]:
    options = runtime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its threads spin within a run, as they do by default, but would otherwise go on into our turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return partial(runtime().InferenceSession(prepared(name), options).run, None, inputs_of(name))


def in_ours(name: str, quantize: str | None, threads: int) -> Callable[[], Outputs]:
    importlib.import_module("ggml_rs").set_threads(threads)
    model, inputs = importlib.import_module("ggml_rs.onnx").load(prepared(name), quantize=quantize), inputs_of(name)
    return lambda: [np.asarray(output) for output in model(inputs).values()]


def best_times(*sides: Callable[[], object]) -> list[float]:
    """The sides take turns of two runs, the first of which warms the caches."""
    best, end, turns = [float("inf")] * len(sides), time.perf_counter() + TIMED_SECONDS, 0
    while turns < 2 or time.perf_counter() < end:
        for index, side in enumerate(sides):
            for _ in range(2):
                start = time.perf_counter()
                side()
                best[index] = min(best[index], time.perf_counter() - start)
        turns += 1
    return best


def report(is_right: bool, text: str) -> bool:
    print("ok  " if is_right else "FAIL", text, flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--prepare", action="store_true", help="only prepare the files")
    parser.add_argument("--time", action="store_true", help="also time both sides, which needs an idle machine")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 4))
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(CASES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    verdicts, ratios = [], []
    for name in arguments.models or CASES:
        case = CASES[name]
        own_file, quantize, their_file = case.files or (name, None, name)
        if arguments.prepare:
            print(prepared(their_file), flush=True)
            continue
        ours, theirs = in_ours(own_file, quantize, arguments.threads), in_runtime(their_file, arguments.threads)
        for title, figure, most in case.compare(ours(), theirs()):
            verdicts.append(report(figure <= most, f"{name}: {title}: {figure:.3g}"))
        if arguments.time and case.least_ratio:
            own, other = best_times(ours, theirs)
            ratios.append(other / own)
            text = f"{name}: {ratios[-1]:.2f} times as fast, {1000 * own:.1f} ms against {1000 * other:.1f} ms"
            verdicts.append(report(ratios[-1] >= case.least_ratio, text))
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        verdicts.append(report(mean >= LEAST_MEAN, f"geometric mean: {mean:.2f} times as fast"))
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())

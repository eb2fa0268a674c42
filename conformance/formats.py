#!/usr/bin/env python3
"""Compares the storage formats of two installed ggml libraries, and ours with the `gguf` package.

Checks the type traits, every decoder's bits, the bytes of every encoder that a format fixes, row validation, and that
no search has a greater error than upstream's. Needs `numpy` and `gguf`.
"""

import argparse
import ctypes
import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Encoder = Literal["from_float", "from_float_ref"]
Checks = Iterator[tuple[str, bool]]
T = TypeVar("T")

TYPE_COUNT = 44
ROW = 1536
ALWAYS_SEARCHED = set("q2_K q3_K q4_K q5_K q6_K iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s iq4_xs".split())
SEARCHED_WITH_IMPORTANCE = ALWAYS_SEARCHED | {"q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"}

POINTER, INT64 = ctypes.c_void_p, ctypes.c_int64
ConvertRow = ctypes.CFUNCTYPE(None, POINTER, POINTER, INT64)


class Traits(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("block_len", INT64),
        ("interleave", INT64),
        ("block_bytes", ctypes.c_size_t),
        ("is_quantized", ctypes.c_bool),
        ("to_float", ConvertRow),
        ("from_float_ref", ConvertRow),
    )


class CpuTraits(ctypes.Structure):
    _fields_ = (("from_float", ConvertRow), ("vec_dot", POINTER), ("vec_dot_type", ctypes.c_int), ("nrows", INT64))


@dataclass(frozen=True)
class Format:
    number: int
    name: str
    block_len: int
    block_bytes: int
    is_quantized: bool
    needs_importance: bool
    decodes: bool
    encoders: tuple[Encoder, ...]
    dot_partner: int | None

    def is_searched(self, with_importance: bool) -> bool:
        """Whether `ggml_quantize_chunk` searches."""
        return self.name in (SEARCHED_WITH_IMPORTANCE if with_importance else ALWAYS_SEARCHED | {"iq4_nl"})


class Library:
    """One installed ggml. Both have the same file names, so each lives in a `Process`."""

    def __init__(self, prefix: Path) -> None:
        self.base = ctypes.CDLL(str(prefix / "lib/libggml-base.so.1"))
        self.cpu = ctypes.CDLL(str(prefix / "lib/libggml-cpu.so.1"))
        self.base.ggml_get_type_traits.restype = ctypes.POINTER(Traits)
        self.cpu.ggml_get_type_traits_cpu.restype = ctypes.POINTER(CpuTraits)
        self.base.ggml_quantize_requires_imatrix.restype = ctypes.c_bool
        self.base.ggml_quantize_chunk.argtypes = (ctypes.c_int, POINTER, POINTER, INT64, INT64, INT64, POINTER)
        self.base.ggml_validate_row_data.argtypes = (ctypes.c_int, POINTER, ctypes.c_size_t)
        self.base.ggml_validate_row_data.restype = ctypes.c_bool
        self.cpu.ggml_cpu_init()

    def formats(self) -> list[Format]:
        return [self.describe(number) for number in range(TYPE_COUNT)]

    def describe(self, number: int) -> Format:
        traits, cpu = self.base.ggml_get_type_traits(number)[0], self.cpu.ggml_get_type_traits_cpu(number)[0]
        encoders: tuple[Encoder, ...] = ("from_float", "from_float_ref")
        return Format(
            number,
            traits.name.decode(),
            traits.block_len,
            traits.block_bytes,
            traits.is_quantized,
            self.base.ggml_quantize_requires_imatrix(number),
            bool(traits.to_float),
            tuple(encoder for encoder in encoders if self.function(number, encoder)),
            cpu.vec_dot_type if cpu.vec_dot else None,
        )

    def function(self, number: int, name: str) -> Any:
        get = self.cpu.ggml_get_type_traits_cpu if name == "from_float" else self.base.ggml_get_type_traits
        return getattr(get(number)[0], name)

    def decode(self, format: Format, data: Bytes, runs: int = 1) -> tuple[Floats, float]:
        values = np.ones(data.size // format.block_bytes * format.block_len, np.float32)
        arguments = data.ctypes.data, values.ctypes.data, values.size
        return values, least_time(self.function(format.number, "to_float"), arguments, runs)

    def encode(self, format: Format, encoder: Encoder, values: Floats, runs: int = 1) -> tuple[Bytes, float]:
        data = np.zeros(values.size // format.block_len * format.block_bytes, np.uint8)
        arguments = values.ctypes.data, data.ctypes.data, values.size
        return data, least_time(self.function(format.number, encoder), arguments, runs)

    def quantize(self, format: Format, values: Floats, importance: Floats | None, runs: int = 1) -> tuple[Bytes, float]:
        self.base.ggml_quantize_init(format.number)
        data = np.zeros(values.size // format.block_len * format.block_bytes, np.uint8)
        weights = None if importance is None else importance.ctypes.data
        arguments = format.number, values.ctypes.data, data.ctypes.data, 0, *values.shape, weights
        return data, least_time(self.base.ggml_quantize_chunk, arguments, runs)

    def valid_blocks(self, format: Format, blocks: Bytes) -> list[bool]:
        return [self.base.ggml_validate_row_data(format.number, block.ctypes.data, block.size) for block in blocks]


def least_time(function: Callable[..., object], arguments: tuple[object, ...], runs: int) -> float:
    """Seconds of this thread's CPU time."""
    least = math.inf
    for _ in range(runs):
        start = time.thread_time()
        function(*arguments)
        least = min(least, time.thread_time() - start)
    return least


@cache
def load(prefix: Path) -> Library:
    return Library(prefix)


def call(prefix: Path, method: Callable[..., T], *arguments: object) -> T:
    return method(load(prefix), *arguments)


class Process:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix.resolve()
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __call__(self, method: Callable[..., T], *arguments: object) -> T:
        return self.pool.submit(call, self.prefix, method, *arguments).result()


def synthetic_weights(rows: int) -> dict[str, Floats]:
    random = np.random.default_rng(1)
    shape = rows, ROW
    weights = {
        "normal": random.normal(0, 0.02, shape),
        "heavy-tailed": 0.02 * random.standard_t(5, shape) * random.lognormal(0, 0.3, ROW),
        "uniform": random.uniform(-1, 1, shape),
    }
    return {name: values.astype(np.float32) for name, values in weights.items()}


def model_weights(path: Path, rows: int) -> Floats:
    """The first 1536 columns of rows taken evenly from a model's float matrices that are so wide."""
    tensors = gguf.GGUFReader(path).tensors
    matrices = [t.data for t in tensors if t.data.ndim == 2 and t.data.dtype.kind == "f" and t.data.shape[1] >= ROW]
    if not matrices:
        sys.exit(f"{path} has no F16 or F32 matrix with {ROW} columns")
    return np.array([(m := matrices[i % len(matrices)])[i * 37 % len(m), :ROW] for i in range(rows)], np.float32)


def importance_matrix() -> Floats:
    return np.random.default_rng(2).lognormal(0, 1, ROW).astype(np.float32)


def awkward_values() -> Floats:
    """Rows of many sizes, with ties, equal peaks of both signs, zeros of both signs and near powers of two."""
    random = np.random.default_rng(3)
    rows = [random.normal(0, 10.0**power, (4, ROW)) for power in range(-9, 6)]
    rows += [random.integers(-most, most + 1, (4, ROW)) / 2 for most in (1, 2, 12, 16, 32, 254)]
    rows += [random.choice(choices, (2, ROW)) for choices in ([0.0, -0.0], [0.0, -0.0, 1.0], [0.0, -0.0, -1.0], [3.0])]
    rows += [2.0 ** random.integers(-12, 12, (16, 1)) * (1 - random.integers(1, 40, (16, ROW)) * 2.0**-24)]
    return np.concatenate(rows).astype(np.float32)


def same_bits(a: Floats, b: Floats) -> bool:
    return bool(np.all((a.view(np.uint32) == b.view(np.uint32)) | (np.isnan(a) & np.isnan(b))))


def error(reader: Process, format: Format, data: Bytes, values: Floats, importance: Floats | None) -> float:
    """The root mean square, weighted by the importance."""
    difference = reader(Library.decode, format, data)[0].reshape(values.shape).astype(np.float64) - values
    return math.sqrt(np.mean(difference**2 * (1 if importance is None else importance)))


def importances(format: Format) -> list[Floats | None]:
    return [importance_matrix()] if format.needs_importance else [None, importance_matrix()]


def check_decoder(ours: Process, upstream: Process, format: Format) -> Checks:
    blocks = np.random.default_rng(4).integers(0, 256, (2**18 // format.block_len, format.block_bytes), np.uint8)
    values = ours(Library.decode, format, blocks)[0]
    yield "decoder", same_bits(values, upstream(Library.decode, format, blocks)[0])
    if format.number in set(gguf.GGMLQuantizationType):
        try:
            with np.errstate(all="ignore"):
                expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType(format.number)).ravel()
            yield "decoder against gguf", np.array_equal(values, expected, equal_nan=True)
        except NotImplementedError:
            print(f"{format.name}: this gguf package has no decoder")
    sample = blocks[:128]
    yield "validation", ours(Library.valid_blocks, format, sample) == upstream(Library.valid_blocks, format, sample)


def check_encoders(ours: Process, upstream: Process, format: Format, weights: dict[str, Floats]) -> Checks:
    awkward = awkward_values()
    if format.name == "iq4_nl":
        # Upstream leaves the codes of a block of zeros unwritten.
        awkward = awkward[awkward.any(axis=1)]

    def agree(method: Callable[..., tuple[Bytes, float]], *arguments: object) -> bool:
        return np.array_equal(ours(method, format, *arguments)[0], upstream(method, format, *arguments)[0])

    if format.name not in ALWAYS_SEARCHED:
        for encoder in format.encoders:
            yield encoder, agree(Library.encode, encoder, awkward)
    for importance in importances(format) if format.decodes else []:
        label = "quantizer" if importance is None else "quantizer with importance"
        if not format.is_searched(importance is not None):
            yield label, agree(Library.quantize, awkward, importance)
            continue
        for name, values in weights.items():
            both = [library(Library.quantize, format, values, importance)[0] for library in (ours, upstream)]
            mine, theirs = (error(upstream, format, data, values, importance) for data in both)
            yield f"{label}, {name} weights: error {mine / theirs:.3f} of upstream's", mine <= theirs


def check(ours: Process, upstream: Process, formats: list[Format], weights: dict[str, Floats]) -> bool:
    failures = total = 0
    our_formats = ours(Library.formats)
    for format in formats:
        results = [("traits", our_formats[format.number] == format)]
        if format.decodes:
            results += check_decoder(ours, upstream, format)
        if format.block_len > 0:
            results += check_encoders(ours, upstream, format, weights)
        for label, passed in results:
            total, failures = total + 1, failures + (not passed)
            if not passed:
                print(f"FAILED {format.name}: {label}")
    print(f"{total - failures} of {total} checks passed")
    return failures == 0


def bench(ours: Process, upstream: Process, formats: list[Format], values: Floats) -> None:
    """Prints a Markdown table of our figures divided by upstream's."""

    def race(method: Callable[..., tuple[Any, float]], *arguments: object) -> tuple[list[Any], str]:
        # Alternating spreads a busy machine's noise over both.
        rounds = [[library(method, *arguments) for library in (ours, upstream)] for _ in range(3)]
        mine, theirs = (min(results[side][1] for results in rounds) for side in (0, 1))
        return [result for result, _ in rounds[0]], f"{mine / theirs:.2f}"

    print("| Type | Error | Time | Error with importance | Time with importance | `from_float` time | Decoding time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for format in (format for format in formats if format.decodes):
        cells = ["", ""] if format.needs_importance else []
        for importance in importances(format):
            searched = format.is_searched(importance is not None)
            both, speed = race(Library.quantize, format, values, importance, 1 if searched else 10)
            if searched:
                mine, theirs = (error(upstream, format, data, values, importance) for data in both)
                cells += [f"{mine / theirs:.3f}", speed]
            else:
                cells += ["same" if np.array_equal(*both) else "differs", speed] if importance is None else ["", ""]
        rounds = "from_float" in format.encoders and format.name not in ALWAYS_SEARCHED
        cells.append(race(Library.encode, format, "from_float", values, 10)[1] if rounds else "")
        cells.append(race(Library.decode, format, both[1], 10)[1])
        print(f"| {format.name.upper()} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="where ggml-rs is installed")
    parser.add_argument("upstream", type=Path, help="where upstream's ggml 1.0 is installed")
    parser.add_argument("--bench", action="store_true", help="print ratios of error and CPU time instead of checking")
    parser.add_argument("--model", type=Path, help="an F16 or F32 GGUF file to take weights from")
    parser.add_argument("--types", nargs="+", metavar="NAME", help="only these types, such as q4_K")
    options = parser.parse_args()

    ours, upstream = Process(options.prefix), Process(options.upstream)
    formats = upstream(Library.formats)
    if unknown := set(options.types or []) - {format.name for format in formats}:
        parser.error(f"no such type: {', '.join(sorted(unknown))}")
    formats = [format for format in formats if not options.types or format.name in options.types]
    rows = 120 if options.bench else 32
    weights = synthetic_weights(rows) | ({"model": model_weights(options.model, rows)} if options.model else {})
    if options.bench:
        bench(ours, upstream, formats, weights["model" if options.model else "heavy-tailed"])
    elif not check(ours, upstream, formats, weights):
        sys.exit(1)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Loads files from the `safetensors` package, and compares tensor printing with NumPy's.

    extras_interop.py PREFIX [CHECKPOINT...]

Each CHECKPOINT, a safetensors file or the name of a model on Hugging Face, is loaded too and compared byte for byte.
Everything is tried in a plain context and on each device, so set GGML_BACKEND_PATH to include a plugin's.
"""

import ctypes
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import save_file


class Weights(ctypes.Structure):
    _fields_ = (("ctx", c_void_p), ("buffer", c_void_p))


PROTOTYPES: dict[str, list[Any]] = {
    "ggml_rs_load_safetensors": [Weights, c_char_p, c_void_p, c_void_p, c_void_p],
    "ggml_rs_format_tensor": [c_size_t, c_void_p, c_bool, c_char_p, c_size_t],
    "ggml_backend_load_all": [None],
    "ggml_backend_dev_count": [c_size_t],
    "ggml_backend_dev_get": [c_void_p, c_size_t],
    "ggml_backend_dev_buffer_type": [c_void_p, c_void_p],
    "ggml_backend_tensor_get": [None, c_void_p, c_void_p, c_size_t, c_size_t],
    "ggml_backend_buffer_free": [None, c_void_p],
    "ggml_free": [None, c_void_p],
    "ggml_get_tensor": [c_void_p, c_void_p, c_char_p],
    "ggml_nbytes": [c_size_t, c_void_p],
}


@contextmanager
def loaded(ggml: ctypes.CDLL, path: Path, buffer_type: int | None) -> Iterator[int]:
    weights = ggml.ggml_rs_load_safetensors(bytes(path), buffer_type, None, None)
    if not weights.ctx:
        sys.exit(f"{path} did not load")
    yield weights.ctx
    ggml.ggml_free(weights.ctx)
    ggml.ggml_backend_buffer_free(weights.buffer)


def same_bytes(ggml: ctypes.CDLL, path: Path, buffer_type: int | None) -> Iterator[tuple[str, bool]]:
    with loaded(ggml, path, buffer_type) as ctx:
        for name, entry in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
            tensor = ggml.ggml_get_tensor(ctx, name.encode())
            data = ctypes.create_string_buffer(ggml.ggml_nbytes(tensor))
            ggml.ggml_backend_tensor_get(tensor, data, 0, len(data))
            yield f"data of {name}", data.raw == entry["data"]


def samples() -> Iterator[NDArray[Any]]:
    """No shape starts with 1, which ggml cannot tell from a missing dimension."""
    random = np.random.default_rng(1)
    for shape in (5,), (90,), (1001,), (3, 14), (40, 50), (2, 1, 9), (9, 2, 70), (2, 3, 2, 4), (7, 7, 7, 7), (0, 3):
        for integer in np.int8, np.int16, np.int32, np.int64:
            yield random.integers(np.iinfo(integer).min, np.iinfo(integer).max, shape, integer)
        for dtype in np.float16, np.float32, np.float64:
            for scale in 1e-6, 1e-2, 1, 1e3, 1e7:
                plain = (random.random(shape) + 0.1) * random.choice([-scale, scale], shape)
                odd = np.where(random.random(shape) < 0.3, random.choice([np.nan, np.inf, -np.inf, 0], shape), plain)
                for values in plain, plain.round(1), odd, random.standard_normal(shape) ** 3 * scale:
                    with np.errstate(over="ignore"):
                        yield values.astype(dtype)


def same_text(
    ggml: ctypes.CDLL, path: Path, buffer_type: int | None, arrays: dict[str, NDArray[Any]]
) -> Iterator[tuple[str, bool]]:
    text = ctypes.create_string_buffer(1 << 20)
    with loaded(ggml, path, buffer_type) as ctx:
        for name, array in arrays.items():
            for full in False, True:
                ggml.ggml_rs_format_tensor(ggml.ggml_get_tensor(ctx, name.encode()), full, text, len(text))
                ours = text.value.decode().splitlines()
                theirs = np.array2string(array, threshold=sys.maxsize if full else None).splitlines()
                first = next((f"\n{a}\n{b}" for a, b in zip(ours, theirs, strict=False) if a != b), "")
                yield f"text of {array.dtype} {array.shape}{first}", ours == theirs


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    # The oracle plugin is not linked to its host, and looks it up among the global symbols.
    ggml = ctypes.CDLL(str(Path(sys.argv[1]).resolve() / "lib/libggml.so.1"), ctypes.RTLD_GLOBAL)
    for name, (result, *arguments) in PROTOTYPES.items():
        function = getattr(ggml, name)
        function.restype, function.argtypes = result, arguments

    ggml.ggml_backend_load_all()
    devices = [ggml.ggml_backend_dev_get(index) for index in range(ggml.ggml_backend_dev_count())]

    checkpoints = [Path(n if Path(n).exists() else hf_hub_download(n, "model.safetensors")) for n in sys.argv[2:]]
    results: list[tuple[str, bool]] = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "samples.safetensors"
        arrays = {f"sample{index}": array for index, array in enumerate(samples())}
        save_file(arrays, path, metadata={"format": "np"})
        for buffer_type in None, *map(ggml.ggml_backend_dev_buffer_type, devices):
            results += same_text(ggml, path, buffer_type, arrays)
            for checkpoint in path, *checkpoints:
                results += same_bytes(ggml, checkpoint, buffer_type)
    failures = [name for name, ok in results if not ok]
    for name in failures:
        print(f"FAIL {name}")
    print(f"{len(results) - len(failures)} passed, {len(failures)} failed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Exchanges GGUF files between an installed ggml-rs and the `gguf` package from PyPI.

usage: gguf_interop.py PREFIX
"""

import ctypes as c
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
from gguf import GGMLQuantizationType as Quant
from gguf import GGUFValueType as Kind

# The suffix of the accessors, the C type, and a value at the edge of its range.
SCALARS: dict[Kind, tuple[str, Any, Any]] = {
    Kind.UINT8: ("u8", c.c_uint8, 255),
    Kind.INT8: ("i8", c.c_int8, -128),
    Kind.UINT16: ("u16", c.c_uint16, 65535),
    Kind.INT16: ("i16", c.c_int16, -32768),
    Kind.UINT32: ("u32", c.c_uint32, 2**32 - 1),
    Kind.INT32: ("i32", c.c_int32, -(2**31)),
    Kind.UINT64: ("u64", c.c_uint64, 2**64 - 1),
    Kind.INT64: ("i64", c.c_int64, -(2**63)),
    Kind.FLOAT32: ("f32", c.c_float, 0.15625),
    Kind.FLOAT64: ("f64", c.c_double, 0.1),
    Kind.BOOL: ("bool", c.c_bool, True),
}
TOKENS = [f"tökén {index}" for index in range(1000)] + [""]
TITLE = "模型"


class InitParams(c.Structure):
    _fields_ = (("no_alloc", c.c_bool), ("ctx", c.POINTER(c.c_void_p)))


class Library:
    def __init__(self, prefix: Path) -> None:
        self.handle = c.CDLL(str(prefix / "lib" / "libggml-base.so.1"))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Passes a Python int as 64 bits and a str as UTF-8."""
        function = self.handle[name]
        function.restype = result
        plain = (c.c_int64(a) if type(a) is int else a.encode() if type(a) is str else a for a in arguments)
        return function(*plain)

    def pointer(self, name: str, *arguments: Any) -> c.c_void_p:
        address = self.call(name, c.c_void_p, *arguments)
        expect(f"{name} gives an object", address is not None, True)
        return c.c_void_p(address)


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"FAIL {what}: {found!r:.200} is not {expected!r:.200}")


def sample_tensors() -> dict[str, tuple[Quant, list[int], npt.NDArray[Any]]]:
    """Each tensor's type, its lengths in ggml's order, and its data."""
    values = np.random.default_rng(1).standard_normal((2, 3, 64), dtype=np.float32)
    quantized = (Quant.F32, Quant.F16, Quant.BF16, Quant.Q8_0, Quant.Q4_0, Quant.Q5_1)
    tensors = {kind.name: (kind, [64, 3, 2], gguf.quants.quantize(values, kind)) for kind in quantized}
    return {"odd": (Quant.I8, [7], np.arange(7, dtype=np.int8)), **tensors}


def package_writes(path: Path, alignment: int) -> None:
    writer = gguf.GGUFWriter(path, TITLE)
    writer.add_custom_alignment(alignment)
    for kind, (suffix, _, value) in SCALARS.items():
        writer.add_key_value(suffix, value, kind)
        writer.add_key_value(f"{suffix}s", [value] * 3, Kind.ARRAY, sub_type=kind)
    writer.add_array("tokens", TOKENS)
    for name, (quant, _, data) in sample_tensors().items():
        writer.add_tensor(name, data, raw_dtype=quant)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def library_writes(lib: Library, path: Path, alignment: int) -> None:
    file, ctx = lib.pointer("gguf_init_empty"), lib.pointer("ggml_rs_init_growing", c.c_bool(False))
    lib.call("gguf_set_val_str", None, file, "general.architecture", TITLE)
    lib.call("gguf_set_val_u32", None, file, "general.alignment", c.c_uint32(alignment))
    for kind, (suffix, c_type, value) in SCALARS.items():
        lib.call(f"gguf_set_val_{suffix}", None, file, suffix, c_type(value))
        lib.call("gguf_set_arr_data", None, file, f"{suffix}s", c.c_int(kind), (c_type * 3)(*[value] * 3), 3)
    tokens = (c.c_char_p * len(TOKENS))(*(token.encode() for token in TOKENS))
    lib.call("gguf_set_arr_str", None, file, "tokens", tokens, len(TOKENS))
    for name, (quant, ne, data) in sample_tensors().items():
        tensor = lib.pointer("ggml_new_tensor", ctx, c.c_int(quant), c.c_int(len(ne)), (c.c_int64 * len(ne))(*ne))
        c.memmove(lib.pointer("ggml_get_data", tensor), data.tobytes(), data.nbytes)
        lib.call("gguf_add_tensor", None, file, lib.pointer("ggml_set_name", tensor, name))
    expect("saving", lib.call("gguf_write_to_file", c.c_bool, file, str(path), c.c_bool(False)), True)
    lib.call("gguf_free", None, file)
    lib.call("ggml_free", None, ctx)


def library_reads(lib: Library, path: Path) -> None:
    ctx = c.c_void_p()
    file = lib.pointer("gguf_init_from_file", str(path), InitParams(False, c.pointer(ctx)))

    def get(function: str, result: Any, key: str, *more: int) -> Any:
        return lib.call(function, result, file, lib.call("gguf_find_key", c.c_int64, file, key), *more)

    expect("a string", get("gguf_get_val_str", c.c_char_p, "general.architecture").decode(), TITLE)
    for suffix, c_type, value in SCALARS.values():
        expect(suffix, get(f"gguf_get_val_{suffix}", c_type, suffix), value)
        count = get("gguf_get_arr_n", c.c_size_t, f"{suffix}s")
        expect(f"{suffix}s", get("gguf_get_arr_data", c.POINTER(c_type), f"{suffix}s")[:count], [value] * 3)
    count = get("gguf_get_arr_n", c.c_size_t, "tokens")
    expect("tokens", [get("gguf_get_arr_str", c.c_char_p, "tokens", i).decode() for i in range(count)], TOKENS)
    for name, (quant, ne, data) in sample_tensors().items():
        index, tensor = lib.call("gguf_find_tensor", c.c_int64, file, name), lib.pointer("ggml_get_tensor", ctx, name)
        expect(f"type of {name}", lib.call("gguf_get_tensor_type", c.c_int, file, index), quant)
        expect(f"shape of {name}", lib.call("gguf_get_tensor_ne", c.POINTER(c.c_int64), file, index)[: len(ne)], ne)
        size = lib.call("ggml_nbytes", c.c_size_t, tensor)
        expect(f"data of {name}", c.string_at(lib.pointer("ggml_get_data", tensor), size), data.tobytes())
    lib.call("gguf_free", None, file)
    lib.call("ggml_free", None, ctx)


def package_reads(path: Path) -> None:
    reader = gguf.GGUFReader(path)
    for suffix, _, value in SCALARS.values():
        expect(suffix, reader.fields[suffix].contents(), value)
        expect(f"{suffix}s", reader.fields[f"{suffix}s"].contents(), [value] * 3)
    expect("tokens", reader.fields["tokens"].contents(), TOKENS)
    found = {t.name: (t.tensor_type, t.shape.tolist(), t.data.tobytes()) for t in reader.tensors}
    expect("tensors", found, {name: (quant, ne, data.tobytes()) for name, (quant, ne, data) in sample_tensors().items()})


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    lib = Library(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = Path(folder, "package.gguf"), Path(folder, "library.gguf")
        for alignment in (8, 32, 256):
            package_writes(theirs, alignment)
            library_reads(lib, theirs)
            library_writes(lib, ours, alignment)
            package_reads(ours)
            expect("the bytes of the two files", ours.read_bytes(), theirs.read_bytes())
            print(f"ok   alignment {alignment}: each reads the other's file, and the two are identical")


if __name__ == "__main__":
    main()

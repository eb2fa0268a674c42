"""Models for tests and benchmarks.

models.py KIT                  the real model, SmolLM2-135M-Instruct, as f16, Q8_0, Q4_0 and Q4_K_M
models.py KIT SHAPE-TYPE...    synthetic models for timing, such as dense-q4_K or moe-mxfp4
"""

import ctypes
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocab: int = 8192
    experts: int = 0
    active: int = 0


# Layer shapes of Qwen3-1.7B, and a mixture of 64 experts, with few layers but far more weights than fit in cache.
SHAPES = {
    "dense": Shape(layers=4, width=2048, hidden=6144, heads=16, kv_heads=8),
    "attentive": Shape(layers=2, width=2048, hidden=2048, heads=16, kv_heads=4),  # for long contexts
    "moe": Shape(layers=2, width=2048, hidden=768, heads=16, kv_heads=4, experts=64, active=8),
}


def start(path: Path, shape: Shape, rope_base: float) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path.with_suffix(".part"), "llama")
    writer.add_context_length(8192)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_vocab_size(shape.vocab)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(rope_base)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.active)
    return writer


def finish(writer: gguf.GGUFWriter, path: Path) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.with_suffix(".part").rename(path)


def synthetic(kit: Path, path: Path, shape: Shape, type_name: str) -> None:
    """Every matrix has the one type. Rows are drawn from a small quantized pool, so any type is quick."""
    kind = gguf.GGMLQuantizationType[type_name.upper()]
    quantize = ctypes.CDLL(str(kit / "stock/bin/libggml-base.so.1")).ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    random = np.random.default_rng(1)
    writer = start(path, shape, 10000.0)
    writer.add_tokenizer_model("no_vocab")
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    pools: dict[int, np.ndarray] = {}

    def matrix(name: str, columns: int, *rows: int) -> None:
        if columns not in pools:
            values = random.normal(0, columns**-0.5, (512, columns)).astype(np.float32)
            importance = np.ones(columns, np.float32)
            pools[columns] = pool = np.empty((512, columns // block * block_bytes), np.uint8)
            quantize(kind, values.ctypes.data, pool.ctypes.data, 0, 512, columns, importance.ctypes.data)
        writer.add_tensor(f"{name}.weight", pools[columns][random.integers(0, 512, rows)], raw_dtype=kind)

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(shape.width, np.float32))

    width, hidden, kv_width = shape.width, shape.hidden, shape.width // shape.heads * shape.kv_heads
    experts, suffix = ((shape.experts,), "_exps") if shape.experts else ((), "")
    matrix("token_embd", width, shape.vocab)
    matrix("output", width, shape.vocab)
    norm("output_norm")
    for layer in (f"blk.{i}" for i in range(shape.layers)):
        norm(f"{layer}.attn_norm")
        norm(f"{layer}.ffn_norm")
        for name, rows in ("q", width), ("k", kv_width), ("v", kv_width), ("output", width):
            matrix(f"{layer}.attn_{name}", width, rows)
        for name, columns, rows in ("gate", width, hidden), ("up", width, hidden), ("down", hidden, width):
            matrix(f"{layer}.ffn_{name}{suffix}", columns, *experts, rows)
        if experts:
            router = random.normal(0, width**-0.5, (shape.experts, width))
            writer.add_tensor(f"{layer}.ffn_gate_inp.weight", router.astype(np.float32))
    finish(writer, path)


def read_bf16_safetensors(path: Path) -> dict[str, np.ndarray]:
    from safetensors import deserialize

    return {
        name: (np.frombuffer(t["data"], np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(t["shape"])
        for name, t in sorted(deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
    }


def smollm2(kit: Path) -> None:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    keys = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size"
    shape = Shape(*(config[key] for key in keys.split()))
    path = kit / "models/smollm2-f16.gguf"
    writer = start(path, shape, config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    for name, values in read_bf16_safetensors(folder / "model.safetensors").items():
        if heads := {"q_proj": shape.heads, "k_proj": shape.kv_heads}.get(name.split(".")[-2]):
            # The checkpoint keeps a rotary pair half a head apart; llama.cpp wants it adjacent.
            values = values.reshape(heads, 2, -1, shape.width).swapaxes(1, 2).reshape(values.shape)
        renamed = names.get_name(name, (".weight",))
        assert renamed, name
        writer.add_tensor(renamed, values.astype(np.float16) if values.ndim > 1 else values)
    finish(writer, path)

    for kind in "Q8_0", "Q4_0", "Q4_K_M":
        target = path.with_name(f"smollm2-{kind}.gguf")
        subprocess.run([Path(__file__).with_name("with"), "stock", "llama-quantize", path, target, kind], check=True)


if __name__ == "__main__":
    kit = Path(sys.argv[1])
    (kit / "models").mkdir(exist_ok=True)
    if len(sys.argv) == 2:
        smollm2(kit)
    for model in sys.argv[2:]:
        if not (target := kit / f"models/{model}.gguf").exists():
            shape_name, type_name = model.split("-")
            synthetic(kit, target, SHAPES[shape_name], type_name)

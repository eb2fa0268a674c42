"""t5_model.py KIT: writes google/flan-t5-small for llama.cpp, in F32, F16 and BF16.

Its layers have other proportions than a Llama's, so the allocator puts their results in other places.
"""

import base64
import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from models import finish


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    pieces = tokenizer["model"]["vocab"]
    kinds = {"<pad>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL, "<unk>": gguf.TokenType.UNKNOWN}
    unused = range(len(pieces), size)
    writer.add_tokenizer_model("t5")
    writer.add_token_list([text for text, _ in pieces] + [f"[PAD{number}]" for number in unused])
    writer.add_token_scores([float(score) for _, score in pieces] + [-1e4 for _ in unused])
    writer.add_token_types([kinds.get(text, gguf.TokenType.NORMAL) for text, _ in pieces] + [gguf.TokenType.UNUSED for _ in unused])
    writer.add_add_space_prefix(True)
    writer.add_add_eos_token(True)
    steps = tokenizer["normalizer"].get("normalizers", [tokenizer["normalizer"]])
    writer.add_precompiled_charsmap(base64.b64decode(steps[0]["precompiled_charsmap"]))


def convert(folder: Path, path: Path, kind: gguf.GGMLQuantizationType) -> None:
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path.with_suffix(".part"), "t5")
    writer.add_context_length(config["n_positions"])
    writer.add_block_count(config["num_layers"])
    writer.add_embedding_length(config["d_model"])
    writer.add_feed_forward_length(config["d_ff"])
    writer.add_head_count(config["num_heads"])
    writer.add_key_length(config["d_kv"])
    writer.add_value_length(config["d_kv"])
    writer.add_layer_norm_rms_eps(config["layer_norm_epsilon"])
    writer.add_relative_attn_buckets_count(config["relative_attention_num_buckets"])
    writer.add_decoder_start_token_id(config["decoder_start_token_id"])
    add_vocabulary(writer, folder, config["vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.T5, config["num_layers"])
    for name, values in sorted(load_file(folder / "model.safetensors").items()):
        # Those of the encoder and the decoder are copies of the shared table.
        if "embed_tokens" not in name:
            renamed = names.get_name(name, (".weight",))
            assert renamed, name
            own = kind if values.ndim > 1 and "relative" not in name else gguf.GGMLQuantizationType.F32
            writer.add_tensor(renamed, gguf.quantize(values, own), raw_dtype=own)
    finish(writer, path)


if __name__ == "__main__":
    source = Path(snapshot_download("google/flan-t5-small", allow_patterns=["*.json", "model.safetensors"]))
    for type_name in "f32", "f16", "bf16":
        convert(source, Path(sys.argv[1], f"models/flan-t5-{type_name}.gguf"), gguf.GGMLQuantizationType[type_name.upper()])

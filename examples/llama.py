"""Completes a prompt with a Llama, such as SmolLM2, from its Hugging Face folder or a GGUF. It needs `tokenizers` 1.0.

Usage: python llama.py MODEL PROMPT [TOKENS]
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer

import ggml_rs as gg
from ggml_rs import Tensor, nn

# Hugging Face's names, and llama.cpp's for the same.
NAMES = {
    "model.layers": "blk", "model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output",
    "input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm", "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_", "mlp.": "ffn_", "_proj": "",
}  # fmt: skip


class Llama:
    def __init__(self, path: str, cache: str = "f16") -> None:
        self.w = gg.load(path, quantize=None if Path(path).is_file() else "q8_0")
        if meta := self.w.metadata if Path(path).is_file() else None:
            self.heads, self.kv_heads = meta["llama.attention.head_count"], meta["llama.attention.head_count_kv"]
            self.eps, self.end = meta["llama.attention.layer_norm_rms_epsilon"], [meta["tokenizer.ggml.eos_token_id"]]
            self.rope = {
                "base": meta["llama.rope.freq_base"],
                "scaling": self.w.get("rope_freqs.weight"),
                "interleaved": True,
            }
            words = {word: index for index, word in enumerate(meta["tokenizer.ggml.tokens"])}
            as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
            model = {"type": "BPE", "vocab": words, "merges": meta["tokenizer.ggml.merges"]}
            self.tokenizer_json = json.dumps({"model": model, "pre_tokenizer": as_bytes, "decoder": as_bytes})
        else:
            config, self.tokenizer_json = (
                json.loads(Path(path, "config.json").read_text()),
                Path(path, "tokenizer.json").read_text("utf-8"),
            )
            self.heads, self.kv_heads, self.eps = (
                config["num_attention_heads"],
                config["num_key_value_heads"],
                config["rms_norm_eps"],
            )
            self.rope = {"base": config["rope_theta"], "scaling": config.get("rope_scaling")}
            self.end = gg.tensor(config["eos_token_id"]).flatten().tolist()
            for theirs, ours in NAMES.items():
                self.w = gg.Weights({name.replace(theirs, ours): each for name, each in self.w.items()})
        self.caches = [nn.Cache(cache) for name in self.w if name.endswith("attn_norm.weight")]
        self.step = gg.compile(self.next_token)

    def next_token(self, ids: Tensor, position: Tensor) -> Tensor:
        """Reads [tokens] that stand from `position` on, and draws the one after them."""
        x = nn.embedding(ids, self.w["token_embd"])
        for index, cache in enumerate(self.caches):
            w = self.w["blk"][index]
            normal = nn.rms_norm(x, w["attn_norm"], self.eps)
            q, k, v = (nn.linear(normal, w[f"attn_{name}"]) for name in "qkv")
            q, k = (
                nn.rope(q, heads=self.heads, offset=position, **self.rope),
                nn.rope(k, heads=self.kv_heads, offset=position, **self.rope),
            )
            x = x + nn.linear(
                nn.attention(q, k, v, heads=self.heads, causal=True, cache=cache, position=position), w["attn_output"]
            )
            normal = nn.rms_norm(x, w["ffn_norm"], self.eps)
            x = x + nn.linear(nn.silu(nn.linear(normal, w["ffn_gate"])) * nn.linear(normal, w["ffn_up"]), w["ffn_down"])
        logits = nn.linear(
            nn.rms_norm(x[-1:], self.w["output_norm"], self.eps), self.w.get("output", self.w["token_embd"])
        )
        return nn.sample(logits, temperature=0.7, top_k=40, top_p=0.95, seed=position)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        token = self.next_token(gg.tensor(prompt), gg.tensor(0))
        for position in range(len(prompt), len(prompt) + count):
            if int(token) in self.end:
                return
            yield int(token)
            token = self.step(token, gg.tensor(position))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    llama = Llama(sys.argv[1])
    tokenizer = Tokenizer.from_str(llama.tokenizer_json).compile()
    count = int(sys.argv[3]) if len(sys.argv) == 4 else 64
    print(sys.argv[2] + tokenizer.decode(list(llama.generate(tokenizer.encode(sys.argv[2]).ids, count))))

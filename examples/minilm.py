"""Sentence embeddings with all-MiniLM-L6-v2, from its Hugging Face folder. It needs `tokenizers` 1.0.

Usage: python minilm.py FOLDER SENTENCE...
"""

import sys

import numpy as np
from tokenizers import Padding, Tokenizer

import ggml_rs as gg
from ggml_rs import Tensor, Weights, nn

LAYERS, HEADS, EPS = 6, 12, 1e-12


def layer(x: Tensor, mask: Tensor, w: Weights) -> Tensor:
    q, k, v = (nn.linear(x, w["attention.self"][name]) for name in ("query", "key", "value"))
    mixed = nn.attention(q, k, v, heads=HEADS, mask=mask)
    x = nn.layer_norm(x + nn.linear(mixed, w["attention.output.dense"]), w["attention.output.LayerNorm"], EPS)
    hidden = nn.gelu(nn.linear(x, w["intermediate.dense"]))
    return nn.layer_norm(x + nn.linear(hidden, w["output.dense"]), w["output.LayerNorm"], EPS)


def encode(ids: Tensor, mask: Tensor, weights: Weights) -> Tensor:
    """From [batch, tokens] to [batch, tokens, 384]."""
    w = weights["embeddings"]
    x = nn.embedding(ids, w["word_embeddings"]) + w["token_type_embeddings.weight"][0]
    x = nn.layer_norm(x + w["position_embeddings.weight"][: ids.shape[1]], w["LayerNorm"], EPS)
    for index in range(LAYERS):
        x = layer(x, mask, weights["encoder.layer"][index])
    return x


@gg.compile
def embed(ids: Tensor, mask: Tensor, weights: Weights) -> Tensor:
    """The direction of the sum over each sentence's tokens."""
    total = (encode(ids, mask, weights) * mask[..., None]).sum(axis=1)
    return total / gg.sqrt((total * total).sum(axis=-1, keepdims=True))


def tokenize(folder: str, sentences: list[str]) -> tuple[Tensor, Tensor]:
    encoded = Tokenizer.from_file(f"{folder}/tokenizer.json").compile().encode_batch(sentences, padding=Padding())
    return gg.tensor([each.ids for each in encoded]), gg.tensor([each.attention_mask for each in encoded])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    embeddings = embed(*tokenize(sys.argv[1], sys.argv[2:]), gg.load(sys.argv[1]))
    print("Similarities:", np.round((embeddings @ embeddings.T).numpy(), 3), sep="\n")

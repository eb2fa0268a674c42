"""Fine-tunes distilbert/distilgpt2 with LoRA on the lines of a text file. It needs `tokenizers` 1.0.

Usage: python lora.py FOLDER TEXT STATE [EPOCHS]

Stop it at any time with Ctrl-C. Started again, it goes on from the file STATE and ends with the same bits.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import ggml_rs as gg
from ggml_rs import Tensor, Weights, nn, optim

LAYERS, HEADS, WIDTH, RANK = 6, 12, 768, 8
BATCH, MOST_TOKENS, IGNORED = 4, 128, -100


def dense(x: Tensor, w: Weights) -> Tensor:
    """GPT-2 stores its matrices as [inputs, outputs]."""
    result: Tensor = x @ w["weight"] + w["bias"]
    return result


def logits(ids: Tensor, model: Weights, dropout: float = 0.0, step: int = 0) -> Tensor:
    x = nn.embedding(ids, model["wte"]) + model["wpe.weight"][: ids.shape[1]]
    for index in range(LAYERS):
        w = model["h"][index]
        normal = nn.layer_norm(x, w["ln_1"])
        change = nn.linear(nn.linear(nn.dropout(normal, dropout, seed=step * LAYERS + index), w["down"]), w["up"])
        q, k, v = gg.split(dense(normal, w["attn.c_attn"]) + change, 3, axis=-1)
        x += dense(nn.attention(q, k, v, heads=HEADS, causal=True), w["attn.c_proj"])
        x += dense(nn.gelu_tanh(dense(nn.layer_norm(x, w["ln_2"]), w["mlp.c_fc"])), w["mlp.c_proj"])
    return nn.linear(nn.layer_norm(x, model["ln_f"]), model["wte"])


def add_adapters(model: Weights) -> None:
    """The second matrix of each starts as zeros, so the model starts as it was."""
    for index in range(LAYERS):
        model[f"h.{index}.down.weight"] = gg.parameter(gg.normal((RANK, WIDTH), seed=index) / WIDTH**0.5)
        model[f"h.{index}.up.weight"] = gg.parameter(gg.zeros((3 * WIDTH, RANK)))


def batch(lines: list[list[int]], epoch: int, index: int) -> tuple[Tensor, Tensor]:
    """The ids and their labels. They follow from the step alone, so a resumed run sees the same. The last may be short."""
    chosen = [lines[i] for i in np.random.default_rng(epoch).permutation(len(lines))[index * BATCH :][:BATCH]]
    longest = max(map(len, chosen))
    padded = np.array([line + [IGNORED] * (longest - len(line)) for line in chosen])
    return gg.tensor(padded[:, :-1].clip(0)), gg.tensor(padded[:, 1:])


def main(folder: str, text: str, state: str, epochs: str = "5") -> None:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
    lines = [tokenizer.encode(line).ids[:MOST_TOKENS] for line in Path(text).read_text("utf-8-sig").splitlines()]
    lines = [line for line in lines if len(line) > 1]
    model = gg.load(folder)["transformer"]
    add_adapters(model)
    optimizer = optim.AdamW(model, lr=2e-3, max_grad_norm=1.0)
    if Path(state).exists():
        optimizer.load(state)
    batches = -(-len(lines) // BATCH)
    try:
        while (step := optimizer.steps) < int(epochs) * batches:
            ids, labels = batch(lines, *divmod(step, batches))
            loss = optimizer.step(nn.cross_entropy(logits(ids, model, 0.1, step), labels, ignore_index=IGNORED))
            print(f"step {step + 1}: loss {loss:.3f}", flush=True)
    except KeyboardInterrupt:
        print(f"Stopped after {optimizer.steps} steps.")
    optimizer.save(state)


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])

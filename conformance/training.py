"""Trains two small networks with PyTorch and with ggml_rs from the same start: the losses must agree, and ours be faster.

It runs in a Python that has both. faces.py calls it, and reads lines of JSON: a title, a figure, and the most that it may be.
"""

import importlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

torch, gg = map(importlib.import_module, ("torch", "ggml_rs"))
F, nn = torch.nn.functional, gg.nn

CHANNELS, CLASSES, IMAGES = (3, 32, 64, 128), 10, (32, 3, 32, 32)
LAYERS, WIDTH, HEADS, WORDS, TOKENS = 4, 128, 4, 256, (8, 128)
CHECKED_STEPS, TIMED_SECONDS, LEAST_SPEEDUP = 5, 8, 1.3
Weights = dict[str, Any]
random = np.random.default_rng(0)


@dataclass
class Network:
    weights: Weights
    inputs: Any
    labels: Any
    in_torch: Callable[[Any, Weights], Any]
    in_ours: Callable[[Any, Any], Any]


def dense(name: str, *shape: int) -> Weights:
    weight = random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
    return {f"{name}.weight": weight, f"{name}.bias": np.zeros(shape[0], np.float32)}


def norm(name: str, width: int, *more: str) -> Weights:
    parts = ("weight", "bias", *more)
    return {f"{name}.{part}": np.full(width, part in ("weight", "running_var"), np.float32) for part in parts}


def pair(w: Weights, name: str) -> tuple[Any, Any]:
    return w[f"{name}.weight"], w[f"{name}.bias"]


def cnn() -> Network:
    weights = dense("head", CLASSES, CHANNELS[-1] * 4 * 4)
    for i in range(3):
        weights |= dense(f"conv{i}", CHANNELS[i + 1], CHANNELS[i], 3, 3)
        weights |= norm(f"norm{i}", CHANNELS[i + 1], "running_mean", "running_var")

    def in_torch(x: Any, w: Weights) -> Any:
        for i in range(3):
            x, running = (
                F.conv2d(x, *pair(w, f"conv{i}"), padding=1),
                (w[f"norm{i}.running_{n}"] for n in ("mean", "var")),
            )
            x = F.max_pool2d(F.relu(F.batch_norm(x, *running, *pair(w, f"norm{i}"), training=True)), 2)
        return F.linear(x.flatten(1), *pair(w, "head"))

    def in_ours(x: Any, w: Any) -> Any:
        for i in range(3):
            x = nn.conv2d(x, w[f"conv{i}"], padding=1)
            x = nn.max_pool2d(nn.relu(nn.batch_norm(x, w[f"norm{i}"], training=True)), 2)
        return nn.linear(x.reshape(len(x), -1), w["head"])

    images, labels = random.standard_normal(IMAGES, np.float32), random.integers(CLASSES, size=IMAGES[0])
    return Network(weights, images, labels, in_torch, in_ours)


def gpt() -> Network:
    tables = {"words": (WORDS, WIDTH), "places": (TOKENS[1], WIDTH)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in tables.items()}
    weights |= norm("norm", WIDTH) | dense("head", WORDS, WIDTH)
    for i in range(LAYERS):
        weights |= norm(f"{i}.first", WIDTH) | dense(f"{i}.qkv", 3 * WIDTH, WIDTH) | dense(f"{i}.mix", WIDTH, WIDTH)
        weights |= (
            norm(f"{i}.second", WIDTH) | dense(f"{i}.up", 4 * WIDTH, WIDTH) | dense(f"{i}.down", WIDTH, 4 * WIDTH)
        )

    def in_torch(ids: Any, w: Weights) -> Any:
        x = F.embedding(ids, w["words"]) + w["places"]
        for i in range(LAYERS):
            qkv = F.linear(F.layer_norm(x, [WIDTH], *pair(w, f"{i}.first")), *pair(w, f"{i}.qkv"))
            heads = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in qkv.chunk(3, -1))
            mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
            x = x + F.linear(mixed, *pair(w, f"{i}.mix"))
            hidden = F.linear(F.layer_norm(x, [WIDTH], *pair(w, f"{i}.second")), *pair(w, f"{i}.up"))
            x = x + F.linear(F.gelu(hidden), *pair(w, f"{i}.down"))
        return F.linear(F.layer_norm(x, [WIDTH], *pair(w, "norm")), *pair(w, "head")).flatten(0, 1)

    def in_ours(ids: Any, w: Any) -> Any:
        x = nn.embedding(ids, w["words"]) + w["places"]
        for layer in (w[i] for i in range(LAYERS)):
            q, k, v = gg.split(nn.linear(nn.layer_norm(x, layer["first"]), layer["qkv"]), 3, axis=-1)
            x = x + nn.linear(nn.attention(q, k, v, heads=HEADS, causal=True), layer["mix"])
            x = x + nn.linear(nn.gelu(nn.linear(nn.layer_norm(x, layer["second"]), layer["up"])), layer["down"])
        return nn.linear(nn.layer_norm(x, w["norm"]), w["head"]).reshape(-1, WORDS)

    ids, labels = random.integers(WORDS, size=(2, *TOKENS))
    return Network(weights, ids, labels.flatten(), in_torch, in_ours)


def torch_step(net: Network) -> Callable[[], float]:
    w = {name: torch.tensor(each, requires_grad="running" not in name) for name, each in net.weights.items()}
    optimizer = torch.optim.AdamW([each for each in w.values() if each.requires_grad], lr=1e-3, weight_decay=0)
    inputs, labels = torch.tensor(net.inputs), torch.tensor(net.labels)

    def step() -> float:
        optimizer.zero_grad()
        loss = F.cross_entropy(net.in_torch(inputs, w), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def our_step(net: Network) -> Callable[[], float]:
    w = gg.Weights(
        {name: (gg.tensor if "running" in name else gg.parameter)(each) for name, each in net.weights.items()}
    )
    optimizer, inputs, labels = gg.optim.AdamW(w, lr=1e-3), gg.tensor(net.inputs), gg.tensor(net.labels)
    return lambda: float(optimizer.step(nn.cross_entropy(net.in_ours(inputs, w), labels)))


def seconds(step: Callable[[], float]) -> float:
    """The pause lets the other library's threads fall asleep, and the first step warms the caches."""
    time.sleep(0.25)
    step()
    start = time.perf_counter()
    for _ in range(3):
        step()
    return (time.perf_counter() - start) / 3


def main() -> None:
    for title, net in ("CNN", cnn()), ("GPT", gpt()):
        steps = torch_step(net), our_step(net)
        theirs, ours = np.array([[step() for _ in range(CHECKED_STEPS)] for step in steps])
        print(
            json.dumps(
                [f"{title}: losses against PyTorch's, relative difference", np.abs(ours / theirs - 1).max(), 0.01]
            )
        )
        turns, end = [], time.perf_counter() + TIMED_SECONDS
        while time.perf_counter() < end:
            turns.append([seconds(step) for step in steps])
        theirs, ours = np.array(turns).T
        title = f"{title}: a step's time over PyTorch's {np.median(theirs) * 1e3:.1f} ms"
        print(json.dumps([title, np.median(ours / theirs), 1 / LEAST_SPEEDUP]), flush=True)


if __name__ == "__main__":
    main()

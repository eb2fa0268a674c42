#!/usr/bin/env python3
"""Exports one published model with PyTorch, as NAME.onnx in FOLDER, with seeded inputs in NAME.npz.

onnx_models.py runs this in an environment that has PyTorch. Some models go through today's exporter, and the others through
the tracing one, which made most of the files that are published.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

# The names of the axes that may have any length, by their positions.
Axes = Mapping[int, str]
# An example of each input, and its axes.
Inputs = Mapping[str, tuple[Any, Axes]]


def export(
    path: Path, model: Any, forward: Callable[..., Any], inputs: Inputs, outputs: Sequence[str], traces: bool
) -> None:
    wrapper = torch.nn.Module()
    wrapper.model, wrapper.forward = model, forward
    examples = tuple(example for example, _ in inputs.values())
    if traces:
        options: dict[str, Any] = {
            "opset_version": 17,
            "dynamic_axes": {name: axes for name, (_, axes) in inputs.items()},
        }
    else:
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values())
        options = {"dynamic_shapes": (shapes,), "verbose": False}
    with torch.no_grad():
        torch.onnx.export(
            wrapper.eval(), examples, path, input_names=list(inputs), output_names=outputs, dynamo=not traces, **options
        )
    np.savez(path.with_suffix(".npz"), **{name: example.numpy() for name, (example, _) in inputs.items()})


def tokens(count: int, axis: str) -> tuple[Any, Axes]:
    return torch.randint(1000, 20000, (1, count)), {1: axis}


def gpt2(path: Path) -> None:
    model = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")

    def flat(cache: Any) -> list[Any]:
        return [each for layer in cache.layers for each in (layer.keys, layer.values)]

    def forward(*arguments: Any) -> Any:
        (ids, mask, *past), cache = arguments, transformers.DynamicCache()
        for layer in range(model.config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *flat(result.past_key_values)

    with torch.no_grad():
        past = flat(model(tokens(60, "")[0], use_cache=True).past_key_values)
    names = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    inputs = {"input_ids": tokens(4, "new"), "attention_mask": (torch.ones(1, 64, dtype=torch.long), {1: "all"})}
    inputs |= {f"past.{name}": (each.contiguous(), {2: "past"}) for name, each in zip(names, past, strict=True)}
    export(path, model, forward, inputs, ["logits", *(f"present.{name}" for name in names)], traces=False)


def flan_t5(path: Path) -> None:
    model = transformers.T5ForConditionalGeneration.from_pretrained("google/flan-t5-small")

    def forward(ids: Any, mask: Any, answer: Any) -> Any:
        return model(ids, attention_mask=mask, decoder_input_ids=answer, use_cache=False).logits

    mask = (torch.arange(64) < 60).long()[None], {1: "question"}
    inputs = {"input_ids": tokens(64, "question"), "attention_mask": mask, "decoder_input_ids": tokens(16, "answer")}
    export(path, model, forward, inputs, ["logits"], traces=True)


def whisper(path: Path) -> None:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def forward(features: Any, text: Any) -> Any:
        mask = torch.ones_like(text)
        return model(features, decoder_input_ids=text, decoder_attention_mask=mask, use_cache=False).logits

    inputs = {"input_features": (torch.randn(1, 80, 3000) / 2, {0: "batch"}), "decoder_input_ids": tokens(16, "text")}
    export(path, model, forward, inputs, ["logits"], traces=True)


def dinov2(path: Path) -> None:
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")

    def forward(*arguments: Any) -> Any:
        return model(*arguments).to_tuple()

    inputs: Inputs = {"pixel_values": (torch.randn(2, 3, 224, 224), {0: "batch"})}
    export(path, model, forward, inputs, ["last_hidden_state", "pooler_output"], traces=False)


def detr(path: Path) -> None:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(pixels: Any) -> Any:
        result = model(pixels)
        return result.logits, result.pred_boxes

    inputs = {"pixel_values": (torch.randn(1, 3, 320, 416), {0: "batch", 2: "height", 3: "width"})}
    export(path, model, forward, inputs, ["logits", "pred_boxes"], traces=True)


if __name__ == "__main__":
    folder, name = sys.argv[1:]
    torch.manual_seed(1)
    {each.__name__: each for each in (gpt2, flan_t5, whisper, dinov2, detr)}[name](Path(folder, f"{name}.onnx"))

"""Writes down English speech with openai/whisper-tiny or a larger one, from its Hugging Face folder. It needs `tokenizers` 1.0.

Usage: python whisper.py FOLDER SOUND.wav    (16-bit samples at 16 kHz)
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import ggml_rs as gg
from ggml_rs import Tensor, Weights, nn

RATE, WINDOW, HOP, CHUNK, HEAD_WIDTH = 16000, 400, 160, 30 * 16000, 64


def mel_filters(count: int) -> Tensor:
    """Triangles on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bins = np.linspace(0, RATE / 2, WINDOW // 2 + 1)
    return gg.tensor([np.interp(bins, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(count)])


def spectrogram(samples: Tensor, bands: int) -> Tensor:
    """From up to 30 seconds to [bands, 3000]."""
    spectra = gg.fft.stft(gg.pad(samples, (0, CHUNK - len(samples))), np.hanning(WINDOW + 1)[:-1], HOP)[:-1]
    levels = gg.log((mel_filters(bands) @ (spectra**2).sum(-1).T).clip(1e-10)) / np.log(10)
    return (gg.maximum(levels, levels.max() - 8) + 4) / 4


def attend(
    x: Tensor,
    w: Weights,
    memory: list[Tensor] | None = None,
    cache: nn.Cache | None = None,
    position: Tensor | None = None,
) -> Tensor:
    q, (k, v) = nn.linear(x, w["q_proj"]), memory or [nn.linear(x, w[name]) for name in ("k_proj", "v_proj")]
    mixed = nn.attention(
        q, k, v, heads=x.shape[-1] // HEAD_WIDTH, causal=cache is not None, cache=cache, position=position
    )
    return nn.linear(mixed, w["out_proj"])


def feed_forward(x: Tensor, w: Weights) -> Tensor:
    return x + nn.linear(nn.gelu(nn.linear(nn.layer_norm(x, w["final_layer_norm"]), w["fc1"])), w["fc2"])


def layers(part: Weights) -> list[Weights]:
    return [part["layers"][index] for index in range(sum(name.endswith("fc1.weight") for name in part))]


def encode(samples: Tensor, w: Weights) -> Tensor:
    x = spectrogram(samples, w["conv1.weight"].shape[1])[None]
    x = nn.gelu(nn.conv1d(nn.gelu(nn.conv1d(x, w["conv1"], padding=1)), w["conv2"], stride=2, padding=1))
    x = x[0].T + w["embed_positions.weight"]
    for layer in layers(w):
        x = feed_forward(x + attend(nn.layer_norm(x, layer["self_attn_layer_norm"]), layer["self_attn"]), layer)
    return nn.layer_norm(x, w["layer_norm"])


@gg.compile
def next_token(
    ids: Tensor, position: Tensor, memories: list[list[Tensor]], caches: list[nn.Cache], w: Weights, end: int
) -> Tensor:
    x = nn.embedding(ids, w["embed_tokens"]) + nn.embedding(position + gg.arange(len(ids)), w["embed_positions"])
    for index, layer in enumerate(layers(w)):
        x = x + attend(
            nn.layer_norm(x, layer["self_attn_layer_norm"]), layer["self_attn"], None, caches[index], position
        )
        x = feed_forward(
            x + attend(nn.layer_norm(x, layer["encoder_attn_layer_norm"]), layer["encoder_attn"], memories[index]),
            layer,
        )
    # The tokens after the one that ends the text are not words.
    return nn.linear(nn.layer_norm(x[-1:], w["layer_norm"]), w["embed_tokens"])[:, : end + 1].argmax(-1)


def transcribe(folder: str, samples: Tensor) -> str:
    model, settings = gg.load(folder)["model"], json.loads(Path(folder, "generation_config.json").read_text())
    task = [settings["lang_to_id"]["<|en|>"], settings["task_to_id"]["transcribe"]] if "lang_to_id" in settings else []
    decoder, end, text = model["decoder"], settings["eos_token_id"], []
    caches = [nn.Cache() for _ in layers(decoder)]
    for start in range(0, len(samples), CHUNK):
        heard = encode(samples[start : start + CHUNK], model["encoder"])
        memories = [
            [nn.linear(heard, layer["encoder_attn"][name]) for name in ("k_proj", "v_proj")]
            for layer in layers(decoder)
        ]
        ids, position = gg.tensor([settings["decoder_start_token_id"], *task, settings["no_timestamps_token_id"]]), 0
        while position + len(ids) <= len(decoder["embed_positions.weight"]):
            ids, position = next_token(ids, gg.tensor(position), memories, caches, decoder, end), position + len(ids)
            if int(ids) == end:
                break
            text.append(int(ids))
    return str(Tokenizer.from_file(f"{folder}/tokenizer.json").compile().decode(text)).strip()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with wave.open(sys.argv[2]) as sound:
        if (sound.getframerate(), sound.getsampwidth()) != (RATE, 2):
            sys.exit(
                "The sound must have 16-bit samples at 16 kHz. Convert it with `ffmpeg -i SOUND -ar 16000 SOUND.wav`."
            )
        frames = np.frombuffer(sound.readframes(sound.getnframes()), "<i2").reshape(-1, sound.getnchannels())
    print(transcribe(sys.argv[1], gg.tensor(frames).mean(1) / 32768))
